package ledger

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/headroom-go/headroom/internal/size"
)

// This file is the blocking form, for real goroutines, built on Submit, Take and Cancel.

// Acquire waits for n bytes.
func (l *Ledger) Acquire(ctx context.Context, n int64, p Priority, label string) (Hold, error) {
	if err := ctx.Err(); err != nil {
		return Hold{}, err
	}
	l.mu.Lock()
	if l.queue.count == 0 && !l.closed && p == Normal && n >= 0 && n <= l.room(false)-l.dirty {
		r := l.open(label, n, false)
		h := Hold{r, r.gen}
		l.mu.Unlock()
		return h, nil
	}
	w, _ := l.waiters.Get().(*Waiter)
	if w == nil {
		w = &Waiter{signal: make(chan struct{}, 1)}
	}
	w.Label, w.Priority, w.Bytes, w.err = label, p, n, nil
	h, err := l.await(ctx, w)
	l.waiters.Put(w)
	return h, err
}

// Pin waits until e is loaded, and pins it.
func (l *Ledger) Pin(ctx context.Context, e *Entry) (Hold, error) {
	if err := ctx.Err(); err != nil {
		return Hold{}, err
	}
	l.mu.Lock()
	return l.await(ctx, &Waiter{Label: e.Label, Need: e})
}

// await submits w to a locked ledger, unlocks it, and waits for w's one grant.
func (l *Ledger) await(ctx context.Context, w *Waiter) (Hold, error) {
	if err := l.submit(w); err != nil {
		l.mu.Unlock()
		return Hold{}, err
	}
	l.settle()
	g, err := l.wait(ctx, w)
	if err != nil {
		l.Cancel(w, err)
	}
	return g.Hold, err
}

// Next waits for w's next grant. The error is as for Take, or the context's, which leaves w queued.
func (l *Ledger) Next(ctx context.Context, w *Waiter) (Grant, error) {
	if err := ctx.Err(); err != nil {
		return Grant{}, err
	}
	l.mu.Lock()
	return l.wait(ctx, w)
}

// wait is Next on a locked ledger, which it unlocks.
func (l *Ledger) wait(ctx context.Context, w *Waiter) (Grant, error) {
	for {
		g, ok, err := w.take()
		if ok || err != nil {
			if w.Class != nil {
				w.poke() // several goroutines may be waiting on one job
			}
			l.mu.Unlock()
			return g, err
		}
		if w.signal == nil {
			w.signal = make(chan struct{}, 1)
		}
		l.mu.Unlock()
		if done := ctx.Done(); done == nil {
			<-w.signal
		} else {
			select {
			case <-w.signal:
			case <-done:
			}
			// Cancellation wins a tie, so that a cancelled job starts nothing more.
			if ctx.Err() != nil {
				return Grant{}, l.gaveUp(ctx, w)
			}
		}
		l.mu.Lock()
	}
}

// gaveUp returns the error for a wait that its context ended. A missed deadline is a
// surprise, so it says who had the memory.
func (l *Ledger) gaveUp(ctx context.Context, w *Waiter) error {
	err := ctx.Err()
	if w.Class != nil {
		w.poke() // the signal that this goroutine swallowed may be another's
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	l.mu.Lock()
	n := w.needs()
	asked := size.Format(Sum(n.Bytes, n.Need.toLoad()))
	if w.left == 0 && n.Need != nil {
		asked = fmt.Sprintf("%q to load", n.Need.Label)
	}
	free, total, holders := max(l.room(w.urgent()), 0), l.total, l.holders()
	l.mu.Unlock()
	return fmt.Errorf("waiting for %s with %s of %s free; largest holders: %s: %w",
		asked, size.Format(free), size.Format(total), Largest(holders), err)
}

// Close refuses the waiters, evicts what is idle and waits for background work.
// Entries in use are evicted once released. The error names whatever is still held.
func (l *Ledger) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil
	}
	l.closed = true
	l.cancel() // under the lock, so that no waiter hears of its interrupted load before it hears ErrClosed
	for l.queue.count > 0 {
		l.withdraw(l.queue.head(), ErrClosed)
	}
	for _, r := range l.records {
		if r.taker != nil {
			l.withdraw(r.taker, ErrClosed)
		}
	}
	for e := range l.listed {
		e.misses = 0 // a lock that was taken long ago may be free now
	}
	l.settle()
	for l.tasks > 0 || l.anyWilling() {
		l.taskEnded.Wait()
	}
	if l.stopTimer != nil {
		l.stopTimer()
		l.stopTimer = nil
	}
	if l.holds == 0 && l.used == 0 {
		return l.panicked
	}
	leak := fmt.Errorf("closed with %s still held by %s", size.Format(l.used), Largest(l.holders()))
	return errors.Join(leak, l.panicked)
}

func (l *Ledger) anyWilling() bool {
	for e := range l.listed {
		if willing(e) {
			return true
		}
	}
	return false
}

// Done reports whether err is how Take and Next say that a job has had all its grants.
func Done(err error) bool { return err == io.EOF } //nolint:errorlint // a load's error may wrap io.EOF
