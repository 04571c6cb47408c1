package monitor

import (
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/internal/sched"
	"github.com/headroom-go/headroom/internal/size"
)

// Use is what is worth remembering about a circuit.
type Use struct {
	WorkingSet int64 `json:"working_set_bytes"` // the estimate that it was measured against
	Measured   int64 `json:"measured_bytes"`
	Settled    bool  `json:"settled"`
}

// An Estimate is what is known of how far one circuit's partitions exceed their working set.
//
// The process has one resident size, so a circuit is only truly measured while it runs alone.
// Beside others it gets its share of the excess as a guess, and is charged as if all of it were its own.
type Estimate struct {
	m       *Monitor
	circuit *sched.Circuit
	settled atomic.Bool // enough partitions have been watched to stop charging double

	alone        int64 // the most seen while it ran alone
	guess, bound int64 // its share of the most seen beside others, and all of that
	known        bool  // it has been watched alone for a whole round
	firm         int64 // alone, when nothing last ran
	peakCrowd    int64 // partitions running when it was last blamed

	recent, watched int64 // the most that can have been its excess in the present stretch, and the partitions of that

	crowd           int64 // the most of its partitions seen at once: a round
	seen, seenAlone int64 // partitions watched, in quarters
	// When it was last seen with no garbage about; with no load under way either; and alone as well.
	clearAt, quietAt, aloneAt time.Duration

	running int64 // in the present sample
	extra   int64 // as the scheduler was last told
	use     Use   // as last reported
}

// Watch starts measuring a circuit, from what was remembered if that was for the same working set.
func (m *Monitor) Watch(c *sched.Circuit, remembered Use) *Estimate {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := &Estimate{m: m, circuit: c, use: Use{WorkingSet: c.WorkingSet, Measured: c.WorkingSet}}
	e.clearAt, e.quietAt, e.aloneAt = -1, -1, -1
	if remembered.WorkingSet == c.WorkingSet && remembered.Measured >= c.WorkingSet {
		e.alone, e.known = remembered.Measured-c.WorkingSet, remembered.Settled
		e.firm = e.alone
		e.settled.Store(remembered.Settled)
	}
	m.estimates[&c.Class] = e
	e.apply()
	e.report()
	return e
}

// Cautious reports whether the circuit has yet to be measured.
func (e *Estimate) Cautious() bool { return e != nil && !e.settled.Load() }

// Observe takes a sample for a cautious circuit, whose partition is about to give memory back.
// It never waits: if a sample is being taken, or just was, that one serves.
func (e *Estimate) Observe() {
	if !e.Cautious() || !e.m.mu.TryLock() {
		return
	}
	defer e.m.mu.Unlock()
	if e.m.Scheduler.Now()-e.m.sampledAt >= Fastest/4 {
		e.m.sample()
	}
}

// Ended counts a partition that started at the given time as watched, if a telling sample
// fell in the second half of its life. It does not wait either: one partition more or less is no matter.
func (e *Estimate) Ended(started, now time.Duration) {
	if e == nil || !e.m.mu.TryLock() {
		return
	}
	defer e.m.mu.Unlock()
	half := started + (now-started)/2
	switch {
	case e.aloneAt >= half:
		e.seen += 4
		e.seenAlone += 4
	case e.quietAt >= half:
		e.seen += 2
	case e.clearAt >= half:
		e.seen++
	}
	if e.clearAt >= half {
		e.watched++
	}
	if e.watched >= stretch {
		e.reconsider()
	}
	round := 4 * max(e.crowd, 2)
	if e.measured() > 0 {
		round *= 3 // the estimate is wrong, and one round may have missed the peak
	}
	if e.seenAlone >= round {
		e.known, e.guess, e.bound, e.seenAlone = true, 0, 0, 0
	}
	if e.seen >= round {
		e.settled.Store(true)
	}
	e.apply()
}

// stretch is how many partitions must show no sign of an excess for it to be forgotten.
const stretch = 100

// reconsider measures a circuit afresh if its excess has not come again. It was then most likely
// something else in the process, which must not slow the circuit for ever.
func (e *Estimate) reconsider() {
	if e.recent < max(e.measured(), e.bound)/4 {
		e.alone, e.firm, e.guess, e.bound = 0, 0, 0, 0
		e.known, e.seen, e.seenAlone = false, 0, 0
		e.settled.Store(false)
	}
	e.recent, e.watched = 0, 0
}

func (e *Estimate) measured() int64 { return max(e.alone, e.guess) }

