package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/waiting"
)

// This file is the blocking form, for real goroutines.

// Acquire waits for n bytes at normal priority, under no name.
func (l *Ledger) Acquire(ctx context.Context, n int64) (Hold, error) {
	if err := ctx.Err(); err != nil {
		return Hold{}, err
	}
	l.mu.Lock()
	if n < 0 || n > l.fastPathLimit-l.used.all {
		return (*Tx)(l).wait(ctx, "", n, Normal, nil)
	}
	h := l.newHold(n)
	l.mu.Unlock()
	return h, nil
}

// Reserve waits for n bytes.
func (l *Ledger) Reserve(ctx context.Context, label string, n int64, p Priority) (Hold, error) {
	if err := ctx.Err(); err != nil {
		return Hold{}, err
	}
	return l.Lock().wait(ctx, label, n, p, nil)
}

// Lease unlocks the ledger, waits until e is loaded, and pins it.
func (tx *Tx) Lease(ctx context.Context, e *Entry) (Hold, error) {
	return tx.wait(ctx, e.Label, 0, Normal, e)
}

// A sleeper is a waiter with a goroutine behind it. Exactly one signal comes, with the grant or the refusal.
type sleeper struct {
	Waiter
	signal chan struct{}
}

// wait queues a request, unlocks the ledger, and waits.
func (tx *Tx) wait(ctx context.Context, label string, n int64, p Priority, e *Entry) (Hold, error) {
	w, _ := tx.queue.sleepers.Get().(*sleeper)
	if w == nil {
		w = &sleeper{signal: make(chan struct{}, 1)}
		w.Notify = func() { w.signal <- struct{}{} }
	}
	defer tx.queue.sleepers.Put(w)
	w.Label = label
	w.Bytes = n
	w.Priority = p
	w.Entry = e
	if err := tx.Submit(&w.Waiter); err != nil {
		tx.Leave()
		return Hold{}, err
	}
	if e == nil && tx.Head() != &w.Waiter {
		tx.Leave() // behind another, a request changes nothing
	} else {
		tx.Unlock()
	}

	if len(w.signal) == 0 {
		waiting.Begin(ctx)
	}
	if done := ctx.Done(); done == nil {
		<-w.signal
	} else {
		select {
		case <-w.signal:
		case <-done:
			return Hold{}, tx.ledger().giveUp(w, ctx.Err())
		}
	}
	if err := ctx.Err(); err != nil {
		w.Hold.Release()
		return Hold{}, err
	}
	return w.Hold, w.Err
}

func (l *Ledger) giveUp(w *sleeper, err error) error {
	explained := errors.Is(err, context.DeadlineExceeded)
	tx := l.Lock()
	if explained {
		awaited := size.Format(w.Cost())
		if w.Entry != nil && w.state != queued {
			awaited = fmt.Sprintf("%q to load", w.Label)
		}
		err = tx.Explain(err, awaited, w.Priority)
	}
	tx.Withdraw(&w.Waiter, err)
	tx.Unlock()
	<-w.signal
	w.Hold.Release()
	return err
}

// Explain wraps the error for a missed deadline. That is a surprise, so it says who had the memory.
func (tx *Tx) Explain(err error, awaited string, p Priority) error {
	return &waitError{err, awaited + tx.othersShare(), max(tx.Room(p), 0), tx.limits.total, tx.Holders(Shown)}
}

// Patience is how long a call that has no context waits for an owner.
const Patience = 2 * time.Second

// Await drops the lock until done, which is asked after every change. It returns false after Patience.
func (tx *Tx) Await(done func() bool) bool {
	if done() {
		return true
	}
	timeout := time.NewTimer(Patience)
	defer timeout.Stop()
	tx.Unlock() // This starts what the caller's own change calls for.
	tx.mu.Lock()
	for late := false; !done(); tx.mu.Lock() {
		if late {
			return false
		}
		changed := tx.Changed()
		tx.Leave()
		select {
		case <-changed:
		case <-timeout.C:
			late = true
		}
	}
	return true
}

// AwaitAnswers waits until the owner of each marked entry has answered once. It returns one
// that has not gone, if there is any, and an error if an owner has not answered in Patience.
func (l *Ledger) AwaitAnswers(marked []*Entry) (left *Entry, overdue error) {
	tx := l.Lock()
	defer tx.Unlock()
	answered := func(e *Entry) bool {
		if e.state.InEviction() {
			return false
		}
		if e.marked {
			left = e
		}
		return true
	}
	allAnswered := func() bool {
		marked = slices.DeleteFunc(marked, answered)
		return len(marked) == 0
	}
	if !tx.Await(allAnswered) {
		return marked[0], Overdue(marked)
	}
	return left, nil
}

// Changed returns a channel that is closed when the next change has settled.
func (tx *Tx) Changed() <-chan struct{} {
	if tx.changed == nil {
		tx.changed = make(chan struct{})
	}
	tx.fastPathLimit = -1 // A fast path does not settle.
	return tx.changed
}

// Awaited reports whether anyone waits for the next change.
func (tx *Tx) Awaited() bool { return tx.changed != nil }

func (tx *Tx) announce() {
	if tx.changed != nil {
		close(tx.changed)
		tx.changed = nil
	}
}
