package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// An Owner has an entry's value. Both methods run in the background, under no lock.
type Owner interface {
	// Load makes the value. It must lead to one call of the entry's Finish or Discard.
	Load(context.Context)
	// Evict frees the value and returns true, or returns false at once if a lock it needs is taken.
	Evict() bool
}

// An Entry is a shared value that stays charged while idle, until its bytes are wanted.
// Once it is in use, the ledger's lock guards it.
type Entry struct {
	Ledger   *Ledger
	Label    string
	Owner    Owner
	Size     int64    // what its next load is charged
	Priority Priority // says which reserve it draws on
	Cheap    bool     // it costs little to make again, so it is evicted first
	Keep     bool     // once it is loaded, it goes only if it is marked for eviction
	// Changed, if set, is called under the lock after the state or the charge has changed,
	// with the error of a load that has just failed.
	Changed func(error)
	// Prepaid, if it is not nil, points to what a shared budget already keeps free for the load to grow into.
	Prepaid *int64

	state     State
	charged   int64
	chargedAs Priority
	pins      int
	kept      bool
	waiters   heap.Heap[*Waiter]
	holder    *holder
	listed    heap.Node[*Entry] // among all that are not absent
	stopLoad  context.CancelFunc
	failure   error // for its waiters, once it has been discarded

	recency
	eviction
}

// entries is what the ledger knows of all entries that are not absent.
type entries struct {
	all          heap.Heap[*Entry]
	bytes        int64
	loading      int   // those that are in a load
	loadingBytes int64 // their part of bytes
	going        int   // those that are in an eviction, or rest between two
	misses       int64
}

// State returns the state. Like the next four methods, it needs the lock.
func (e *Entry) State() State { return e.state }

// Charged is the present charge.
func (e *Entry) Charged() int64 { return e.charged }

// InUse reports whether the entry is pinned.
func (e *Entry) InUse() bool { return e.pins > 0 }

// Bytes is what the entry takes, or would take if loaded. It is 0 for nil.
func (e *Entry) Bytes() int64 {
	switch {
	case e == nil:
		return 0
	case e.state.Usable():
		return e.charged
	}
	return e.Size
}

// ToLoad is what a grant that needs the entry must pay for it. It is 0 for nil.
func (e *Entry) ToLoad() int64 {
	if e == nil || e.state != Absent {
		return 0
	}
	return e.Size
}

// Pin keeps e from eviction, and its load from being cancelled, until Unpin.
func (tx *Tx) Pin(e *Entry) {
	e.pins++
	if e.pins > 1 {
		return
	}
	tx.endRest(e)
	e.misses = 0
	if e.state != Cancelling {
		tx.idle.move(e, InUse)
	}
}

// Unpin undoes one Pin. The last makes e the most recently used.
func (tx *Tx) Unpin(e *Entry) {
	e.pins--
	if e.pins == 0 {
		e.noteUse(tx.stamp())
		tx.refile(e)
	}
}

// Load charges an absent entry and starts its load. Until that has its true size, scratch is
// charged too, and the whole draws on the reserves as work of priority as does.
func (tx *Tx) Load(e *Entry, scratch int64, as Priority) {
	ctx, stop := context.WithCancel(tx.ctx)
	e.stopLoad = stop
	e.lastUsed = tx.stamp()
	tx.Go(func() { e.Owner.Load(ctx) })
	tx.change(e, Loading, e.Size+scratch, as)
}

// Refit makes a loading entry's charge n, its true size, skipping the queue as TryGrow does.
// If there is no room it returns ErrOutgrown, and the owner must end the load with that.
func (e *Entry) Refit(n int64) error { return e.refit(n, true) }

// Confirm is Refit for a load that has allocated nothing yet. That loses nothing by queueing again, so it takes no more bytes.
func (e *Entry) Confirm(n int64) error { return e.refit(n, false) }

func (e *Entry) refit(n int64, mayGrow bool) error {
	tx := e.Ledger.Lock()
	defer tx.Unlock()
	mayGrow = mayGrow && tx.Borrow(n-e.charged, e.Prepaid, e.Priority)
	e.Size = n
	if n > e.charged && (!mayGrow || n-e.charged > tx.Room(e.Priority)) {
		return ErrOutgrown
	}
	tx.Owe(max(e.charged-n, 0))
	tx.change(e, e.state, n, e.Priority)
	return nil
}

