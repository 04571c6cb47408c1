package sim

import (
	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
)

// followUps is how many more samples follow a change while something is being measured. A daemon samples
// all the time, but between two changes every sample is the same, and a few say as much as thousands.
const followUps = 4

// A monitor plays the process's memory, and takes the samples that a daemon would.
type monitor struct {
	adapter *adapt.Adapter // nil unless adaptive
	used    int64          // what the started partitions, and any spike, really take
	keys    int64          // what the SRSes really take
	changed bool           // since the last sample
	due     bool           // a follow-up is
	left    int            // follow-ups
	follow  func()
	last    adapt.Sample
}

func (m *machine) startMonitor() {
	if w := &m.monitor; m.s.Adaptive {
		w.adapter = adapt.New(0, 0)
		w.follow = func() { w.due = true }
	}
}

// watch has c measured from now on, starting from what the daemon remembers.
func (m *machine) watch(c *circuit) {
	a := m.monitor.adapter
	if a == nil {
		return
	}
	c.estimate = a.Watch(c.served, c.Known, c.KnownKey)
	if c.Auto && !c.Keyless {
		c.estimate = a.SetKeyFile(c.estimate, c.KeyFileBytes, c.statedKey())
	}
	c.estimate.Apply(m.engine)
	a.ApplyGuess(m.engine)
}

// use changes what partitions really take.
func (w *monitor) use(n int64) {
	w.used += n
	w.changed = true
}

// resident takes a PCE as resident from the start of its load.
func (w *monitor) resident(s *engine.Stats) int64 {
	return s.Used - s.PartitionBytes - s.FileBytes[engine.SRS] + w.keys + w.used
}

// look takes a sample if one is due, and reports whether it did. It is called once an instant's events have run.
func (m *machine) look() bool {
	w := &m.monitor
	if w.adapter == nil || !w.changed && !w.due {
		return false
	}
	if w.changed {
		w.left = followUps
	}
	w.changed = false
	w.due = false
	if out := m.sample(); out.Close && w.left > 0 {
		w.left--
		m.clock.At(m.clock.Now()+out.Next, w.follow)
	}
	return true
}

func (m *machine) sample() adapt.Corrections {
	w := &m.monitor
	s := &w.last
	m.engine.Observe(&s.Observation)
	s.At = m.clock.Now()
	s.Resident = w.resident(&s.Stats) - s.Watched.Resident
	s.Reach = adapt.NoLimit
	out := w.adapter.Step(s)
	w.adapter.Apply(&out, m.engine)
	return out
}

// seeRun takes a sample for a partition that is measured, before it gives memory back.
func (m *machine) seeRun(p *partition) {
	if m.monitor.adapter != nil && (p.Measured || p.work.Peak > 0) {
		m.sample()
	}
}
