package ledger

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/headroom-go/headroom/internal/size"
)

// Context ends when the ledger is closed.
func (l *Ledger) Context() context.Context { return l.ctx }

// Closed reports whether Shut has been called.
func (tx *Tx) Closed() bool { return tx.closed }

// Shut refuses the waiters, cancels the loads, and has every entry evicted once it is idle.
func (tx *Tx) Shut() {
	tx.closed = true
	tx.cancel()
	if tx.cfg.Policy != nil {
		tx.cfg.Policy.Closing()
	}
	for w := tx.Head(); w != nil; w = tx.Head() {
		tx.Withdraw(w, ErrClosed)
	}
	for _, e := range tx.entries.all.Values() {
		tx.Refuse(e, ErrClosed)
		tx.refile(e)
	}
}

// Close shuts the ledger and waits, for Patience at most, until its loads and evictions have ended.
// The error names those that have not, and whatever is still held. All of it is freed if it ever ends.
func (l *Ledger) Close() error {
	tx := l.Lock()
	defer tx.Unlock()
	if l.closed {
		return nil
	}
	tx.Shut()
	var stuck, held error
	if !tx.Await(func() bool { return !tx.inFlux() }) {
		stuck = Overdue(l.entries.all.Values())
	}
	if l.used.all > 0 || l.holds > 0 {
		held = fmt.Errorf("closed with %s still held by %s", size.Format(l.used.all), tx.Holders(Shown))
	}
	return errors.Join(stuck, held, l.panicked)
}

func (tx *Tx) inFlux() bool { return tx.entries.loading+tx.entries.going > 0 || tx.reclaim.running }

// Overdue names those of the marked entries that have not gone, or returns nil. It needs the lock.
func Overdue(marked []*Entry) error {
	var names []string
	for _, e := range marked {
		switch {
		case e.Gone():
		case len(names) == Shown:
			return fmt.Errorf("gave up after %v on %s, and more", Patience, strings.Join(names, ", "))
		case e.state.Usable():
			names = append(names, fmt.Sprintf("the lock of %q", e.Label))
		case e.state.InEviction():
			names = append(names, fmt.Sprintf("the eviction of %q", e.Label))
		default:
			names = append(names, fmt.Sprintf("the load of %q", e.Label))
		}
	}
	if names == nil {
		return nil
	}
	return fmt.Errorf("gave up after %v on %s", Patience, strings.Join(names, ", "))
}
