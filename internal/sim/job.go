package sim

import (
	"errors"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/report"
)

// A job is a Job that has arrived, and plays the daemon's goroutine that collects its grants.
type job struct {
	*Job
	m       *machine
	index   int
	queued  engine.Job
	collect func()        // take, bound once
	woken   bool          // collect is scheduled
	wait    time.Duration // until its first partition was admitted
}

func (m *machine) submit(index int) {
	j := &job{Job: &m.s.Jobs[index], m: m, index: index}
	c := m.circuits[j.Circuit]
	m.active++
	m.Circuits[j.Circuit].Jobs++
	if m.Page != nil {
		m.Page.Jobs[index] = report.Job{ID: j.ID, Circuit: c.ID, Tenant: j.Tenant, Arrived: m.clock.Now()}
	}
	if j.Partitions == 0 {
		j.end(nil)
		return
	}
	j.collect = j.take
	j.queued = engine.Job{
		ID: j.ID, Circuit: c.served, Partitions: j.Partitions, WorkingSet: j.WorkingSet,
		Priority: j.Priority, Preemptible: j.Preemptible, Tenant: j.Tenant, Waker: j,
	}
	if j.Deadline > 0 {
		j.queued.Deadline = j.Deadline + m.late
	}
	if err := m.engine.Submit(&j.queued); err != nil {
		j.end(err)
	}
}

// Wake implements [engine.Waker].
func (j *job) Wake() {
	if !j.woken {
		j.woken = true
		j.m.clock.Go(j.collect)
	}
}

func (j *job) take() {
	j.woken = false
	for {
		p, err := j.m.engine.Take(&j.queued)
		if p == nil {
			j.endIf(err != nil && !errors.Is(err, engine.ErrNoMore) && j.m.engine.Stop(&j.queued, err))
			return
		}
		j.start(p)
	}
}

func (j *job) endIf(ended bool) {
	if ended {
		_, err := j.m.engine.Result(&j.queued)
		j.end(err)
	}
}

// allowed is how long j may take, by its own deadline or else its circuit's.
func (j *job) allowed() (d time.Duration, hasDeadline bool) {
	if j.Deadline > 0 {
		return j.Deadline - j.At, true
	}
	d = j.m.s.Circuits[j.Circuit].Deadline
	return d, d > 0
}

func (j *job) end(refusal error) {
	m, c := j.m, &j.m.Circuits[j.Circuit]
	r := JobResult{Index: j.index, Arrived: j.At + m.late, Wait: j.wait, Refusal: refusal}
	r.Latency = m.clock.Now() - r.Arrived
	r.Allowed, r.HasDeadline = j.allowed()
	missed := false
	switch {
	case refusal != nil:
		j.countRejection(refusal)
		missed = r.HasDeadline
	case j.Abandoned:
		m.Abandoned++
	default:
		m.Completed++
		c.Latency.Add(r.Latency)
		m.Latency.Add(r.Latency)
		m.latencies[j.Circuit] = append(m.latencies[j.Circuit], r.Latency)
		missed = r.HasDeadline && r.Latency > r.Allowed
	}
	if missed {
		j.countMiss(refusal == nil)
	}
	m.active--
	if m.Notable != nil {
		m.Notable.add(r, missed)
	}
	if m.Page != nil {
		row := &m.Page.Jobs[j.index]
		row.Missed = missed
		row.Abandoned = j.Abandoned
		if refusal != nil {
			row.Rejected = refusal.Error()
		}
	}
	if m.Progress != nil {
		m.Progress(m.Completed+m.Rejected+m.Abandoned, len(m.s.Jobs))
	}
}

func (j *job) countRejection(refusal error) {
	m, c := j.m, &j.m.Circuits[j.Circuit]
	m.Rejected++
	c.Rejected++
	if c.Refusal == nil {
		c.Refusal = refusal
	}
	if errors.Is(refusal, ledger.ErrTooLarge) {
		m.TooLarge++
	}
	if errors.Is(refusal, engine.ErrTooLate) {
		m.TooLate++
	}
}

func (j *job) countMiss(ran bool) {
	c := &j.m.Circuits[j.Circuit]
	j.m.Missed++
	c.Missed++
	if ran {
		c.Late++
	}
	if j.Deadline > 0 {
		c.OwnDeadlines = true
	}
}
