package monitor

import (
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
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
//
// Until it is settled, a circuit is charged double. The sum over several partitions settles it
// only if it stays level at their estimate. Any other sum may hide peaks that have yet
// to coincide, and calls for a trial.
type Estimate struct {
	m       *Monitor
	circuit *engine.Circuit
	settled atomic.Bool
	ended   atomic.Int64 // partitions that ended well

	alone        int64 // the most seen while it ran alone
	guess, bound int64 // its share of the most seen beside others, and all of that
	known        bool  // it was settled with no other circuit running
	firm         int64 // alone, when nothing last ran
	peakCrowd    int64 // partitions running when it was last blamed

	// Since it was last judged: how long it has been watched, how much of
	// that its use was level at the estimate, and whether other circuits ran.
	watched, level time.Duration
	mixed          bool

	life   time.Duration // of the partition that ended last
	crowd  int64         // the most of its partitions seen at once: a round
	doubts int64         // partitions that have ended since it was first judged in vain
	found  findings

	stretch, sampled int64         // how many sampled partitions make a stretch, and how many the present one has had
	recent           int64         // the most that can have been its excess in that stretch
	clearAt          time.Duration // when it was last seen with no garbage about

	running int64 // in the present sample
	extra   int64 // as the scheduler was last told
	use     Use   // as last reported
}

// Watch starts measuring a circuit, from what was remembered if that was for the same working set.
func (m *Monitor) Watch(c *engine.Circuit, remembered Use) *Estimate {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := &Estimate{m: m, circuit: c, stretch: firstStretch, clearAt: -1, use: Use{WorkingSet: c.WorkingSet, Measured: c.WorkingSet}}
	if remembered.WorkingSet == c.WorkingSet && remembered.Measured >= c.WorkingSet {
		e.alone, e.known = remembered.Measured-c.WorkingSet, remembered.Settled
		e.firm = e.alone
		e.settled.Store(remembered.Settled)
	}
	m.estimates[c] = e
	e.apply()
	e.report()
	return e
}

// Cautious reports whether the circuit has yet to be measured.
func (e *Estimate) Cautious() bool { return e != nil && !e.settled.Load() }

// Observe takes a sample for a cautious circuit, whose partition is about to give memory back.
// If one is being taken, it waits for that one, which its release would spoil.
func (e *Estimate) Observe() {
	if !e.Cautious() {
		return
	}
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	if now := e.m.Engine.Now(); now >= e.m.observeFrom {
		e.m.observeFrom = now + Fastest/4
		e.m.sample(true)
	}
}

// Ended notes a partition that ended well. It does not wait: the next one can be judged instead.
func (e *Estimate) Ended(started, now time.Duration) {
	if e == nil {
		return
	}
	e.ended.Add(1)
	if !e.m.mu.TryLock() {
		return
	}
	defer e.m.mu.Unlock()
	e.life = now - started
	if e.clearAt >= now-e.life/2 {
		if e.sampled++; e.sampled >= e.stretch {
			e.reconsider()
		}
	}
	if e.m.trial == nil && (e.Cautious() || !e.known || e.guess > 0) {
		e.judge()
	}
	e.m.ran[e] = true
	e.apply()
}

// doubtfulRounds is how long caution lasts if nothing settles it. No trial is held while
// caution delays no one, nor for urgent work, and one that is held may fail.
const doubtfulRounds = 4

// judge draws what follows from the samples, if they cover enough of a partition's life, or never could.
func (e *Estimate) judge() {
	judged, byItself := e.watched >= e.life/2 || e.life < Fastest, !e.mixed
	if judged {
		if e.alone == 0 && e.level > e.watched/4 && (byItself || e.guess == 0) {
			e.settle(byItself)
		}
		e.watched, e.level, e.mixed = 0, 0, false
	}
	if !e.Cautious() || !judged && e.doubts == 0 {
		return
	}
	patience := doubtfulRounds * max(e.crowd, 2)
	if e.measured() > 0 {
		patience *= 4 // the estimate seems wrong, and the sums may show only a part of how much
	}
	if e.doubts++; e.doubts >= patience {
		e.settle(byItself && e.crowd == 1)
		if e.found.calls > 0 {
			e.found.giveUp() // caution delays it, and its trials do not get on
		}
	} else {
		e.m.callTrial(e.m.Engine.Stats())
	}
}

// settle ends caution. A circuit that ran by itself is also cleared of the blame that it shared.
func (e *Estimate) settle(byItself bool) {
	if byItself {
		e.known, e.guess, e.bound = true, 0, 0
	}
	e.doubts = 0
	e.settled.Store(true)
}

// doubt has the circuit measured afresh.
func (e *Estimate) doubt() {
	e.known, e.found, e.watched, e.level, e.mixed = false, findings{}, 0, 0, false
	e.settled.Store(false)
}

// firstStretch is how many partitions must show no sign of an excess for it to be forgotten.
const firstStretch = 100

// reconsider measures a circuit afresh if its excess has not come again. It was then most likely
// something else in the process, which must not slow the circuit for ever.
func (e *Estimate) reconsider() {
	if e.recent < max(e.measured(), e.bound)/4 {
		e.alone, e.firm, e.guess, e.bound = 0, 0, 0, 0
		// An excess that only a trial shows would otherwise cost one at every stretch.
		if e.stretch *= 2; e.found.peak == 0 {
			e.stretch = firstStretch
		}
		e.doubt()
	}
	e.recent, e.sampled = 0, 0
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
		e.m.Engine.SetPad(e.circuit, e.measured(), extra)
		e.extra = extra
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
