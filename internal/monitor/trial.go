package monitor

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
)

const (
	// trialSamples is how many samples a trial takes at least, of one life or of several brief ones.
	trialSamples = 32
	// Once an estimate is seen to be wrong, more partitions are tried for this long: the samples
	// may have caught only the foot of a brief peak.
	thoroughTrial = time.Second
	mostTrialRuns = 8
)

// A trial measures a circuit by running one partition alone. It lets the running ones end,
// reads the process at rest, starts one, and takes the most that the process then grows.
type trial struct {
	e       *Estimate
	started bool          // a partition has been let through, and is not known to have ended
	since   time.Duration // when that was, or when the trial began to wait for rest
	ended   int64         // e.ended at that time

	rest, free int64 // the excess at rest, and the free heap then
	peak       int64 // the most excess beyond that

	runs, samples int
	ran           time.Duration
}

// callTrial begins a trial, if a circuit in doubt is being kept waiting for memory.
func (m *Monitor) callTrial() {
	s := m.Scheduler.Snapshot()
	e := m.estimates[s.NextUp]
	if e == nil || e.doubts == 0 || e.tried || s.Blocked == ledger.Slot || s.Loading {
		return
	}
	m.trial = &trial{e: e, since: m.Scheduler.Now()}
	m.trying.Store(true)
	m.Scheduler.Ration(0)
}

// Trying reports whether a trial is under way. It goes on sooner if Tick follows each release.
func (m *Monitor) Trying() bool { return m != nil && m.trying.Load() }

// conduct moves the trial on by one sample.
func (m *Monitor) conduct(s *sample, now tally) {
	t, e := m.trial, m.trial.e
	if s.Partitions > 0 {
		switch {
		case !t.started || e.running == 0: // others have yet to end, or it waits for a load
		case now.pending || e.running > 1 || e != m.main(now.weight):
			m.failTrial() // urgent work has joined it
		default:
			t.measure(s, now.excess)
		}
		return
	}
	if t.started && e.ended.Load() > t.ended {
		t.measure(s, now.excess+s.garbage-e.circuit.WorkingSet) // what it had on the heap is still there
		t.runs, t.ran = t.runs+1, t.ran+s.at-t.since
		if t.started, t.since = false, s.at; t.enough() {
			m.passTrial()
			return
		}
	}
	switch {
	case s.NextUp != &e.circuit.Class || t.started && s.Blocked == ledger.Rationed:
		m.endTrial() // its jobs have gone, others come first, or the partition failed
	case t.started:
	case s.Dirty > 0:
		m.Scheduler.Collect()
	case !s.InFlux:
		t.started, t.since, t.ended = true, s.at, e.ended.Load()
		t.rest, t.free = now.excess, s.free
		m.Scheduler.Ration(1)
	}
}

func (t *trial) measure(s *sample, excess int64) {
	reused := max(t.free-s.free, 0)
	// The process was read at rest just before, so far less than the usual noise is left.
	if excess += reused - t.rest; excess > max(t.e.circuit.WorkingSet/40, 512*size.KiB) {
		t.peak = max(t.peak, excess)
	}
	t.samples++
}

func (t *trial) enough() bool {
	wrong := t.peak > 0 || t.e.alone > 0
	return t.runs >= mostTrialRuns || t.samples >= trialSamples && (!wrong || t.ran >= thoroughTrial)
}

// pace is the time until the trial's next sample.
func (t *trial) pace(s *sample) time.Duration {
	switch {
	case t.started:
		return min(max(max(s.at-t.since, t.e.life/2)/trialSamples, Fastest), busyInterval)
	case s.Partitions > 0:
		return busyInterval
	default:
		return Fastest
	}
}

// overdue reports whether the trial has waited longer than partitions take.
// They may be waiting for those that it holds back, as when a GPU takes them in batches.
func (m *Monitor) overdue(now time.Duration) bool {
	return m.trial != nil && now-m.trial.since > 2*m.longest+busyInterval
}

func (m *Monitor) passTrial() {
	e := m.trial.e
	e.alone = max(e.alone, m.trial.peak)
	e.settle(true)
	e.apply()
	m.endTrial()
}

func (m *Monitor) failTrial() {
	m.trial.e.tried = true
	m.endTrial()
}

func (m *Monitor) endTrial() {
	m.trial = nil
	m.trying.Store(false)
	m.Scheduler.Ration(ledger.Unrationed)
}
