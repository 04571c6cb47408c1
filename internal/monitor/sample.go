package monitor

import (
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
)

// A sample is the ledger and the process at one moment.
type sample struct {
	engine.Stats
	uses    []engine.Use
	at      time.Duration
	grown   int64 // resident beyond the idle process
	garbage int64 // the most of that which may be credited but uncollected
	stacks  int64 // and the most that may be goroutines, as of jobs that are waiting: no partition's doing
	free    int64 // heap that is resident and holds nothing
	unseen  int64 // how much more was resident at some earlier time, if that is known
}

// sample reads the process and acts on it. If ending, a partition is about to give memory back.
func (m *Monitor) sample(ending bool) (sample, bool) {
	var s sample
	s.Stats, s.uses = m.Engine.Running()
	s.at = m.Engine.Now()
	resident, err := m.Resident()
	if m.trial != nil && (err != nil || s.at >= m.trial.deadline) {
		m.failTrial()
	}
	if !m.probed(err) {
		return s, false
	}
	goNow := m.Heap()
	s.unseen = m.unseen(&s, resident, ending)
	after := m.Engine.Stats()
	m.base, m.baseGo.Heap = min(m.base, resident), min(m.baseGo.Heap, goNow.Heap)
	s.grown, s.garbage = resident-m.base, min(s.Unreclaimed, goNow.Heap-m.baseGo.Heap)
	s.stacks, s.free = max(goNow.Stacks-m.baseGo.Stacks, 0), goNow.Free
	// A reading that straddles a grant or a release would blame the wrong partitions.
	if after.Credits == s.Credits && after.Used == s.Used && after.Unreclaimed == s.Unreclaimed {
		m.learn(&s)
	}
	m.squeeze(&s, resident)
	return s, true
}

// A mark is the kernel's high-water mark, and the ledger's count of credits when it was read.
type mark struct {
	peak    int64
	credits uint64
	valid   bool
}

// unseen finds a peak that came and went between the samples of an unmeasured circuit. The kernel
// tells of it only if it was the highest yet, and it is the partitions' only if nothing else was freed.
// Since the kernel remembers, it need only be asked when a partition gives memory back.
func (m *Monitor) unseen(s *sample, resident int64, ending bool) int64 {
	if s.InFlux || s.Unreclaimed > 0 || !slices.ContainsFunc(s.uses, m.unmeasured) {
		m.marked = mark{}
		return 0
	}
	last := m.marked
	follows := last.valid && last.credits == s.Credits
	if follows && !ending {
		return 0
	}
	now := m.Mark()
	m.marked = mark{now.Peak, s.Credits, true}
	if !follows || now.Peak == last.peak {
		return 0
	}
	// What was freed since resident was read would be counted twice.
	after, err := m.Resident()
	if !m.probed(err) {
		return 0
	}
	return max(now.Peak-now.Now-max(resident-after, 0), 0)
}

func (m *Monitor) unmeasured(use engine.Use) bool {
	return use.Partitions > use.Untaken && m.estimates[use.Circuit].Cautious()
}
