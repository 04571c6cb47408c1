package ledger

import (
	"fmt"
	"sync"
	"time"

	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// A Ticket is a place in the queue.
type Ticket struct {
	Priority Priority
	Seq      int64 // the order of arrival
}

// Before orders tickets by priority, then arrival.
func (t Ticket) Before(u Ticket) bool {
	return t.Priority > u.Priority || t.Priority == u.Priority && t.Seq < u.Seq
}

// Ticket returns the place of a new arrival.
func (tx *Tx) Ticket(p Priority) Ticket {
	tx.queue.seq++
	return Ticket{p, tx.queue.seq}
}

// A Reason says why a waiter waits. A policy adds its own.
type Reason string

// The ledger's reasons.
const (
	None       Reason = ""
	Memory     Reason = "memory"     // holders must release
	Eviction   Reason = "eviction"   // entries are on their way out
	Ceiling    Reason = "host"       // it would fit the total
	Reclaiming Reason = "collection" // credited bytes are still resident
)

// Blocked describes the waiter at which serving stopped.
type Blocked struct {
	Need
	Reason Reason
	// Aside says that it lacks something other than memory. Those behind it may go, if they leave it its bytes.
	Aside bool
}

func (b *Blocked) holdsUpAll() bool { return b.Reason != None && !b.Aside }

// A Policy has waiters of its own, whose tickets give them their turns among the ledger's.
// Its methods are called under the lock.
type Policy interface {
	// Serve grants what it can to its waiters that stand before end.
	Serve(end Ticket) Blocked
	// MakeRoom stands in for [Tx.MakeRoom] when one of the ledger's waiters is served.
	MakeRoom(Need) Reason
	Waiting() int
	Resized()
	Closing()
}

// A Waiter asks for Bytes, or for a pin on Entry.
type Waiter struct {
	Ticket // the caller gives the priority
	Label  string
	Bytes  int64
	Entry  *Entry
	// Notify is called once, under the lock, when Hold or Err is set. It may only schedule work.
	Notify func()

	Since time.Duration // when it was submitted, if the ledger has a policy
	Hold  Hold
	Err   error

	state            waiterState
	inQueue, onEntry heap.Node[*Waiter]
}

type waiterState uint8

const (
	answered waiterState = iota
	queued
	// A waiter that has had its turn, and waits only for its entry, is out of the queue.
	awaitingLoad // it pins the entry, so that the load is not cancelled
	awaitingEviction
)

type queue struct {
	lines   [Priorities]heap.Heap[*Waiter]
	count   int
	seq     int64
	blocked Blocked
	// Each ledger has its own, since a channel may not leave the synctest bubble that made it.
	sleepers sync.Pool
}

// First returns the first of the ledger's waiters of priority p, or nil.
func (tx *Tx) First(p Priority) *Waiter { return tx.queue.lines[p-Low].Min() }

// Head returns the first of all the ledger's waiters, or nil.
func (tx *Tx) Head() *Waiter {
	for p := Critical; tx.queue.count > 0; p-- {
		if w := tx.First(p); w != nil {
			return w
		}
	}
	return nil
}

// Blocked says where serving last stopped.
func (tx *Tx) Blocked() Blocked { return tx.queue.blocked }

// settle grants all that can be granted, in order, and starts what the next grant waits for.
func (tx *Tx) settle() {
	b := &tx.queue.blocked
	for tx.serveNext(b) {
	}
	tx.trim(b)
	tx.announce()
	tx.fastPathLimit = -1
	if tx.cfg.Changed != nil {
		tx.cfg.Changed()
		return // A shared budget has no fast path.
	}
	if room := tx.Room(Normal) - tx.reclaim.owed; b.Reason == None && room >= 0 && !tx.closed {
		tx.fastPathLimit = tx.used.all + room
	}
}

// serveNext grants the next waiter, or leaves in b why it cannot. No one overtakes a waiter that
// lacks memory: a stream of small requests would starve a large one.
func (tx *Tx) serveNext(b *Blocked) bool {
	*b = Blocked{}
	w, policy := tx.Head(), tx.cfg.Policy
	if policy != nil {
		end := Ticket{Priority: Low - 1}
		if w != nil {
			end = w.Ticket
		}
		*b = policy.Serve(end)
		if b.holdsUpAll() {
			return false
		}
	}
	if w == nil || w.state != queued {
		return w != nil
	}
	if w.Entry == nil || w.Entry.state == Absent {
		n := Need{Priority: w.Priority, Bytes: Sum(w.Cost(), b.Bytes), Keep: b.Keep}
		var reason Reason
		if policy != nil {
			reason = policy.MakeRoom(n)
		} else {
			reason = tx.MakeRoom(&n)
		}
		if reason != None {
			*b = Blocked{Need: n, Reason: reason}
			return false
		}
	}
	tx.grant(w)
	return true
}

// Cost is what granting w would charge.
func (w *Waiter) Cost() int64 { return w.Bytes + w.Entry.ToLoad() }

// grant gives w its hold, or has it wait for its entry, which it loads if need be.
func (tx *Tx) grant(w *Waiter) {
	switch e := w.Entry; {
	case e == nil:
		tx.answer(w, tx.Open(Name{Label: w.Label}, w.Bytes, w.Priority), nil)
	case e.state.Usable():
		tx.answer(w, tx.lease(e), nil)
	case e.state == Absent:
		tx.move(w, awaitingLoad)
		tx.Load(e, 0, e.Priority)
	case e.state == Loading, e.state == Discarding:
		tx.move(w, awaitingLoad)
	default:
		tx.move(w, awaitingEviction)
	}
}

func (tx *Tx) move(w *Waiter, to waiterState) {
	from := w.state
	w.state = to
	switch from {
	case queued:
		w.inQueue.Remove()
		tx.queue.count--
	case awaitingLoad:
		tx.Unpin(w.Entry)
	}
	switch to {
	case queued:
		tx.queue.lines[w.Priority-Low].Put(&w.inQueue, w, w.Seq)
		tx.queue.count++
	case awaitingLoad:
		tx.Pin(w.Entry)
	}
}

func (tx *Tx) answer(w *Waiter, h Hold, err error) {
	w.onEntry.Remove()
	tx.move(w, answered)
	w.Hold = h
	w.Err = err
	w.Notify()
}

// Submit queues w, or returns why it can never be granted.
func (tx *Tx) Submit(w *Waiter) error {
	switch {
	case tx.closed:
		return ErrClosed
	case w.Priority < Low || w.Priority > Critical:
		return fmt.Errorf("unknown priority %d", w.Priority)
	case w.Bytes < 0:
		return fmt.Errorf("cannot ask for a negative size, %d bytes", w.Bytes)
	}
	if err := tx.Fits(w.Bytes+w.Entry.Bytes(), w.Priority, w.Entry); err != nil {
		return err
	}
	w.Ticket = tx.Ticket(w.Priority)
	w.Since = tx.stamp()
	tx.move(w, queued)
	if e := w.Entry; e != nil {
		e.waiters.Put(&w.onEntry, w, w.Seq)
		if e.state != Absent && tx.mayPin(e) {
			tx.grant(w)
		}
	}
	return nil
}

// Withdraw refuses w with err, unless it has been answered.
func (tx *Tx) Withdraw(w *Waiter, err error) {
	if w.state != answered {
		tx.answer(w, Hold{}, err)
	}
}

func (tx *Tx) refuseTooLarge() {
	for i := range tx.queue.lines {
		for _, w := range tx.queue.lines[i].Values() {
			tx.refuseIfTooLarge(w)
		}
	}
}

func (tx *Tx) refuseIfTooLarge(w *Waiter) {
	if err := tx.Fits(w.Bytes+w.Entry.Bytes(), w.Priority, w.Entry); err != nil {
		tx.Withdraw(w, err)
	}
}

// mayPin reports whether a pin on e may skip the queue. It costs no bytes, but overlapping
// pins would keep an entry from eviction for ever, so it must leave the head a way to fit.
func (tx *Tx) mayPin(e *Entry) bool {
	b := &tx.queue.blocked
	if !b.holdsUpAll() || b.Priority < Normal {
		return true
	}
	pinned := tx.entries.bytes - (tx.used.all - tx.Pinned())
	if e.tier != InUse {
		pinned += e.charged
	}
	return b.Bytes <= tx.Capacity(b.Priority)-pinned
}
