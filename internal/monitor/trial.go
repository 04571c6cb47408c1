package monitor

import (
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
)

const (
	// trialSamples is how many samples a circuit's trials take at least, of one life or of several brief ones.
	trialSamples = 32
	// Once an estimate seems wrong, more partitions are tried for this long: the samples
	// may have caught only the foot of a brief peak.
	thoroughTrial = time.Second
	// mostTrials bounds both the partitions of a circuit that run alone, and the times that work is stopped for them.
	mostTrials = 8
)

// A trial measures a circuit by running one partition alone. It lets the running ones end, starts
// one, and takes the most that the process then holds above what it holds at rest, before or after.
type trial struct {
	e        *Estimate
	started  bool          // a partition has been let through
	since    time.Duration // when that was
	ended    int64         // e.ended at that time
	deadline time.Duration

	rest, free int64 // the excess before it started, less the free heap; and that heap
	peak       int64 // the most excess above rest
}

// findings is what a circuit's trials have shown. They add up, since other jobs may come between.
type findings struct {
	calls, runs, samples int
	ran                  time.Duration
	peak                 int64
}

func (f *findings) hopeless() bool { return f.calls >= mostTrials }

func (f *findings) giveUp() { f.calls = mostTrials }

// ordinaryNext is the circuit whose partition is next, unless that is high or critical work.
func ordinaryNext(s *engine.Stats) *engine.Circuit {
	if s.NextPriority >= ledger.High {
		return nil
	}
	return s.Next
}

// inDoubt returns the circuit whose partition is next, if only a trial can settle it.
func (m *Monitor) inDoubt(s *engine.Stats) *Estimate {
	if e := m.estimates[ordinaryNext(s)]; e != nil && e.doubts > 0 && !e.found.hopeless() {
		return e
	}
	return nil
}

// callTrial begins a trial, if a circuit in doubt is being kept waiting for memory.
func (m *Monitor) callTrial(s engine.Stats) {
	short := s.Blocked == ledger.Memory || s.Blocked == engine.Spared || s.Blocked == ledger.Ceiling
	if m.trial != nil || !short || s.Loading {
		return
	}
	if e := m.inDoubt(&s); e != nil {
		m.trial = &trial{e: e}
		m.trying.Store(true)
		m.ration(0)
	} else if e := m.estimates[s.Next]; e != nil && e.doubts > 0 && s.NextPriority >= ledger.High {
		e.found.giveUp() // urgent work waits for no trial
	}
}

// ration lets n partitions start, and waits only a few lives for the next step. Those that run
// may be far longer, or be waiting for those held back, as when a GPU takes them in batches.
func (m *Monitor) ration(n int) {
	t := m.trial
	t.started, t.since = n > 0, m.Engine.Now()
	t.deadline = t.since + 4*t.e.life + busyInterval
	m.Engine.HoldTrial(n, t.deadline)
}

// Trying reports whether a trial is under way. It goes on sooner if Tick follows each release.
func (m *Monitor) Trying() bool { return m != nil && m.trying.Load() }

// conduct moves the trial on by one sample.
func (m *Monitor) conduct(s *sample, now tally) {
	t, e := m.trial, m.trial.e
	switch {
	case t.started && e.running > 0:
		if now.pending || e.running > 1 || e != m.main(now.weight) {
			m.failTrial() // urgent work has joined it
			return
		}
		t.peak = max(t.peak, now.excess-min(s.free, t.free)-t.rest) // it may use the free heap again
		e.found.samples++
	case s.Partitions > 0 || s.InFlux: // others have yet to end, or it waits for a load
	case s.Unreclaimed > 0:
		m.reclaim()
	case t.started && e.ended.Load() == t.ended:
		if ordinaryNext(&s.Stats) == nil || s.Blocked == engine.Trial {
			m.endTrial() // the partition failed, or its job has gone
		}
	default:
		rest := now.excess - s.free
		if t.started {
			e.tried(t.peak-max(rest-t.rest, 0), s.at-t.since)
		}
		if e = m.inDoubt(&s.Stats); e == nil {
			m.endTrial()
			return
		}
		*t = trial{e: e, ended: e.ended.Load(), rest: rest, free: s.free}
		m.ration(1)
	}
}

// tried notes the excess of a partition that ran alone, and settles the circuit if that is enough.
func (e *Estimate) tried(excess int64, life time.Duration) {
	f := &e.found
	// The process was read at rest, so far less than the usual noise is left.
	if excess > max(e.circuit.WorkingSet/40, 512*size.KiB) {
		f.peak = max(f.peak, excess)
	}
	f.runs, f.ran = f.runs+1, f.ran+life
	e.doubts = 1 // caution does not run out while trials get on
	e.alone, e.firm = max(e.alone, f.peak), max(e.firm, f.peak)
	if f.runs >= mostTrials || f.samples >= trialSamples && (e.measured() == 0 || f.ran >= thoroughTrial) {
		e.settle(true)
	}
	e.apply()
}

// pace is the time until the trial's next sample.
func (t *trial) pace(s *sample) time.Duration {
	switch {
	case s.Partitions == 0 && (!t.started || s.Blocked == engine.Trial):
		return Fastest
	case t.started:
		return min(max(max(s.at-t.since, t.e.life/2)/trialSamples, Fastest), busyInterval)
	default:
		return busyInterval
	}
}

func (m *Monitor) failTrial() {
	m.trial.e.found.giveUp()
	m.endTrial()
}

func (m *Monitor) endTrial() {
	m.trial.e.found.calls++
	m.trial = nil
	m.trying.Store(false)
	m.Engine.HoldTrial(0, 0)
}
