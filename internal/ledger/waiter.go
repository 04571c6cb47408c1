package ledger

import (
	"fmt"
	"io"
	"slices"
	"time"
)

// Priority orders the queue. Critical requests may use the reserve, need no slot and ignore a squeeze.
type Priority int8

// The priorities, least urgent first.
const (
	Low Priority = iota - 1
	Normal
	High
	Critical
)

// Needs is what one partition is granted, all or nothing.
type Needs struct {
	Bytes int64
	// Extra is charged on top of Bytes, but waived as far as it would leave the machine idle.
	Extra int64
	Need  *Entry // required
	Want  *Entry // optional: if its load fails, the partition runs without it
	// Build, if positive, says that an absent Want must be made first, which takes this much
	// beside its own size. One grant is charged for that, and none waits for it.
	Build int64
}

// A Class is a kind of partition. Its jobs share their needs and their pooled buffers.
type Class struct {
	Name  string
	needs Needs
	lanes [Critical - Low + 1]lane
	pools [2][]*Entry
	// While only the daemon's own memory keeps Want out, when the class stops waiting for it.
	wantUntil time.Duration
}

// A Waiter asks for Count partitions of a Class or, with no Class, once for Bytes and a pin on Need.
type Waiter struct {
	Label    string
	Priority Priority
	Class    *Class
	Count    int
	Bytes    int64
	Need     *Entry
	// Notify, if set, is called when Take may have news. It runs under the lock: it may only schedule work.
	Notify func()

	left    int       // grants still to make
	pending []*record // granted but not taken, perhaps because their entries are loading
	taken   int
	err     error // why it was refused
	since   time.Duration
	handed  *Hold         // if set, the one grant is put here and need not be taken
	signal  chan struct{} // made once someone blocks on the waiter

	place // in the queue, while left > 0
}

// A Grant is a hold as it is handed to its waiter.
type Grant struct {
	Hold
	Index    int           // counts the waiter's grants from 0
	Want     bool          // whether the optional entry is pinned
	Buffers  [2]*Entry     // pooled buffers whose bytes the hold has taken over
	Admitted time.Duration // when the partition was charged, which is before its loads ended
	Taken    time.Duration // when it was handed over
}

func (w *Waiter) urgent() bool { return w.Priority == Critical }

func (w *Waiter) ordinaryJob() bool { return w.Class != nil && w.Priority < High }

func (w *Waiter) needs() Needs {
	if w.Class != nil {
		return w.Class.needs
	}
	return Needs{Bytes: w.Bytes, Need: w.Need}
}

// Since is when a job was submitted.
func (w *Waiter) Since() time.Duration { return w.since }

func (w *Waiter) notify() {
	if w.Notify != nil {
		w.Notify()
	}
	w.poke()
}

func (w *Waiter) poke() {
	if w.signal != nil {
		select {
		case w.signal <- struct{}{}:
		default:
		}
	}
}

// Submit queues w, or returns why it can never be granted. Its grants are collected with Take or Next.
func (l *Ledger) Submit(w *Waiter) error {
	l.mu.Lock()
	defer l.unlock()
	return l.submit(w)
}

func (l *Ledger) submit(w *Waiter) error {
	switch {
	case l.closed:
		return ErrClosed
	case w.Priority < Low || w.Priority > Critical:
		return fmt.Errorf("unknown priority %d", w.Priority)
	case w.Bytes < 0:
		return fmt.Errorf("cannot ask for a negative size, %d bytes", w.Bytes)
	}
	if err := l.hopeless(w); err != nil {
		return err
	}
	w.left = 1
	if w.Class != nil {
		// A backlog of ordinary jobs must not cost a block reward.
		if l.cfg.MaxJobs > 0 && l.queue.jobs >= l.cfg.MaxJobs && !w.urgent() {
			return fmt.Errorf("%w: %d jobs are waiting", ErrQueueFull, l.queue.jobs)
		}
		w.left = w.Count
	}
	w.since = l.stamp()
	l.queue.add(w)
	if w.Class == nil && w.Bytes == 0 && w.Need != nil && w.Need.resident() && l.mayPin(w.Need, w.Priority) {
		l.grant(&ask{w: w, Needs: w.needs()})
	}
	return nil
}

// Fits returns the error that Submit would give a waiter that can never fit, or nil.
func (l *Ledger) Fits(w *Waiter) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hopeless(w)
}

// hopeless returns why no wait would help w. It judges by the total, not the ceiling: a squeeze passes.
func (l *Ledger) hopeless(w *Waiter) error {
	n := w.needs()
	if n.Need != nil && n.Need.retired != nil {
		return n.Need.retired
	}
	least, most := Sum(n.Bytes, n.Need.bytes()), l.capacity(w.urgent())
	if least <= most {
		return nil
	}
	return &TooLargeError{Bytes: least, Total: l.total, Reserve: l.total - most}
}

func (l *Ledger) refuseHopeless() {
	for _, ln := range slices.Clone(l.queue.lanes) {
		for w := ln.first; w != nil; {
			next := w.next
			if err := l.hopeless(w); err != nil {
				l.withdraw(w, err)
			} else if w.Class != nil {
				break // the rest of the lane needs the same
			}
			w = next
		}
	}
}

// Take returns w's next grant if it is ready. The error is io.EOF after the last, or why w was refused.
func (l *Ledger) Take(w *Waiter) (g Grant, ok bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.take(w)
}

func (l *Ledger) take(w *Waiter) (g Grant, ok bool, err error) {
	switch {
	case w.err != nil:
		return Grant{}, false, w.err
	case len(w.pending) == 0 && w.left == 0:
		return Grant{}, false, io.EOF
	}
	i := slices.IndexFunc(w.pending, (*record).loaded)
	if i < 0 {
		return Grant{}, false, nil
	}
	r := w.pending[i]
	w.pending = slices.Delete(w.pending, i, i+1)
	g = Grant{Hold: Hold{l, r, r.gen}, Index: w.taken, Want: r.want != nil, Buffers: r.buffers, Admitted: r.admitted}
	if w.Class != nil {
		g.Taken = l.rt.Now()
	}
	r.taker, r.buffers = nil, [2]*Entry{}
	w.taken++
	return g, true, nil
}

func (r *record) loaded() bool {
	return (r.need == nil || r.need.state == Ready) && (r.want == nil || r.want.state == Ready)
}

// Cancel refuses w with err and credits the grants that it has not taken.
// It returns how many it has taken; they stay with their holders.
func (l *Ledger) Cancel(w *Waiter, err error) (taken int) {
	l.mu.Lock()
	defer l.unlock()
	l.withdraw(w, err)
	return w.taken
}

func (l *Ledger) withdraw(w *Waiter, err error) {
	if w.left == 0 && len(w.pending) == 0 {
		return
	}
	if w.left > 0 {
		l.queue.remove(w)
	}
	for _, r := range w.pending {
		l.revoke(r)
	}
	w.left, w.pending, w.err = 0, nil, err
	w.notify()
}

// revoke undoes a grant that was never taken.
func (l *Ledger) revoke(r *record) {
	for i, e := range r.buffers {
		if e != nil {
			l.pool(r, e, i)
		}
	}
	r.taker = nil
	l.release(r)
}
