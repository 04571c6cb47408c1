package sim

import (
	"errors"
	"fmt"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/sim/vtime"
	"github.com/headroom-go/headroom/internal/trace"
)

// Watch asks a run for more than its result. Each field may be nil.
type Watch struct {
	Page     *report.Run           // gets the data of its charts
	Progress func(done, total int) // is called as jobs end
}

// Run simulates s.
func Run(s *Scenario, watch Watch) (*Result, error) {
	r := &run{s: s, Watch: watch, start: s.Jobs[0].At, end: s.Jobs[0].At}
	r.Budget, r.Circuits = s.Budget, make([]CircuitResult, len(s.Circuits))
	r.extracted = make([]bool, len(s.Circuits))
	if r.Page != nil {
		r.Page.GPUs, r.Page.Jobs = s.GPUs, make([]report.Job, len(s.Jobs))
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
			if late = max(late, r.end-begins); r.Page != nil {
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
		begins, next, resizes = until, m.last, resizes[n:]
	}

	r.Makespan = r.end - r.start
	if r.Makespan > 0 {
		r.GPUBusy = min(r.proving/float64(s.GPUs)/float64(r.Makespan), 1)
	}
	if r.Limit = r.spent.limit(); r.Partitions == 0 && r.Rejected > 0 {
		r.Limit = Memory
	}
	return &r.Result, nil
}

// A run is what outlasts a restart.
type run struct {
	Result
	Watch
	s          *Scenario
	start, end time.Duration
	proving    float64 // nanoseconds, over all GPUs
	spent      account
	extracted  []bool // by circuit
}

// A machine is one life of the daemon.
type machine struct {
	*run
	clock    vtime.Clock
	engine   *engine.Engine
	circuits []*circuit
	cpu      *share
	disk     disk
	gpuQueue queue[*partition]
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
	m.arrive()
	for m.active > 0 || m.next < m.last {
		at, ok := m.clock.Next()
		switch {
		case failed != nil:
			return failed
		case !ok:
			return fmt.Errorf("%d jobs wait for ever at %v, which is a bug in Headroom", m.active, m.clock.Now())
		case at > horizon:
			return errors.New("the run would last more than 100 years, the limit for a simulation")
		case at > m.clock.Now():
			m.observe(at - m.clock.Now())
		}
		m.clock.Step()
		m.disk.stopCancelled()
	}
	m.observe(0)
	m.Peak = max(m.Peak, m.engine.Stats().Peak)
	return nil
}

func (m *machine) boot() (err error) {
	s := m.s
	m.cpu, m.disk.share = newShare(&m.clock, s.Contention), newShare(&m.clock, 1)
	m.gpuQueue.before = (*partition).before
	m.engine, err = engine.New(engine.Settings{
		Total: s.Budget, Reserve: s.Reserve, Mode: s.Mode, Slots: s.Slots, Loads: s.Loads, MaxJobs: s.MaxJobs,
		MinIdle: s.MinIdle, MaxBypass: s.MaxBypass, Runtime: &m.clock,
	})
	if err != nil {
		return err
	}
	for i := range s.Circuits {
		m.addCircuit(i)
	}
	if m.next == 0 {
		m.Reserve = m.engine.Stats().Reserve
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
	if m.underWay {
		busy := float64(float64(d) * float64(m.gpusBusy) / float64(m.s.GPUs))
		m.spent[GPU] += busy
		m.spent[m.whyIdle(stats.Blocked, stats.Synthesizing)] += float64(d) - busy
	}
	if m.Page == nil {
		return
	}
	sample := report.MemorySample{At: m.clock.Now(), Budget: stats.Total, SRS: stats.FileBytes[engine.SRS], PCE: stats.FileBytes[engine.PCE]}
	sample.Working = stats.Used - sample.SRS - sample.PCE
	if n := len(m.Page.Memory); n > 0 && d > 0 {
		last := m.Page.Memory[n-1]
		if last.At = sample.At; last == sample {
			return
		}
	}
	m.Page.Memory = append(m.Page.Memory, sample)
}
