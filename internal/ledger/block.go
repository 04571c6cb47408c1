package ledger

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/headroom-go/headroom/internal/size"
)

// This file is the blocking form, for real goroutines, built on Submit, Take and Cancel.

// Acquire waits for n bytes.
func (l *Ledger) Acquire(ctx context.Context, n int64, p Priority, label string) (Hold, error) {
	if err := ctx.Err(); err != nil {
		return Hold{}, err
	}
	l.mu.Lock()
	if p == Normal && n >= 0 && (n <= l.calm-l.used || !l.unsettled() && n <= l.room(false)-l.dirty) {
		r := l.open(label, n, false)
		h := Hold{l, r, r.gen}
		l.mu.Unlock()
		return h, nil
	}
	return l.await(ctx, n, p, label)
}

// await queues a request on a locked ledger, unlocks it, and waits. The grant is handed straight
// over: taking it would need the lock again, which is half the cost of a contended budget.
func (l *Ledger) await(ctx context.Context, n int64, p Priority, label string) (Hold, error) {
	w, _ := l.waiters.Get().(*Waiter)
	if w == nil {
		w = &Waiter{signal: make(chan struct{}, 1), handed: new(Hold)}
	}
	defer l.waiters.Put(w)
	w.Label, w.Priority, w.Bytes, w.err, *w.handed = label, p, n, nil, Hold{}
	err := l.submit(w)
	if err == nil && l.queue.head() == w { // behind another, a plain request changes nothing
		l.settle()
	}
	l.calm = l.calmNow()
	l.mu.Unlock()
	if err != nil {
		return Hold{}, err
	}
	// Exactly one signal comes, with the grant or the refusal.
	if w.sleep(ctx) {
		if ctx.Err() == nil {
			return *w.handed, w.err
		}
		w.poke()
	}
	err = l.gaveUp(ctx, w)
	l.Cancel(w, err)
	<-w.signal
	w.handed.Release()
	return Hold{}, err
}

// sleep waits for w's signal, and reports whether that came before ctx ended.
func (w *Waiter) sleep(ctx context.Context) bool {
	done := ctx.Done()
	if done == nil {
		<-w.signal
		return true
	}
	select {
	case <-w.signal:
		return true
	case <-done:
		return false
	}
}

// Pin waits until e is loaded, and pins it.
func (l *Ledger) Pin(ctx context.Context, e *Entry) (Hold, error) {
	if err := ctx.Err(); err != nil {
		return Hold{}, err
	}
	w := &Waiter{Label: e.Label, Need: e}
	if err := l.Submit(w); err != nil {
		return Hold{}, err
	}
	g, err := l.Next(ctx, w)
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
	for {
		l.mu.Lock()
		g, ok, err := l.take(w)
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
		// Cancellation wins a tie, so that a cancelled job starts nothing more.
		if !w.sleep(ctx) || ctx.Err() != nil {
			w.poke() // a signal that this goroutine swallowed may be another's
			return Grant{}, l.gaveUp(ctx, w)
		}
	}
}

// gaveUp returns the error for a wait that its context ended. A missed deadline is a
// surprise, so it says who had the memory.
func (l *Ledger) gaveUp(ctx context.Context, w *Waiter) error {
	err := ctx.Err()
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
	l.closed, l.calm = true, -1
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
	if l.used == 0 && !slices.ContainsFunc(l.records, (*record).live) {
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
