package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// State is where an entry is in its life. It is charged in every state but Absent.
//
//	Absent     → Loading     there is room for it, and someone needs it
//	Loading    → Ready       the load succeeded
//	Loading    → Absent      the load failed, or outgrew its charge
//	Loading    → Cancelling  no one waits for it, and its bytes are wanted
//	Cancelling → Absent      the load stopped
//	Cancelling → Ready       the load succeeded all the same
//	Ready      → Leaving     it is idle, its bytes are wanted, and its owner is asked
//	Leaving    → Absent      the owner freed it
//	Leaving    → Ready       the owner missed its try-lock
type State uint8

// The states.
const (
	Absent State = iota
	Loading
	Cancelling
	Ready
	Leaving
)

// An Owner has an entry's value. Both methods run in the background, under no lock.
type Owner interface {
	// Load makes the value. It must lead to one call of the entry's Finish.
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
	Spare    bool     // it is cheap to make again, so it is evicted first
	// Changed, if set, is called under the lock after the state or the charge has changed,
	// with the error of a load that has just failed.
	Changed func(error)

	state     State
	charged   int64
	chargedAs Priority
	pins      int
	waiters   heap.Heap[*Waiter]
	holder    *holder
	listed    heap.Node[*Entry] // among all that are not absent
	stopLoad  context.CancelFunc

	recency
	eviction
}

// entries is what the ledger knows of all entries that are not absent.
type entries struct {
	all     heap.Heap[*Entry]
	bytes   int64
	loading int           // those that are Loading or Cancelling
	going   int           // those that are Leaving, or resting after a miss
	changed chan struct{} // closed at the next change, if anyone awaits one
	misses  int64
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
	case e.state == Ready:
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
	if e.pins++; e.pins == 1 {
		if e.resting {
			tx.endRest(e)
		}
		if e.misses = 0; e.state != Cancelling {
			tx.idle.move(e, InUse)
		}
	}
}

// Unpin undoes one Pin. The last makes e the most recently used.
func (tx *Tx) Unpin(e *Entry) {
	if e.pins--; e.pins == 0 {
		e.lastUsed, e.place, e.stale = tx.stamp(), 0, false
		tx.refile(e)
	}
}

// Load charges an absent entry and starts its load. Until that has its true size, scratch is
// charged too, and the whole draws on the reserves as work of priority as does.
func (tx *Tx) Load(e *Entry, scratch int64, as Priority) {
	ctx, stop := context.WithCancel(tx.ctx)
	e.stopLoad, e.lastUsed = stop, tx.stamp()
	tx.Go(func() { e.Owner.Load(ctx) })
	tx.enter(e, Loading, e.Size+scratch, as)
}

// Refit makes a loading entry's charge n, its true size, skipping the queue as TryGrow does.
// If there is no room it returns ErrOutgrown: the owner must free what it has, and finish with that.
func (e *Entry) Refit(n int64) error { return e.refit(n, true) }

// Confirm is Refit for a load that has allocated nothing yet, and so loses nothing by queueing again: it takes no more bytes.
func (e *Entry) Confirm(n int64) error { return e.refit(n, false) }

func (e *Entry) refit(n int64, mayGrow bool) error {
	tx := e.Ledger.Lock()
	defer tx.Unlock()
	e.Size = n
	if n > e.charged && (!mayGrow || n-e.charged > tx.Room(e.Priority)) {
		return ErrOutgrown
	}
	tx.Owe(max(e.charged-n, 0))
	tx.enter(e, e.state, n, e.Priority)
	return nil
}

// Finish ends e's load. A failure goes to all who wait for e, wherever they stand in the queue.
// After a load that was cancelled or outgrew its charge, they queue again in their old places.
func (e *Entry) Finish(err error) {
	outgrown := errors.Is(err, ErrOutgrown) // unwrapping may run the owner's code
	tx := e.Ledger.Lock()
	defer tx.Unlock()
	e.stopLoad()
	if err == nil {
		tx.enter(e, Ready, e.charged, e.Priority)
		return
	}
	if outgrown || e.state == Cancelling {
		err = nil
	}
	tx.Owe(e.charged)
	tx.change(e, Absent, 0, e.Priority, err)
}

func (tx *Tx) enter(e *Entry, state State, charge int64, as Priority) {
	tx.change(e, state, charge, as, nil)
}

// change is the one place where an entry's state or charge changes.
func (tx *Tx) change(e *Entry, state State, charge int64, as Priority, failure error) {
	if e.state == Absent {
		e.holder = tx.holders.join(Name{Label: e.Label})
		tx.entries.all.Put(&e.listed, e, 0)
	}
	changed := state != e.state
	if changed {
		tx.endRest(e)
		e.stuck = false
	}
	tx.count(e, -1)
	e.state, e.charged, e.chargedAs = state, charge, as
	tx.count(e, 1)
	if state == Absent {
		tx.holders.leave(e.holder)
		e.listed.Remove()
		tx.idle.lru.Remove(e)
		e.holder, e.eviction, e.place, e.stale = nil, eviction{}, 0, false
	}
	if changed && (state == Ready || state == Absent) {
		tx.serveWaiters(e, failure)
	}
	tx.announce(e, failure)
	tx.refile(e)
}

// count adds e to the ledger's sums, or with sign -1 takes it out.
func (tx *Tx) count(e *Entry, sign int) {
	n := int64(sign) * e.charged
	tx.charge(n, e.chargedAs, e.holder)
	tx.idle.tiers[e.tier].add(n, e.chargedAs)
	tx.entries.bytes += n
	switch e.state {
	case Loading, Cancelling:
		tx.entries.loading += sign
	case Leaving:
		tx.entries.going += sign
	}
}

// serveWaiters answers those who wait for an entry that has just become ready or absent.
func (tx *Tx) serveWaiters(e *Entry, failure error) {
	for _, w := range e.waiters.Values() {
		switch {
		case failure != nil:
			tx.Withdraw(w, failure)
		case w.state == awaitingLoad && e.state == Ready:
			tx.grant(w)
		default:
			tx.move(w, queued)
			tx.refuseIfTooLarge(w)
		}
	}
}

func (tx *Tx) announce(e *Entry, failure error) {
	if e.Changed != nil {
		e.Changed(failure)
	}
	tx.signal()
}

// Idle is how long e has been ready and unpinned, in a ledger that has a policy.
func (tx *Tx) Idle(e *Entry) time.Duration {
	if e.state != Ready || e.pins > 0 {
		return 0
	}
	return tx.Now() - e.lastUsed
}
