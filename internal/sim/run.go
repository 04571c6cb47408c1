package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/sim/vtime"
	"github.com/headroom-go/headroom/internal/trace"
)

// Watch asks a run for more than its result. Each field may be nil.
type Watch struct {
	Page     *report.Run           // gets the data of its charts
	Notable  *Notable              // gets the jobs that fared worst
	Progress func(done, total int) // is called as jobs end
}

// Run simulates s.
func Run(s *Scenario, watch Watch) (*Result, error) {
	r := &run{s: s, Watch: watch, start: s.Jobs[0].At, end: s.Jobs[0].At}
	r.Budget = s.Budget
	r.Circuits = make([]CircuitResult, len(s.Circuits))
	r.extracted = make([]bool, len(s.Circuits))
	r.latencies = make([][]time.Duration, len(s.Circuits))
	if r.Page != nil {
		r.Page.GPUs = s.GPUs
		r.Page.Jobs = make([]report.Job, len(s.Jobs))
	}

	// A restart waits for the jobs before it, and all that follows is later by that wait.
	var begins, late time.Duration
	next, resizes := 0, s.Resizes
	for i := 0; next < len(s.Jobs); i++ {
		until := unarmed
		if i < len(s.Restarts) {
			until = s.Restarts[i]
		}
		if i > 0 {
			late = max(late, r.end-begins)
			if r.Page != nil {
				r.Page.Restarts = append(r.Page.Restarts, begins+late)
			}
		}
		m := &machine{run: r, late: late, next: next, last: next}
		for m.last < len(s.Jobs) && s.Jobs[m.last].At < until {
			m.last++
		}
		n := 0
		for n < len(resizes) && resizes[n].At < until {
			n++
		}
		if err := m.live(begins+late, resizes[:n]); err != nil {
			return nil, err
		}
		begins = until
		next = m.last
		resizes = resizes[n:]
	}

	r.Makespan = r.end - r.start
	if r.Makespan > 0 {
		r.GPUBusy = min(r.proving/float64(s.GPUs)/float64(r.Makespan), 1)
	}
	r.Limit = r.spent.limit()
	for i := range r.Circuits {
		c := &r.Circuits[i]
		c.Median, c.P99 = percentiles(r.latencies[i])
		switch {
		case !errors.Is(c.Refusal, ledger.ErrTooLarge):
		case s.GPUMemory > 0 && s.Circuits[i].GPUMemory > s.GPUMemory:
			r.Limit = GPU
		default:
			r.Limit = Memory
		}
	}
	r.Median, r.P99 = percentiles(slices.Concat(r.latencies...))
	result := r.Result // a pointer into r would keep every latency
	return &result, nil
}

// A run is what outlasts a restart.
type run struct {
	Result
	Watch
	s          *Scenario
	start, end time.Duration
	proving    float64 // nanoseconds, over all GPUs
	spent      account
	extracted  []bool            // by circuit
	latencies  [][]time.Duration // likewise
}

// A machine is one life of the daemon.
type machine struct {
	*run
	clock    vtime.Clock
	engine   *engine.Engine
	circuits []*circuit
	cpu      *share
	disk     disk
	monitor  monitor
	turns    []int // under way, by device
	gpusBusy int
	spare    []*partition

	late       time.Duration // how much later than in the scenario everything happens
	next, last int           // the jobs that have yet to arrive
	active     int           // jobs that have arrived and not ended
	underWay   bool          // a synthesis has ended
}

