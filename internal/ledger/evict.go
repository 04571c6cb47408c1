package ledger

import (
	"fmt"
	"slices"
	"time"
)

const (
	// A try-lock miss is retried after firstRetry, then after twice as long each time, up to lastRetry.
	firstRetry = time.Millisecond
	lastRetry  = 128 * time.Millisecond
	// After this many misses in a row, a younger entry is evicted in its place if that will do.
	patience = 8
)

// A filter says which idle entries may be victims.
type filter func(*Entry) bool

func anyEntry(*Entry) bool  { return true }
func willing(e *Entry) bool { return e.misses < patience }

// makeRoom starts the evictions that cover short. It evicts nothing unless a then fits.
func (l *Ledger) makeRoom(a *ask, short int64) Reason {
	if short -= l.leaving; short <= 0 {
		return Eviction
	}
	if short > l.idle || !l.choose(a, short, willing) && !l.choose(a, short, anyEntry) {
		if !a.w.urgent() && a.cost <= l.room(false)+l.total-min(l.total, l.ceiling) {
			return Squeezed
		}
		return Memory
	}
	if l.spares(a, short) {
		return Spared
	}
	l.offerVictims()
	return Eviction
}

// spares reports whether the victims include a recently used entry that a can do without evicting,
// by waiting for running partitions. Other holders do not count: they may never release.
func (l *Ledger) spares(a *ask, short int64) bool {
	if l.running == 0 || a.w.Priority >= High {
		return false
	}
	now := l.rt.Now()
	aged := func(e *Entry) bool { return l.aged(e, now) }
	youngest := l.victims[len(l.victims)-1]
	if aged(youngest) {
		return false
	}
	// With other jobs waiting too, enough means enough for the rest of this one.
	// Or a whole backlog would trickle through beside an idle entry.
	beyond := l.running + l.evictable(a, aged) - short
	if beyond < 0 || l.queue.jobs > 1 && int64(a.w.left-1) > beyond/max(a.Bytes, 1) {
		return false
	}
	// Each entry that comes of age may change the answer.
	for e := l.lru.first; e != nil; e = e.next {
		if !aged(e) {
			l.wake(later(e.lastUsed, l.cfg.MinIdle))
			break
		}
	}
	return true
}

func (l *Ledger) aged(e *Entry, now time.Duration) bool {
	return e.doomed || e.pool != nil || now-e.lastUsed >= l.cfg.MinIdle
}

// gains yields, oldest first, the idle entries that a could have evicted, with the room that each adds.
func (l *Ledger) gains(a *ask, urgent bool, ok filter, yield func(e *Entry, gain int64) bool) {
	// Evicting from within the reserve makes no room for ordinary work.
	beyondReserve := max(l.urgent-l.reserve, 0)
	for e := range l.listed {
		if e.state == Leaving || e == a.Need || e == a.Want || e == a.buffers[0] || e == a.buffers[1] || !ok(e) {
			continue
		}
		gain := e.charged
		if e.Urgent && !urgent {
			gain = min(gain, beyondReserve)
			beyondReserve -= gain
		}
		if gain > 0 && !yield(e, gain) {
			return
		}
	}
}

func (l *Ledger) evictable(a *ask, ok filter) (sum int64) {
	l.gains(a, a.w.urgent(), ok, func(_ *Entry, gain int64) bool {
		sum += gain
		return true
	})
	return sum
}

// choose sets l.victims to the oldest entries that cover short, and reports whether they do.
func (l *Ledger) choose(a *ask, short int64, ok filter) bool {
	return l.chooseFor(a, a.w.urgent(), short, ok)
}

func (l *Ledger) chooseFor(a *ask, urgent bool, short int64, ok filter) bool {
	l.victims = l.victims[:0]
	l.gains(a, urgent, ok, func(e *Entry, gain int64) bool {
		l.victims = append(l.victims, e)
		short -= gain
		return short > 0
	})
	// A large last victim may make smaller, older ones needless.
	for i := len(l.victims) - 2; i >= 0 && short < 0; i-- {
		if e := l.victims[i]; e.charged <= -short {
			short += e.charged
			l.victims = slices.Delete(l.victims, i, i+1)
		}
	}
	return short <= 0
}

