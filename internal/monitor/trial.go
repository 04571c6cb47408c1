package monitor

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
)

const (
	// trialSamples is how many samples a trial takes of a life, or of several lives if they are brief.
	trialSamples  = 32
	mostTrialRuns = 8
)

// A trial measures a circuit by running one partition alone. It lets the running ones end,
// reads the process at rest, starts one, and takes the most that the process then grows.
type trial struct {
	e       *Estimate
	started bool          // a partition has been let through, and is not known to have ended
	since   time.Duration // when the trial began to wait for what it now waits for
	ended   int64         // e.ended when the partition was let through

	rest, free    int64 // the excess with nothing running, and the free heap then
	last, peak    int64 // the partition's excess at the last sample, and at most
	rising        bool  // the last was more than the one before
	runs, samples int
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

// conduct moves the trial on by one sample.
func (m *Monitor) conduct(s *sample, now tally) {
	t, e := m.trial, m.trial.e
	switch {
	case t.started && s.Partitions > 0:
		if e.running == 0 {
			return // it is waiting for a load
		}
		if now.pending || e != m.main(now.weight) {
			m.failTrial() // urgent work has joined it
			return
		}
		t.measure(s, now)
	case t.started && e.ended.Load() > t.ended:
		t.started, t.since = false, s.at
		if t.runs++; t.samples >= trialSamples || t.runs >= mostTrialRuns {
			m.passTrial()
			return
		}
		m.conduct(s, now)
	case s.Partitions > 0:
	case s.NextUp != &e.circuit.Class:
		m.endTrial() // its jobs have gone, or others come first
	case t.started:
		if s.Blocked == ledger.Rationed {
			m.endTrial() // the partition failed
		}
	case s.Dirty > 0:
		m.Scheduler.Collect()
	case !s.InFlux:
		t.started, t.since, t.ended = true, s.at, e.ended.Load()
		t.rest, t.free = now.excess, s.free
		m.Scheduler.Ration(1)
	}
}

func (t *trial) measure(s *sample, now tally) {
	reused := max(t.free-s.free, 0)
	excess := (now.excess - t.rest + reused) / t.e.running
	t.rising = excess > t.last+now.weight/(8*trialSamples)
	t.last, t.peak = excess, max(t.peak, excess)
	t.samples++
}

// Trying reports whether a trial is under way. It goes on sooner if Tick follows each release.
func (m *Monitor) Trying() bool { return m != nil && m.trying.Load() }

// pace is the time until the trial's next sample.
func (t *trial) pace(s *sample) time.Duration {
	next := max((s.at-t.since)/trialSamples, Fastest)
	switch {
	case !t.started && s.Partitions > 0:
		return busyInterval
	case !t.started:
		return Fastest
	case t.rising:
		next /= 4 // the peak may be freed the moment that it is reached
	}
	return min(next, busyInterval)
}

// overdue reports whether the trial has waited longer than partitions take.
// They may be waiting for those that it holds back, as when a GPU takes them in batches.
func (m *Monitor) overdue(now time.Duration) bool {
	return m.trial != nil && now-m.trial.since > 2*m.longest+busyInterval
}

func (m *Monitor) passTrial() {
	e, peak := m.trial.e, m.trial.peak
	// The process was read at rest just before, so far less than the usual noise is left.
	if peak > max(e.circuit.WorkingSet/40, 512*size.KiB) {
		e.alone = max(e.alone, peak)
	}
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