// Shrink lowers the charge of a ready entry to n, because its value never took more.
func (tx *Tx) Shrink(e *Entry, n int64) { tx.change(e, e.state, n, e.chargedAs) }

// Finish ends e's load. A failure goes to all who wait for e, wherever they stand in the queue.
// After a load that was cancelled or outgrew its charge, they queue again in their old places.
func (e *Entry) Finish(err error) {
	outgrown := errors.Is(err, ErrOutgrown) // Unwrapping may run the owner's code, so it comes before the lock.
	tx := e.Ledger.Lock()
	defer tx.Unlock()
	e.stopLoad()
	if err == nil {
		tx.change(e, Ready, e.charged, e.Priority)
		return
	}
	e.noteFailure(err, outgrown)
	tx.remove(e)
}

// Discard is Finish for a load that failed after it had made its value. The load ends once the owner has freed that.
func (e *Entry) Discard(err error) {
	outgrown := errors.Is(err, ErrOutgrown)
	tx := e.Ledger.Lock()
	defer tx.Unlock()
	e.stopLoad()
	e.noteFailure(err, outgrown)
	tx.enter(e, Discarding)
	tx.ask(e)
}

func (e *Entry) noteFailure(err error, outgrown bool) {
	if !outgrown && !e.state.cancelled() {
		e.failure = err
	}
}

// enter changes e's state, and leaves its charge.
func (tx *Tx) enter(e *Entry, state State) { tx.change(e, state, e.charged, e.chargedAs) }

// remove makes e absent, and credits the bytes that its value had.
func (tx *Tx) remove(e *Entry) {
	tx.Owe(e.charged)
	tx.change(e, Absent, 0, e.Priority)
}

// change sets an entry's state and charge, and tells all who depend on them.
func (tx *Tx) change(e *Entry, state State, charge int64, as Priority) {
	if e.state == Absent {
		e.holder = tx.holders.join(Name{Label: e.Label})
		tx.entries.all.Put(&e.listed, e, 0)
	}
	moved := state != e.state
	if moved {
		e.clearTimer()
	}
	tx.count(e, -1)
	e.state = state
	e.charged = charge
	e.chargedAs = as
	tx.count(e, 1)
	tx.followKeep(e)

	var failure error
	switch {
	case state == Absent:
		failure = e.failure
		tx.forget(e)
	case state == Resting && moved:
		tx.beginRest(e)
	}
	if moved && (state == Absent || state.Usable()) {
		tx.serveWaiters(e, failure)
	}
	if e.Changed != nil {
		e.Changed(failure)
	}
	tx.refile(e)
}

// forget leaves an absent entry as it was before its first load.
func (tx *Tx) forget(e *Entry) {
	tx.holders.leave(e.holder)
	e.holder = nil
	e.listed.Remove()
	tx.idle.lru.Remove(e)
	e.noteUse(e.lastUsed)
	e.eviction = eviction{}
	e.failure = nil
}

// count adds e to the ledger's sums, or with sign -1 takes it out.
func (tx *Tx) count(e *Entry, sign int) {
	n := int64(sign) * e.charged
	tx.charge(n, e.chargedAs, e.holder)
	tx.idle.tiers[e.tier].add(n, e.chargedAs)
	tx.entries.bytes += n
	if e.kept {
		tx.limits.kept.add(n, e.chargedAs)
	}
	switch {
	case e.state.InLoad():
		tx.entries.loading += sign
		tx.entries.loadingBytes += n
	case e.state.InEviction(), e.state == Resting:
		tx.entries.going += sign
	}
}

// serveWaiters answers those who wait for an entry that has just become usable or absent.
func (tx *Tx) serveWaiters(e *Entry, failure error) {
	for _, w := range e.waiters.Values() {
		switch {
		case failure != nil:
			tx.Withdraw(w, failure)
		case w.state == awaitingLoad && e.state.Usable():
			tx.grant(w)
		default:
			tx.move(w, queued)
			tx.refuseIfTooLarge(w)
		}
	}
}

// Idle is how long e has been usable and unpinned, in a ledger that has a policy.
func (tx *Tx) Idle(e *Entry) time.Duration {
	if !e.state.Usable() || e.pins > 0 {
		return 0
	}
	return tx.Now() - e.lastUsed
}