// trim evicts what must go whoever waits: doomed entries, and enough to bring usage back under the limit.
func (l *Ledger) trim(keep *ask) {
	if l.closed {
		for e := range l.listed {
			if willing(e) {
				l.offer(e)
			}
		}
		return
	}
	for e := l.doomed.first; e != nil; e = e.next {
		l.offer(e)
	}
	room := l.room(false)
	if l.dirty > room {
		l.collect()
	}
	if room >= 0 {
		return
	}
	for _, urgent := range [...]bool{false, true} {
		if over := -l.room(urgent) - l.leaving; over > 0 {
			if !l.chooseFor(keep, urgent, over, willing) {
				l.chooseFor(keep, urgent, over, anyEntry)
			}
			l.offerVictims()
		}
	}
}

func (l *Ledger) offerVictims() {
	for _, e := range l.victims {
		l.offer(e)
	}
	clear(l.victims)
}

// offer asks a listed entry's owner to evict it, as soon as its last miss allows.
func (l *Ledger) offer(e *Entry) {
	if e.state == Leaving {
		return
	}
	if e.misses > 0 && l.rt.Now() < e.retryAt {
		l.wake(e.retryAt)
		return
	}
	l.countIdle(e, false)
	e.state = Leaving
	l.leaving += e.charged
	l.start(func() {
		freed := true // an evictor that panics is not asked again
		defer func() { l.answered(e, freed, recover()) }()
		freed = e.Owner.Evict()
	})
}

func (l *Ledger) answered(e *Entry, freed bool, panicked any) {
	l.mu.Lock()
	defer l.unlock()
	defer l.endTask()
	l.leaving -= e.charged
	if !freed {
		e.state = Ready
		l.countIdle(e, true)
		e.retryAt = l.rt.Now() + min(firstRetry<<min(e.misses, patience), lastRetry)
		e.misses++
		l.misses++
		return
	}
	if panicked != nil && l.panicked == nil {
		l.panicked = &PanicError{What: fmt.Sprintf("evicting %q", e.Label), Value: panicked}
	}
	if e.pool == nil {
		l.evictions++
	}
	l.listOf(e).remove(e)
	l.soil(e.charged)
	l.drop(e)
}

// Evict evicts e now, waits for that, and reports whether e is gone. An entry in use stays.
func (l *Ledger) Evict(e *Entry) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.isIdle() {
		l.offer(e)
	}
	if e.state != Leaving {
		return e.state == Absent
	}
	for e.state == Leaving {
		l.taskEnded.Wait()
	}
	return e.misses == 0
}

// Doom has e evicted whenever it is idle.
func (l *Ledger) Doom(e *Entry) {
	l.mu.Lock()
	defer l.unlock()
	l.doom(e)
}

// Retire dooms entries, and refuses with err those who wait for them now or later.
func (l *Ledger) Retire(entries []*Entry, err error) {
	l.mu.Lock()
	defer l.unlock()
	for _, e := range entries {
		e.retired = err
		l.doom(e)
		for _, w := range e.awaited {
			l.withdraw(w, err)
		}
	}
	l.refuseHopeless()
}

func (l *Ledger) doom(e *Entry) {
	listed := e.isIdle() || e.state == Leaving
	if listed {
		l.listOf(e).remove(e)
	}
	e.doomed, e.misses = true, 0
	if listed {
		l.doomed.push(e)
	}
}

// AwaitDoom waits until a doomed entry is gone, or is in use and so cannot go yet.
func (l *Ledger) AwaitDoom(e *Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for e.state != Absent && e.pins == 0 && willing(e) {
		l.taskEnded.Wait()
	}
}
