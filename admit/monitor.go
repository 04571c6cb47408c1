package admit

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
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
	hosts inquiry      // reads the host, which may hang on an imitated /proc
	reach atomic.Int64 // as in a sample
	// filesChanged says that a load or an eviction has ended since the process was last seen at rest.
	filesChanged atomic.Bool
	warned       atomic.Bool // that a probe failed

	mu              sync.Mutex
	adapter         *adapt.Adapter
	circuits        map[*engine.Circuit]*served
	leastHeap       int64
	sampled, hostAt time.Duration
	unexplained     int64
	native          int64              // the part of that which is not the Go runtime's
	unadvised       map[string]*served // those whose measured use has changed since advise ran
	advisedReclaim  bool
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
	trees := m.c.children.resident()
	before, beforeErr := m.resident()
	mem, hostErr := m.host()
	after, afterErr := m.resident()
	if err := cmp.Or(beforeErr, hostErr, afterErr); m.failed(err) {
		return err
	}
	reach := min(before, after) + min(trees, m.c.children.resident()) + mem.Room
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

// watch starts measuring a circuit, from what the state file remembers of it.
func (m *monitor) watch(cc *served) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	remembered := m.c.keeper.Circuit(cc.ID).Memory
	if remembered.KeyBytes > 0 && cc.Keyless { // its partitions may now load the key themselves
		remembered = adapt.Memory{}
	}
	m.watchFrom(cc, remembered)
}

// keyChanged has an Auto circuit measured again if its key is not the one that it was measured with.
func (m *monitor) keyChanged(cc *served) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.circuits[cc.Circuit] != nil && cc.estimate.WorkingSet() > 0 && cc.estimate.KeyBytes != cc.files[engine.SRS].diskBytes.Load() {
		m.watchFrom(cc, adapt.Memory{})
	}
}

func (m *monitor) watchFrom(cc *served, remembered adapt.Memory) {
	cc.estimate, m.circuits[cc.Circuit] = m.adapter.Watch(cc.Circuit, remembered), cc
	if n := cc.estimate.WorkingSet(); cc.WorkingSet == Auto && n != cc.workingSet() {
		cc.setWorkingSet(n)
	}
	cc.noteUse(cc.estimate.Memory())
	m.c.engine.Correct(cc.Circuit, cc.estimate.Correction())
	cc.unsettled.Store(!cc.estimate.Settled())
	m.unadvised[cc.ID] = cc
}

func (m *monitor) forget(cc *served) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.adapter.Forget(cc.Circuit)
	delete(m.circuits, cc.Circuit)
	delete(m.unadvised, cc.ID)
}

