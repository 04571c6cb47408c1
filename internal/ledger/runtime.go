package ledger

import "time"

// A Runtime supplies time and background work. The ledger calls it under its lock,
// so After and Go must return without running f.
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

// stamp is the time, or zero in a ledger that serves no jobs. Such a ledger has no use
// for it, and reading the clock would double the cost of a cache hit.
func (l *Ledger) stamp() time.Duration {
	if l.cfg.Slots == 0 {
		return 0
	}
	return l.rt.Now()
}

// wake arranges a settle no later than at. One timer serves all reasons: an early
// settle is harmless, and arms the timer again.
func (l *Ledger) wake(at time.Duration) {
	if l.stopTimer != nil {
		if l.wakeAt <= at {
			return
		}
		l.stopTimer()
	}
	l.wakeAt = at
	l.stopTimer = l.rt.After(at-l.rt.Now(), func() {
		l.mu.Lock()
		defer l.unlock()
		if l.wakeAt == at {
			l.stopTimer = nil
		}
	})
}

// start runs f in the background. Whatever f leads to must call endTask.
func (l *Ledger) start(f func()) {
	l.tasks++
	l.rt.Go(f)
}

func (l *Ledger) endTask() {
	l.tasks--
	l.taskEnded.Broadcast()
}

// Collect has the dirty bytes made free in fact, though no one waits for them.
func (l *Ledger) Collect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.collect()
}

func (l *Ledger) collect() {
	if l.dirty == 0 || l.collecting || l.closed {
		return
	}
	l.collecting = true
	credited, total := l.dirty, l.total
	l.start(func() {
		l.cfg.Collect(credited, total)
		l.mu.Lock()
		defer l.unlock()
		l.dirty = max(l.dirty-credited, 0)
		l.collecting = false
		l.endTask()
	})
}