func (m *machine) live(begins time.Duration, resizes []trace.Resize) error {
	m.clock.Advance(begins)
	if err := m.boot(); err != nil {
		return err
	}
	var failed error
	for _, resize := range resizes {
		m.clock.At(resize.At+m.late, func() {
			if err := m.engine.Resize(resize.Budget); err != nil {
				failed = fmt.Errorf("the resize at %v: %w", resize.At, err)
			}
		})
	}
	for _, spike := range m.s.Spikes {
		if at := spike.At + m.late; at >= begins {
			m.clock.At(at, func() { m.monitor.use(spike.Bytes) })
			m.clock.At(at+spike.Lasts, func() { m.monitor.use(-spike.Bytes) })
		}
	}
	m.arrive()
	for m.active > 0 || m.next < m.last {
		at, ok := m.clock.Next()
		switch {
		case failed != nil:
			return failed
		case (!ok || at > m.clock.Now()) && m.look():
			continue
		case !ok:
			return fmt.Errorf("%d jobs wait for ever at %v, which is a bug in Headroom", m.active, m.clock.Now())
		case at > Horizon:
			return errors.New("the run would last more than 100 years, the limit for a simulation")
		case at > m.clock.Now():
			m.observe(at - m.clock.Now())
		}
		m.clock.Step()
		m.disk.stopCancelled()
		m.chart()
	}
	m.observe(0)
	m.Peak = max(m.Peak, m.engine.Stats().Peak)
	for i, c := range m.circuits {
		m.Circuits[i].LastFit = m.engine.Fit(c.served)
	}
	return nil
}

func (m *machine) boot() (err error) {
	s := m.s
	m.cpu = newShare(&m.clock, s.Contention)
	m.disk.share = newShare(&m.clock, 1)
	m.turns = make([]int, s.GPUs)
	m.startMonitor()
	m.engine, err = engine.New(engine.Settings{
		Total: s.Budget, Reserve: s.Reserve, Mode: s.Mode, Slots: s.Slots, Loads: s.Loads, MaxJobs: s.MaxJobs,
		MinIdle: s.MinIdle, MaxBypass: s.MaxBypass, PreemptAfter: s.PreemptAfter, UnloadAfter: s.UnloadAfter, Runtime: &m.clock,
		GPUs: engine.GPUSettings{Devices: s.GPUs, Memory: s.GPUMemory, Workers: s.GPUWorkers, QueueDepth: s.GPUQueueDepth},
	})
	if err != nil {
		return err
	}
	for i := range s.Circuits {
		m.addCircuit(i)
	}
	if m.next == 0 {
		for i, c := range m.circuits {
			m.Circuits[i].Fit = m.engine.Fit(c.served)
		}
		m.warm()
	}
	return nil
}

// arrive submits the jobs that are due. Scheduling one arrival at a time keeps the event heap small.
func (m *machine) arrive() {
	for ; m.next < m.last; m.next++ {
		if at := m.s.Jobs[m.next].At + m.late; at > m.clock.Now() {
			m.clock.At(at, m.arrive)
			return
		}
		m.submit(m.next)
	}
}

// observe notes the state that holds for the next d.
func (m *machine) observe(d time.Duration) {
	stats := m.engine.Stats()
	resident := m.monitor.resident(&stats)
	m.RealPeak = max(m.RealPeak, resident)
	m.Overrun = max(m.Overrun, resident-max(stats.Total, stats.Used))
	m.Reserve = max(m.Reserve, stats.Reserve)
	if m.underWay {
		m.proving += float64(float64(d) * float64(m.gpusBusy))
		busy := float64(float64(d) * float64(m.gpusBusy) / float64(m.s.GPUs))
		m.spent[GPU] += busy
		m.spent[m.whyIdle(stats.Blocked, stats.Synthesizing)] += float64(d) - busy
	}
	m.chart()
}

// chart gives the page the state of this moment. It is called after every event, since a peak may last no time.
func (m *machine) chart() {
	if m.Page == nil {
		return
	}
	stats := m.engine.Stats()
	srs, pce := stats.FileBytes[engine.SRS], stats.FileBytes[engine.PCE]
	m.Page.AddMemory(report.MemorySample{At: m.clock.Now(), Budget: stats.Total, SRS: srs, PCE: pce, Working: stats.Used - srs - pce})
	m.Page.AddGPU(report.GPUSample{At: m.clock.Now(), Busy: m.gpusBusy})
}
