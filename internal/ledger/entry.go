package ledger

import (
	"slices"
	"time"
)

// State is where an entry is in its life. It is charged in every state but Absent.
//
//	Absent  → Loading  a waiter that needs it is granted
//	Loading → Ready    Loaded
//	Loading → Absent   Failed, or Requeue
//	Ready   → Leaving  it is idle, and offered to its owner's Evict
//	Leaving → Absent   Evict freed it
//	Leaving → Ready    Evict missed its try-lock
type State uint8

// The states.
const (
	Absent State = iota
	Loading
	Ready
	Leaving
)

// An Owner has an entry's value. Both methods run in the background, under no lock.
type Owner interface {
	// Load makes the value. It must lead to one call of Loaded, Failed or Requeue.
	Load(Load)
	// Evict frees the value and returns true, or returns false at once if a lock it needs is taken.
	Evict() bool
}

// Load says how a load was asked for.
type Load struct {
	Build  bool // the value must be made, not read
	Urgent bool // critical work waits for it
}

// An Entry is a shared value that stays charged while idle, until its bytes are wanted.
type Entry struct {
	Label  string
	Owner  Owner
	Urgent bool  // it draws on the reserve
	Size   int64 // what its next load is charged; the ledger's lock guards it once in use

	state    State
	charged  int64
	pins     int
	building bool      // it is loading, and no one waits for it
	awaited  []*Waiter // those that were granted it while loading
	lastUsed time.Duration
	doomed   bool  // evict it as soon as it is idle
	retired  error // why it may not be loaded again

	misses  int // try-lock misses in a row
	retryAt time.Duration

	pool       *[]*Entry // for pooled buffers
	prev, next *Entry    // in its idle list
}

func (e *Entry) resident() bool  { return e.state == Loading || e.state == Ready }
func (e *Entry) isIdle() bool    { return e.state == Ready && e.pins == 0 }
func (e *Entry) isLeaving() bool { return e != nil && e.state == Leaving }

// reserved reports whether the entry's charge draws on the reserve. A build's does not:
// it would use up the whole reserve, and ordinary work would then take the room.
func (e *Entry) reserved() bool { return e.Urgent && !e.building }

// bytes is what the entry takes, or would take if loaded.
func (e *Entry) bytes() int64 {
	switch {
	case e == nil:
		return 0
	case e.state == Ready:
		return e.charged
	}
	return e.Size
}

// toLoad is what a grant that needs the entry must pay for it.
func (e *Entry) toLoad() int64 {
	if e == nil || e.resident() {
		return 0
	}
	return e.Size
}

// recharge makes e's charge n.
func (l *Ledger) recharge(e *Entry, n int64) {
	l.charge(n-e.charged, e.reserved())
	l.cached += n - e.charged
	e.charged = n
}

// drop credits e and makes it absent.
func (l *Ledger) drop(e *Entry) {
	l.recharge(e, 0)
	e.state, e.misses, e.retryAt = Absent, 0, 0
}

func (l *Ledger) pin(e *Entry) {
	if e.isIdle() {
		l.unshelve(e)
		e.misses = 0
	}
	e.pins++
}

func (l *Ledger) unpin(e *Entry) {
	if e.pins--; e.isIdle() {
		l.shelve(e)
	}
}

// TryPin pins e if it is ready and that delays no waiter.
func (l *Ledger) TryPin(e *Entry) (Hold, bool) {
	l.mu.Lock()
	if e.state != Ready || l.calm < 0 && (l.closed || !l.mayPin(e, Normal)) {
		l.mu.Unlock()
		return Hold{}, false
	}
	r := l.open(e.Label, 0, false)
	r.need = e
	l.pin(e)
	h := Hold{l, r, r.gen}
	if l.calm >= 0 {
		l.mu.Unlock()
	} else {
		l.unlock()
	}
	return h, true
}

// mayPin reports whether a pin on a resident entry may skip the queue. It costs no bytes, but
// overlapping pins would keep an entry from eviction for ever, so it must leave the head a way to fit.
func (l *Ledger) mayPin(e *Entry, p Priority) bool {
	if !l.queue.ahead(p) {
		return true
	}
	var a ask
	l.price(&a, l.queue.head())
	pinned := l.cached - l.idle - l.leaving
	if e.isIdle() {
		pinned += e.charged
	}
	return Sum(a.cost, pinned) <= l.capacityNow(a.w.urgent())
}

func (l *Ledger) load(e *Entry, build int64, urgent bool) {
	e.state, e.building = Loading, build > 0
	l.recharge(e, e.Size+build)
	l.loading = append(l.loading, e)
	l.start(func() { e.Owner.Load(Load{Build: build > 0, Urgent: urgent}) })
}

// Refit makes a loading entry's charge n, its true size, skipping the queue as TryGrow does.
// If there is no room it returns false: the owner must free what it has and call Requeue.
func (l *Ledger) Refit(e *Entry, n int64) bool {
	l.mu.Lock()
	defer l.unlock()
	e.Size = n
	if n-e.charged > max(l.room(e.Urgent), 0) {
		return false
	}
	l.soil(max(e.charged-n, 0))
	l.recharge(e, n)
	return true
}

// Loaded ends a load that succeeded.
func (l *Ledger) Loaded(e *Entry) {
	l.mu.Lock()
	defer l.unlock()
	e.state = Ready
	if e.isIdle() {
		l.shelve(e)
	}
	for _, w := range l.endLoad(e) {
		w.notify()
	}
}

// Failed ends a load that left nothing. Those that need the entry get err; those that only want it go without.
func (l *Ledger) Failed(e *Entry, err error) {
	l.abandon(e, func(w *Waiter) {
		if w.needs().Need == e {
			l.withdraw(w, err)
			return
		}
		for _, r := range w.pending {
			if r.want == e {
				r.want = nil
				e.pins--
			}
		}
		w.notify()
	})
}

// Requeue ends a load that Refit had no room for. Its waiters queue again, in their old places, for the true size.
func (l *Ledger) Requeue(e *Entry) {
	l.abandon(e, func(w *Waiter) {
		if w.left == 0 {
			l.queue.restore(w)
		}
		for _, r := range w.pending {
			l.revoke(r)
		}
		w.left += len(w.pending)
		w.pending = nil
	})
}

// abandon makes a loading entry absent, once unpin has taken it from each waiter that was granted it.
func (l *Ledger) abandon(e *Entry, unpin func(*Waiter)) {
	l.mu.Lock()
	defer l.unlock()
	for _, w := range l.endLoad(e) {
		if slices.ContainsFunc(w.pending, func(r *record) bool { return r.need == e || r.want == e }) {
			unpin(w)
		}
	}
	l.soil(e.charged)
	l.drop(e)
	l.refuseHopeless()
}

func (l *Ledger) endLoad(e *Entry) (awaited []*Waiter) {
	if e.building && e.Urgent {
		l.urgent += e.charged
	}
	awaited, e.awaited, e.building = e.awaited, nil, false
	l.loading = slices.DeleteFunc(l.loading, func(other *Entry) bool { return other == e })
	l.endTask()
	return awaited
}

// State returns e's state.
func (l *Ledger) State(e *Entry) State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return e.state
}
