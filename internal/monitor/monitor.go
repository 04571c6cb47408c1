// Package monitor compares the ledger with the real process and host, and corrects the ledger.
//
// Resident memory that the ledger does not expect is blamed on the running partitions, whose
// circuits are charged more from then on (blame.go). If it is still there when nothing runs, it
// is the program's own: it lowers the ceiling instead. So does a host with too little room.
// Neither stops work for ever, since a lone partition needs only that the host has room for it.
//
// A circuit is charged double until it has been measured (estimate.go), if need be with one
// partition running alone (trial.go).
package monitor

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/goheap"
	"github.com/headroom-go/headroom/internal/sys/highwater"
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
	Mark     func() highwater.Mark
}

// Config is what a monitor works with.
type Config struct {
	Probes
	Engine *engine.Engine
	Margin int64 // to leave free on the host
	// Learned is called, under the monitor's lock, when what is known of a circuit changes.
	Learned func(id string, use Use)
}

// A Monitor corrects one scheduler. It has no goroutine: its owner calls Tick, from one at a time.
type Monitor struct {
	Config
	reachAt time.Duration // when Tick last read the host

	mu        sync.Mutex
	estimates map[*engine.Circuit]*Estimate
	running   []*Estimate        // in the present sample
	ran       map[*Estimate]bool // since the machine was last idle
	base      int64              // resident memory of the idle process
	baseGo    goheap.Sizes
	stray     int64 // resident beyond that when nothing last ran
	unowned   int64 // resident now, or about to be, and charged to no one

	observeFrom time.Duration // partitions that end before this are served by the last one's sample
	last        view
	marked      mark        // the last reading of the high-water mark that a later one can be compared with
	trial       *trial      // or nil
	trying      atomic.Bool // trial is not nil

	reach int64 // resident plus the host's room, which this process's own growth does not change
	err   error // the first failure of a probe
}

// New returns a monitor that takes the process as it is now for the idle process.
func New(cfg Config) (*Monitor, error) {
	base, err := cfg.Resident()
	if err != nil {
		return nil, err
	}
	return &Monitor{
		Config: cfg, estimates: map[*engine.Circuit]*Estimate{}, ran: map[*Estimate]bool{},
		base: base, baseGo: cfg.Heap(), reach: math.MaxInt64, reachAt: -hostInterval,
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
	m.readHost()
	m.mu.Lock()
	defer m.mu.Unlock()
	s, ok := m.sample(false)
	if !ok {
		return idleInterval, true
	}
	if m.callTrial(s.Stats); m.trial != nil {
		return m.trial.pace(&s), false
	}
	if s.Partitions == 0 && s.Waiting == 0 && !s.InFlux {
		if s.Unreclaimed > 0 {
			m.reclaim() // until it is gone, garbage cannot be told from growth
			return busyInterval, false
		}
		return idleInterval, true
	}
	next = busyInterval
	for _, use := range s.uses {
		if m.unmeasured(use) {
			next = min(next, max((s.at-use.Youngest)/4, Fastest))
			if s.garbage > noise((use.Bytes+use.Pad)/int64(use.Partitions)) {
				m.reclaim() // it would hide what the partition uses
			}
		}
	}
	return next, false
}

func (m *Monitor) reclaim() {
	tx := m.Engine.Lock()
	defer tx.Unlock()
	tx.Reclaim()
}

// readHost holds no lock while it reads, since that can be slow and a release may be waiting for it.
func (m *Monitor) readHost() {
	now := m.Engine.Now()
	if now-m.reachAt < hostInterval {
		return
	}
	m.reachAt = now
	// The process may grow or shrink while the host is read, so take the smaller of before and after.
	before, beforeErr := m.Resident()
	mem, hostErr := m.Host()
	after, afterErr := m.Resident()

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.probed(cmp.Or(beforeErr, hostErr, afterErr)) {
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
	m.Engine.Squeeze(ceiling, lone)
}
