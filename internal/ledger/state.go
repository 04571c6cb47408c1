package ledger

// State is where an entry is in its life. It is charged in every state but Absent.
//
//	Absent      → Loading      there is room for it, and someone needs it
//	Loading     → Cancelling   no one waits for it, and its bytes are wanted
//	Cancelling  → Unstoppable  the load goes on all the same, for long
//	those three → Ready        the load succeeded
//	those three → Absent       the load failed, or stopped
//	those three → Discarding   the load made a value that cannot be kept
//	Discarding  → Absent       the owner freed that
//	Ready       → Leaving      it is idle, its bytes are wanted, and its owner is asked
//	Leaving     → Stuck        the owner does not answer, for long
//	those two   → Absent       the owner freed it
//	those two   → Resting      the owner missed its try-lock
//	Resting     → Ready        it is time to ask again, or someone has pinned it
type State uint8

// The states.
const (
	Absent State = iota
	Loading
	Cancelling
	Unstoppable
	Discarding
	Ready
	Resting
	Leaving
	Stuck
)

// InLoad reports whether a load has begun and not ended.
func (s State) InLoad() bool { return Loading <= s && s <= Discarding }

// Usable reports whether the value can be pinned and used.
func (s State) Usable() bool { return s == Ready || s == Resting }

// InEviction reports whether the owner has been asked to free the value, and has not answered.
func (s State) InEviction() bool { return s == Leaving || s == Stuck }

// cancelled reports whether the ledger has told the load to stop.
func (s State) cancelled() bool { return s == Cancelling || s == Unstoppable }
