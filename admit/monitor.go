package admit

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sys/goheap"
	"github.com/headroom-go/headroom/internal/sys/proctree"
)

// probes read the real world. Tests stand in for them.
type probes struct {
	resident func() (int64, error) // with the process's children, but for those of Exec
	host     func() (host.Memory, error)
	heap     func() int64 // what the Go runtime holds
}

func realProbes() probes {
	p := probes{heap: goheap.Size, host: host.Read, resident: func() (int64, error) {
		n, err := host.Resident()
		return n + proctree.Children(), err
	}}
	if meter, err := host.Open(""); err == nil {
		p.host = meter.Read
	}
	return p
}

// hostInterval is the least time between readings of the host, which cost several files each.
const hostInterval = 250 * time.Millisecond

// A monitor takes the samples that package adapt learns from. A nil *monitor does nothing.
type monitor struct {
	probes
	c     *Controller
	hosts boundedCall  // reads the host, which may hang on an imitated /proc
	reach atomic.Int64 // as in a sample
	// filesChanged says that a load or an eviction has ended since the process was last seen at rest.
	filesChanged atomic.Bool
	sampledAt    atomic.Int64
	warned       atomic.Bool // that a probe failed

	mu             sync.Mutex
	adapter        *adapt.Adapter
	circuits       map[*engine.Circuit]*served
	last           adapt.Sample
	leastHeap      int64
	cleanHeap      int64 // the heap when it last held no garbage, or less; 0 until a circuit is Auto
	hostAt         time.Duration
	unexplained    int64
	native         int64              // the part of that which is not the Go runtime's
	unadvised      map[string]*served // those whose estimate may have changed since advise ran
	advisedReclaim bool
}

func newMonitor(c *Controller, p probes, margin int64) (*monitor, error) {
	idle, err := p.resident()
	if err != nil {
		return nil, err
	}
	m := &monitor{
		probes: p, c: c, adapter: adapt.New(idle, margin), leastHeap: p.heap(),
		circuits: map[*engine.Circuit]*served{}, unadvised: map[string]*served{},
	}
	m.reach.Store(adapt.NoLimit)
	m.hosts.ask = m.readHost
	return m, nil
}

func (m *monitor) readHost() error {
	// The process may grow or shrink while the host is read, so take the smaller of before and after.
	trees, steady := m.c.children.resident()
	before, beforeErr := m.resident()
	mem, hostErr := m.host()
	after, afterErr := m.resident()
	if err := cmp.Or(beforeErr, hostErr, afterErr); m.failed(err) {
		return err
	}
	if !steady { // A second reading is an eighth of what it costs to watch steady commands.
		later, _ := m.c.children.resident()
		trees = min(trees, later)
	}
	reach := min(before, after) + trees + mem.Room
	if mem.Room == 0 {
		reach = min(reach, mem.Limit) // room stops at zero, though usage may be past the limit
	}
	m.reach.Store(reach)
	return nil
}

func (m *monitor) failed(err error) bool {
	if err != nil && !m.warned.Swap(true) {
		m.c.log.Warn("cannot read memory use; the last reading stands until it can be read again", "error", err)
	}
	return err != nil
}

// tick takes a sample, and returns how soon the next is due.
func (m *monitor) tick() time.Duration {
	if m == nil {
		return reviewInterval
	}
	if now := m.c.engine.Now(); now >= m.hostAt { // ticks never overlap
		m.hostAt = now + hostInterval
		_ = m.hosts.call(m.c.engine.Context())
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sample()
}

func (m *monitor) sample() time.Duration {
	e := m.c.engine
	before := e.Stats()
	resident, err := m.resident()
	if m.failed(err) {
		return adapt.Idle
	}
	heap := m.heap()
	m.leastHeap = min(m.leastHeap, heap)
	m.cleanHeap = min(m.cleanHeap, heap)

	s := &m.last
	s.At = e.Now()
	s.Resident = resident
	s.Reach = m.reach.Load()
	e.Observe(&s.Observation)
	// A reading that straddles a grant or a release would blame the wrong partitions.
	s.Blurred = s.Credits != before.Credits || s.Used != before.Used || s.Unreclaimed != before.Unreclaimed
	s.Garbage = max(s.Unreclaimed, before.Unreclaimed)
	if m.c.reclaim == nil {
		s.Garbage = min(s.Garbage, heap-m.leastHeap)
	}
	s.Dirty = max(s.Garbage, heap-m.cleanHeap)
	m.sampledAt.Store(int64(s.At))

	out := m.adapter.Step(s)
	m.adapter.Apply(&out, e)
	m.follow(&out)
	m.unexplained = out.Unexplained
	if s.Started == 0 {
		m.native = out.Unexplained - (heap - m.leastHeap)
	}
	// The daemon's own reclaim is only for when memory is wanted.
	if out.Reclaim && m.c.reclaim == nil {
		tx := e.Lock()
		tx.Reclaim()
		tx.Unlock()
	}
	return out.Next
}

func (m *monitor) sampleNow() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sample()
}

// sampleIsOld keeps brief partitions from costing a sample each.
func (m *monitor) sampleIsOld() bool {
	return m.c.engine.Now()-time.Duration(m.sampledAt.Load()) >= adapt.Fastest
}

// collect returns all garbage to the system, and takes a sample without it.
func (m *monitor) collect() {
	m.c.reclaimAll()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.c.engine.Stats().Started == 0 {
		m.cleanHeap = m.heap()
	}
	m.sample()
}

// collectAtRest is for just before a measurement, which garbage would blur. Beside running work, that is only a bound anyway.
func (m *monitor) collectAtRest() {
	if m.c.engine.Stats().Started == 0 {
		m.collect()
	}
}

// beforeStart takes a sample of the process at rest, if a partition of j is about to end the rest and needs one.
func (m *monitor) beforeStart(cc *served, j *engine.Job) {
	e := cc.c.engine
	switch {
	case m == nil:
	case cc.WorkingSet == Auto && j.Priority < ledger.Critical && e.TrialIsNext(j):
		m.collectAtRest()
	case m.filesChanged.Load(), cc.unsettled.Load() && m.sampleIsOld():
		s := e.Stats()
		if s.Started == 0 && s.Partitions > 0 {
			m.filesChanged.Store(false)
			m.sampleNow()
		}
	}
}

// seeRun takes a sample for a locked grant that is about to give memory back, or has just ended.
// Its peak may be now, and its size must be known before its memory is granted again.
func (m *monitor) seeRun(g *Grant) {
	switch {
	case m == nil:
	case g.commands != nil, g.partition.Measured && (g.h.cc.unsettled.Load() || m.sampleIsOld()):
		m.sampleNow()
	}
}

// afterLoad takes a sample. The last may have seen the load's own peak as unexplained, and the job would evict for that.
func (m *monitor) afterLoad() {
	if m.unexplainedBytes() > 0 {
		m.sampleNow()
	}
}

func (m *monitor) unexplainedBytes() int64 {
	if m == nil {
		return 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.unexplained
}