// apply tells the scheduler what to charge.
func (e *Estimate) apply() {
	ws, extra := e.circuit.WorkingSet, e.bound
	if over := e.measured(); over > 0 {
		extra = max(extra, over+(ws+over)/20) // samples fall a little short of the peak
	}
	if e.Cautious() {
		extra = max(extra, ws)
	}
	if extra != e.extra || ws+e.measured() != e.use.Measured {
		e.m.Scheduler.SetExtra(e.circuit, e.measured(), extra)
		if extra < e.extra {
			e.m.Scheduler.Relax(&e.circuit.Class) // or caution would last a round longer than it must
		}
		e.extra = extra
	}
}

// learn explains a sample's resident memory.
func (m *Monitor) learn(s *sample) {
	expected, weight, quiet := s.Used, int64(0), !s.InFlux
	for _, e := range m.estimates {
		e.running = 0
	}
	for _, h := range s.Holders {
		if h.Class == nil {
			continue
		}
		expected -= h.Extra
		if e := m.estimates[h.Class]; h.Pending {
			quiet = false // charged but not yet touched, which hides others' excess
		} else {
			e.running++
			weight += e.circuit.WorkingSet
		}
	}
	excess := s.grown - s.garbage - s.stacks - expected
	if weight > 0 {
		// Whatever the program held of its own can be no more than it holds now.
		m.stray = min(m.stray, s.grown)
		m.blame(s, excess-m.stray, weight, quiet)
	} else if quiet && s.Dirty == 0 {
		m.setStray(max(excess, 0))
	}

	owed := m.stray + min(s.stacks, s.grown)
	for _, e := range m.estimates {
		e.apply()
		e.report()
	}
	for _, h := range s.Holders {
		if h.Class != nil {
			owed += max(m.estimates[h.Class].measured()-h.Extra, 0)
		}
	}
	m.unowned = max(owed, s.grown-s.garbage-s.Used)
}

// blame shares excess among the running circuits, whose working sets add up to weight.
func (m *Monitor) blame(s *sample, excess, weight int64, quiet bool) {
	var main *Estimate
	var unknown int64 // the weight of the circuits not yet watched alone
	residue := excess
	for _, e := range m.estimates {
		own := e.running * e.circuit.WorkingSet
		if own >= weight-weight/10 {
			main = e
		}
		if !e.known {
			unknown += own
		}
		residue -= e.running * e.alone
	}
	for _, e := range m.estimates {
		if e.running == 0 {
			continue
		}
		e.crowd = max(e.crowd, e.running)
		if s.garbage <= noise(weight) {
			e.clearAt = s.at
			if quiet {
				e.quietAt = s.at
			}
			if quiet && e == main {
				e.aloneAt = s.at
			}
		}
		if excess > noise(weight) {
			e.recent = max(e.recent, excess/e.running)
		}
		ws := e.circuit.WorkingSet
		switch {
		case e == main && excess > noise(weight) && excess/e.running > e.alone:
			e.alone, e.peakCrowd = excess/e.running, e.running
		case main == nil && residue > noise(weight) && (!e.known || unknown == 0):
			among := unknown
			if among == 0 {
				among = weight
			}
			e.guess = max(e.guess, e.alone+int64(float64(residue)*float64(ws)/float64(among)))
			e.bound = max(e.bound, min(ws, e.alone+residue/e.running))
			e.peakCrowd = e.running
		}
	}
}

// setStray notes what is resident with nothing running. If that has grown, the
// partitions that ran meanwhile were blamed for it wrongly.
func (m *Monitor) setStray(stray int64) {
	grown := stray - m.stray
	m.stray = stray
	for _, e := range m.estimates {
		if e.peakCrowd > 0 && grown > 0 {
			lower := func(n int64) int64 {
				if n -= grown / e.peakCrowd; n*e.peakCrowd <= noise(e.circuit.WorkingSet*e.peakCrowd) {
					return 0
				}
				return n
			}
			e.alone, e.guess, e.bound = max(lower(e.alone), e.firm), lower(e.guess), lower(e.bound)
		}
		e.firm, e.peakCrowd = e.alone, 0
		// A neighbour that used less than its estimate may have hidden this circuit's excess,
		// and on an empty machine the next burst may be all its own.
		if !e.known && !e.Cautious() {
			e.seen = 0
			e.settled.Store(false)
		}
	}
}

// report passes on what is known, when it has changed.
func (e *Estimate) report() {
	ws := e.circuit.WorkingSet
	use := Use{WorkingSet: ws, Measured: ws + e.measured(), Settled: e.known && !e.Cautious()}
	if use != e.use {
		e.use = use
		e.m.Learned(e.circuit.ID, use)
	}
}

// Advice is a measured size as a value for the config: a little above it, and round.
func Advice(measured int64) string {
	step := int64(size.KiB)
	for step*256 <= measured {
		step *= 2
	}
	return size.Exact((measured + measured/50 + step - 1) / step * step)
}
