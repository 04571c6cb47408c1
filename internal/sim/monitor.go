package sim

import (
	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
)

// followUps is how many more samples follow a change while a circuit is not settled. A daemon samples
// all the time, but between two changes every sample is the same, and a few say as much as thousands.
const followUps = 4

// A monitor plays the process's memory, and the daemon's watch on it.
type monitor struct {
	adapter *adapt.Adapter // nil unless adaptive
	used    int64          // what the started partitions really take
	ceiling int64
	changed bool // since the last sample
	due     bool // a follow-up is
	left    int  // follow-ups
	follow  func()
	sample  adapt.Sample
}

func (m *machine) startMonitor() {
	if w := &m.monitor; m.s.Adaptive {
		w.adapter, w.ceiling, w.follow = adapt.New(0, 0), adapt.NoLimit, func() { w.due = true }
	}
}

// watch has c measured from now on, starting from what is known.
func (m *machine) watch(c *circuit, known adapt.Memory) {
	if m.monitor.adapter == nil {
		return
	}
	c.estimate = m.monitor.adapter.Watch(c.served, known)
	m.engine.Correct(c.served, c.estimate.Correction())
	if n := c.estimate.WorkingSet(); c.Auto && n > 0 {
		m.engine.SetWorkingSet(c.served, n)
	}
}

// use changes what partitions really take.
func (w *monitor) use(n int64) { w.used, w.changed = w.used+n, true }

// resident takes loads as resident from their start.
func (w *monitor) resident(s *engine.Stats) int64 { return s.Used - s.PartitionBytes + w.used }

// look takes a sample if one is due, and reports whether it did. It is called once an instant's events have run.
func (m *machine) look() bool {
	w := &m.monitor
	if w.adapter == nil || !w.changed && !w.due {
		return false
	}
	if w.changed {
		w.left = followUps
	}
	w.changed, w.due = false, false
	s := &w.sample
	s.Stats, s.Uses = m.engine.Observe()
	s.At, s.Resident, s.Reach = m.clock.Now(), w.resident(&s.Stats)-s.Watched.Resident, adapt.NoLimit
	out := w.adapter.Step(s)
	if len(out.Changed) > 0 || out.Ceiling != w.ceiling {
		w.ceiling = out.Ceiling
		out.Apply(m.engine)
	}
	for _, u := range s.Uses {
		if w.left > 0 && u.Partitions > 0 && !u.Circuit.Driver().(*circuit).estimate.Settled() {
			w.left--
			m.clock.At(s.At+out.Next, w.follow)
			break
		}
	}
	return true
}