// tick takes a sample, and returns how soon the next is due.
func (m *monitor) tick() time.Duration {
	if m == nil {
		return reviewInterval
	}
	if now := m.c.engine.Now(); now >= m.hostAt { // ticks never overlap
		m.hostAt = now + hostInterval
		_ = inquire(m.c.engine.Context(), &m.hosts, nil)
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
	// A reading that straddles a grant or a release would blame the wrong partitions.
	s := adapt.Sample{At: e.Now(), Resident: resident, Reach: m.reach.Load()}
	if s.Stats, s.Uses = e.Observe(); s.Credits != before.Credits || s.Used != before.Used || s.Unreclaimed != before.Unreclaimed {
		s.Blurred = true
	}
	m.sampled, m.leastHeap, s.Garbage = s.At, min(m.leastHeap, heap), max(s.Unreclaimed, before.Unreclaimed)
	if m.c.reclaim == nil {
		s.Garbage = min(s.Garbage, heap-m.leastHeap)
	}

	out := m.adapter.Step(&s)
	out.Apply(e)
	for _, estimate := range out.Changed {
		if cc := m.circuits[estimate.Circuit]; cc != nil {
			m.learned(cc)
		}
	}
	if m.unexplained = out.Unexplained; s.Started == 0 {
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

func (m *monitor) learned(cc *served) {
	cc.unsettled.Store(!cc.estimate.Settled())
	m.unadvised[cc.ID] = cc
	m.c.keeper.RememberUse(cc.ID, cc.estimate.Memory())
	if cc.noteUse(cc.estimate.Memory()) {
		cc.recordNow()
	}
}

// beforeStart takes a sample of the process at rest, if a partition of cc is about to end the rest and needs one.
func (m *monitor) beforeStart(cc *served) {
	if m == nil || !cc.unsettled.Load() && !m.filesChanged.Load() {
		return
	}
	if s := m.c.engine.Stats(); s.Started > 0 || s.Partitions == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.filesChanged.Swap(false) || cc.estimate.WorkingSet() == 0 || m.c.engine.Now()-m.sampled >= adapt.Fastest {
		m.sample()
	}
}

// afterLoad takes a sample. The last may have seen the load's own peak as unexplained, and the job would evict for that.
func (m *monitor) afterLoad() {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unexplained > 0 {
		m.sample()
	}
}

// beforeCredit takes a last look at a partition of unknown size that is about to give memory back.
// If it has ended well, that gives its circuit a working set.
func (m *monitor) beforeCredit(cc *served, endedWell bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sample(); endedWell && m.circuits[cc.Circuit] != nil && cc.estimate.WorkingSet() == 0 && cc.estimate.Size() > 0 {
		m.c.engine.Correct(cc.Circuit, cc.estimate.Correction())
		m.sized(cc)
		m.learned(cc)
		m.sample() // its use is no longer unexplained
	}
}

// sized makes an Auto circuit's first measurement its working set, for as long as it keeps its key.
func (m *monitor) sized(cc *served) {
	cc.estimate.KeyBytes = cc.files[engine.SRS].diskBytes.Load()
	cc.setWorkingSet(cc.estimate.WorkingSet())
	m.c.log.Info("working set measured", "circuit", cc.ID, "working_set", size.Format(cc.estimate.WorkingSet()))
}

func (m *monitor) unexplainedBytes() int64 {
	if m == nil {
		return 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.unexplained
}

// advise logs what has been measured since it last ran, and what to do about it.
func (m *monitor) advise() {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(m.unadvised)) {
		cc := m.unadvised[id]
		if use := cc.estimate.Memory(); !use.Auto && use.Measured > max(use.WorkingSet, cc.advised+cc.advised/20) {
			cc.advised = use.Measured
			advice := "put this in the config"
			if !cc.estimate.Exact() {
				advice = "put at least this in the config: it is a lower bound, from several partitions' sum"
			}
			m.c.log.Warn("partitions use more than their working set, and are charged for it; "+advice,
				"circuit", id, "estimate", size.Format(use.WorkingSet), "measured", size.Format(use.Measured), "working_set", adapt.Advice(use.Measured))
		}
	}
	clear(m.unadvised)
	if m.c.reclaim == nil && !m.advisedReclaim && m.native > max(m.c.total.Load()/10, 8*size.MiB) {
		m.advisedReclaim = true
		m.c.log.Warn("memory outside the Go heap stays resident after its work has ended; if malloc keeps it, pass admit.WithReclaim",
			"kept", size.Format(m.native))
	}
}

// childrenEnded corrects cc by the peak of a partition's commands, before its memory is granted again.
func (m *monitor) childrenEnded(cc *served, peak, jobsWorkingSet int64, endedWell bool) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.circuits[cc.Circuit] == nil {
		return // it has been removed
	}
	before := cc.estimate.Memory()
	cc.estimate.ChildrenUsed(peak, jobsWorkingSet, endedWell)
	use := cc.estimate.Memory()
	if use == before || use.WorkingSet == 0 {
		return
	}
	m.c.engine.Correct(cc.Circuit, cc.estimate.Correction())
	if before.WorkingSet == 0 {
		m.sized(cc)
	}
	if m.learned(cc); !use.Auto && use.Children > max(use.WorkingSet, cc.advised)*21/20 {
		cc.advised = use.Children
		m.c.log.Warn("child processes use more than their working set, and are charged for it; put this in the config", "circuit", cc.ID,
			"estimate", size.Format(use.WorkingSet), "measured", size.Format(use.Children), "working_set", adapt.Advice(use.Children))
	}
}
