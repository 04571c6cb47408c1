// Package monitor compares the ledger with the real process and host, and corrects the ledger.
//
// Resident memory that the ledger does not expect is blamed on the running partitions, whose
// circuits are charged more from then on (estimate.go). If it is still there when nothing runs, it
// is the program's own: it lowers the ceiling instead. So does a host with too little room.
// Neither stops work for ever, since a lone partition needs only that the host has room for it.
package monitor

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/goheap"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sched"
	"github.com/headroom-go/headroom/internal/size"
)

const (
	// Fastest is the time between samples while an unmeasured partition is young. Later ones are further
	// apart: merely waking up costs a virtual machine some 150 µs.
	Fastest      = 2 * time.Millisecond
	busyInterval = 250 * time.Millisecond
	hostInterval = 100 * time.Millisecond
	idleInterval = 500 * time.Millisecond
)

// noise is how much unexpected memory is ignored beside n expected bytes. The Go runtime alone
// wanders by a few MiB, which must not cost a budget that fits exactly its last partition.
func noise(n int64) int64 { return max(n/40, 3*size.MiB) }

// Probes read the real world.
type Probes struct {
	Resident func() (int64, error)
	Host     func() (host.Memory, error)
	Heap     func() goheap.Sizes
}

// Config is what a monitor works with.
type Config struct {
	Probes
	Scheduler *sched.Scheduler
	Margin    int64 // to leave free on the host
	// Learned is called, under the monitor's lock, when what is known of a circuit changes.
	Learned func(id string, use Use)
}

// A Monitor corrects one scheduler. It has no goroutine: its owner calls Tick.
type Monitor struct {
	Config

	mu        sync.Mutex
	estimates map[*ledger.Class]*Estimate
	base      int64 // resident memory of the idle process
	baseGo    goheap.Sizes
	stray     int64 // resident beyond that when nothing last ran
	sampledAt time.Duration
	unowned   int64 // resident now, or about to be, and charged to no one

	learnedAt  time.Duration // the last sample that could be explained
	levelUntil time.Duration // the last that found use level with the estimates
	longest    time.Duration // the longest that a partition has taken
	trial      *trial        // or nil
	trying     atomic.Bool   // trial is not nil

	reach   int64 // resident plus the host's room, which this process's own growth does not change
	reachAt time.Duration
	err     error // the first failure of a probe
}

// New returns a monitor that takes the process as it is now for the idle process.
func New(cfg Config) (*Monitor, error) {
	base, err := cfg.Resident()
	if err != nil {
		return nil, err
	}
	return &Monitor{
		Config: cfg, estimates: map[*ledger.Class]*Estimate{},
		base: base, baseGo: cfg.Heap(), reach: math.MaxInt64, reachAt: -hostInterval, levelUntil: -1,
	}, nil
}

// Unexplained is the resident memory that is charged to no one.
func (m *Monitor) Unexplained() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.unowned
}

// Tick takes a sample, acts on it, and returns how soon the next is due and whether all is quiet.
func (m *Monitor) Tick() (next time.Duration, idle bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readHost()
	s, ok := m.sample()
	if m.overdue(s.at) {
		m.failTrial()
	}
	if m.trial != nil {
		return m.trial.pace(&s), false
	}
	if !ok {
		return idleInterval, true
	}
	if s.Partitions == 0 && s.Waiting == 0 && !s.InFlux {
		if s.Dirty > 0 {
			m.Scheduler.Collect() // until it is gone, garbage cannot be told from growth
			return busyInterval, false
		}
		return idleInterval, true
	}
	next = busyInterval
	for _, h := range s.Holders {
		if h.Class != nil && !h.Pending && m.estimates[h.Class].Cautious() {
			next = min(next, max((s.at-h.Admitted)/8, Fastest))
			if s.garbage > noise(h.Bytes) {
				m.Scheduler.Collect() // it would hide what the partition uses
			}
		}
	}
	return next, false
}

func (m *Monitor) readHost() {
	now := m.Scheduler.Now()
	if now-m.reachAt < hostInterval {
		return
	}
	m.reachAt = now
	// The process may grow or shrink while the host is read, so take the smaller of before and after.
	before, err := m.Resident()
	if !m.probed(err) {
		return
	}
	mem, err := m.Host()
	if !m.probed(err) {
		return
	}
	if after, err := m.Resident(); m.probed(err) {
		m.reach = min(before, after) + mem.Room
		if mem.Room == 0 {
			m.reach = min(m.reach, mem.Limit) // room stops at zero, though usage may be past the limit
		}
	}
}

func (m *Monitor) probed(err error) bool {
	if m.err == nil {
		m.err = err
	}
	return err == nil
}

// Err is the first error that a probe gave. The last good reading stands until the next.
func (m *Monitor) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}

// A sample is the ledger and the process at one moment.
type sample struct {
	ledger.Snapshot
	at      time.Duration
	grown   int64 // resident beyond the idle process
	garbage int64 // the most of that which may be credited but uncollected
	stacks  int64 // and the most that may be goroutines, as of jobs that are waiting: no partition's doing
	free    int64 // heap that is resident and holds nothing
}

func (m *Monitor) sample() (sample, bool) {
	s := sample{Snapshot: m.Scheduler.Snapshot(), at: m.Scheduler.Now()}
	m.sampledAt = s.at
	resident, err := m.Resident()
	if !m.probed(err) {
		return s, false
	}
	goNow := m.Heap()
	after := m.Scheduler.Stats()
	m.base, m.baseGo.Heap = min(m.base, resident), min(m.baseGo.Heap, goNow.Heap)
	s.grown, s.garbage = resident-m.base, min(s.Dirty, goNow.Heap-m.baseGo.Heap)
	s.stacks, s.free = max(goNow.Stacks-m.baseGo.Stacks, 0), goNow.Free
	// A reading that straddles a grant or a release would blame the wrong partitions.
	if after.Credits == s.Credits && after.Used == s.Used && after.Dirty == s.Dirty {
		m.learn(&s)
	}
	m.squeeze(&s, resident)
	return s, true
}

// squeeze sets the ledger's ceilings.
func (m *Monitor) squeeze(s *sample, resident int64) {
	ceiling := int64(math.MaxInt64)
	if over := m.unowned - noise(s.Total); over > 0 {
		ceiling = s.Total - over
	}
	lone := int64(math.MaxInt64)
	if m.reach != math.MaxInt64 {
		// Charged bytes that are resident are already counted in what the host has given.
		lone = m.reach - resident + min(s.grown, s.Used+s.garbage)
		ceiling = min(ceiling, lone-m.Margin)
	}
	m.Scheduler.Squeeze(ceiling, lone)
}
