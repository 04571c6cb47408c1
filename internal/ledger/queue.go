package ledger

import (
	"slices"
	"time"
)

// queue orders waiters by priority, then arrival. It is kept as one lane for each class
// and priority, so that finding a job that may pass the head takes no walk along the queue.
type queue struct {
	lanes  []*lane // the lanes in use, ordered by their first waiters
	direct [Critical - Low + 1]lane
	count  int // waiters
	jobs   int // waiters that have a class
	seq    uint64
}

type lane struct {
	first, last *Waiter
	unpassed    *Waiter // every waiter before this one has been passed
}

type place struct {
	prev, next *Waiter
	seq        uint64
	passUntil  time.Duration // zero until the waiter is first passed
}

func (w *Waiter) before(v *Waiter) bool {
	if w.Priority != v.Priority {
		return w.Priority > v.Priority
	}
	return w.seq < v.seq
}

func (q *queue) head() *Waiter { return q.lanes[0].first }

// ahead reports whether a new request of priority p would have to wait its turn.
func (q *queue) ahead(p Priority) bool { return q.count > 0 && q.head().Priority >= p }

func (q *queue) laneOf(w *Waiter) *lane {
	if w.Class != nil {
		return &w.Class.lanes[w.Priority-Low]
	}
	return &q.direct[w.Priority-Low]
}

// add queues a new arrival.
func (q *queue) add(w *Waiter) {
	q.seq++
	w.place = place{seq: q.seq}
	q.link(w, nil)
}

// restore puts a waiter back in the place that it had.
func (q *queue) restore(w *Waiter) {
	next := q.laneOf(w).first
	for next != nil && next.before(w) {
		next = next.next
	}
	q.link(w, next)
}

// link inserts w before next, or last if next is nil.
func (q *queue) link(w, next *Waiter) {
	ln := q.laneOf(w)
	w.next = next
	if next != nil {
		w.prev, next.prev = next.prev, w
	} else {
		w.prev, ln.last = ln.last, w
	}
	if ln.unpassed == nil || w.before(ln.unpassed) {
		ln.unpassed = w
	}
	if w.prev != nil {
		w.prev.next = w
	} else {
		ln.first = w
		q.reorder(ln)
	}
	q.tally(w, 1)
}

func (q *queue) remove(w *Waiter) {
	ln := q.laneOf(w)
	if ln.unpassed == w {
		ln.unpassed = w.next
	}
	if w.next != nil {
		w.next.prev = w.prev
	} else {
		ln.last = w.prev
	}
	if w.prev != nil {
		w.prev.next = w.next
	} else {
		ln.first = w.next
		q.reorder(ln)
	}
	w.prev, w.next = nil, nil
	q.tally(w, -1)
}

func (q *queue) tally(w *Waiter, n int) {
	q.count += n
	if w.Class != nil {
		q.jobs += n
	}
}

// reorder files ln under its new first waiter.
func (q *queue) reorder(ln *lane) {
	if i := slices.Index(q.lanes, ln); i >= 0 {
		if len(q.lanes) == 1 && ln.first != nil {
			return
		}
		q.lanes = slices.Delete(q.lanes, i, i+1)
	}
	if ln.first == nil {
		return
	}
	i := 0
	for i < len(q.lanes) && q.lanes[i].first.before(ln.first) {
		i++
	}
	q.lanes = slices.Insert(q.lanes, i, ln)
}

// pass notes that by goes before the lane's earlier waiters. Each may be passed until the
// deadline of its first pass.
func (ln *lane) pass(by *Waiter, until time.Duration) {
	for ; ln.unpassed != nil && ln.unpassed.before(by); ln.unpassed = ln.unpassed.next {
		if ln.unpassed.passUntil == 0 {
			ln.unpassed.passUntil = until
		}
	}
}
