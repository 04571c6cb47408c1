package ledger

import "time"

// A Runtime supplies time and background work. After is called under the lock, so it must return without running f.
type Runtime interface {
	Now() time.Duration
	After(d time.Duration, f func()) (stop func())
	Go(f func())
}

type realTime struct{ start time.Time }

func (r realTime) Now() time.Duration { return time.Since(r.start) }

func (realTime) After(d time.Duration, f func()) func() {
	t := time.AfterFunc(d, f)
	return func() { t.Stop() }
}

func (realTime) Go(f func()) { go f() }

// Now is the time since the ledger was made. It needs no lock.
func (l *Ledger) Now() time.Duration { return l.cfg.Runtime.Now() }

// Now is [Ledger.Now], read once for each time that the lock is held.
func (tx *Tx) Now() time.Duration {
	if !tx.timed {
		tx.now = tx.cfg.Runtime.Now()
		tx.timed = true
	}
	return tx.now
}

// stamp is the time, or zero in a ledger with no policy. Such a ledger has no use
// for it, and reading the clock would double the cost of a cache hit.
func (tx *Tx) stamp() time.Duration {
	if tx.cfg.Policy == nil {
		return 0
	}
	return tx.Now()
}

// After runs f under the lock after d, and then settles, unless stop is called first, also under the lock.
func (tx *Tx) After(d time.Duration, f func()) (stop func()) {
	stopped := false
	stopTimer := tx.cfg.Runtime.After(d, func() {
		defer tx.ledger().Lock().Unlock()
		if !stopped {
			f()
		}
	})
	return func() {
		stopped = true
		stopTimer()
	}
}
