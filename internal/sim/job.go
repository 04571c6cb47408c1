package sim

import (
	"container/heap"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim/report"
)

// A job is a Job that has arrived, and plays the daemon's goroutine that collects its grants.
type job struct {
	*Job
	m       *machine
	index   int
	queued  engine.Job
	collect func() // take, bound once
	woken   bool   // collect is scheduled
}

func (m *machine) submit(index int) {
	j := &job{Job: &m.s.Jobs[index], m: m, index: index}
	c := m.circuits[j.Circuit]
	m.active++
	m.Circuits[j.Circuit].Jobs++
	if m.Page != nil {
		m.Page.Jobs[index] = report.Job{ID: j.ID, Circuit: c.ID, Arrived: m.clock.Now()}
	}
	if j.Partitions == 0 {
		j.end(nil)
		return
	}
	j.collect = j.take
	j.queued = engine.Job{ID: j.ID, Circuit: c.served, Partitions: j.Partitions, Priority: j.Priority, Waker: j}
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
			j.endIf(err != nil && !engine.Done(err) && j.m.engine.Stop(&j.queued, err))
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

func (j *job) end(refusal error) {
	m, c := j.m, &j.m.Circuits[j.Circuit]
	var note string
	switch {
	case refusal != nil:
		m.Rejected++
		if c.Rejected++; c.Refusal == nil {
			c.Refusal = refusal
		}
		if m.Page != nil {
			note = refusal.Error()
		}
	case j.Abandoned:
		m.Abandoned++
		if j.Partitions == 0 {
			note = "it failed or was cancelled when recorded"
		}
	default:
		m.Completed++
		c.Latency.add(m.clock.Now() - j.At - m.late)
	}
	m.active--
	if m.Page != nil {
		m.Page.Jobs[j.index].Rejected = note
	}
	if m.Progress != nil {
		m.Progress(m.Completed+m.Rejected+m.Abandoned, len(m.s.Jobs))
	}
}

// A partition is a grant on its way through synthesis and a GPU. It is recycled with its
// callbacks, so that a long run makes no garbage.
type partition struct {
	job *job
	*engine.Partition
	work      Work
	times     report.Partition
	synthesis task
	proved    func()
}

func (p *partition) before(q *partition) bool {
	switch {
	case p.job == q.job:
		return p.Index < q.Index
	case p.job.Priority != q.job.Priority:
		return p.job.Priority > q.job.Priority
	}
	return p.job.index < q.job.index
}

func (j *job) start(g *engine.Partition) {
	m, c := j.m, j.m.circuits[j.Circuit]
	var p *partition
	if n := len(m.spare); n > 0 {
		p, m.spare = m.spare[n-1], m.spare[:n-1]
	} else {
		p = new(partition)
		p.synthesis.then, p.proved = p.synthesized, p.end
	}
	p.job, p.Partition, p.work = j, g, c.Typical
	p.times = report.Partition{Admitted: g.Admitted, Started: g.Started}
	if g.Index < len(j.Work) {
		p.work = j.Work[g.Index]
	}
	if g.Index == 0 {
		m.Circuits[j.Circuit].Wait.add(g.Admitted - j.At - m.late)
	}
	alone := p.work.Synthesis
	if g.Owner(engine.PCE) == nil {
		alone = clamp(float64(alone) * c.Speedup)
	}
	m.cpu.start(&p.synthesis, alone)
}

func (p *partition) synthesized() {
	m := p.job.m
	m.underWay = true
	p.times.Synthesized = m.clock.Now()
	if !p.work.KeepsSlot {
		p.Synthesized()
	}
	if p.work.NoGPU {
		p.prove()
		return
	}
	heap.Push(&m.gpuQueue, p)
	m.feedGPUs()
}

func (m *machine) feedGPUs() {
	for m.gpusBusy < m.s.GPUs && m.gpuQueue.Len() > 0 {
		p := m.gpuQueue.pop()
		m.gpusBusy++
		m.proving += float64(p.work.Proving)
		p.ProveStarted(nil, 0)
		p.prove()
	}
}

func (p *partition) prove() {
	clock := &p.job.m.clock
	p.times.GPUStarted = clock.Now()
	clock.At(clock.Now()+p.work.Proving, p.proved)
}

func (p *partition) end() {
	j, m := p.job, p.job.m
	ended := p.Release([2]*engine.Buffers{}, true)
	m.Partitions++
	m.end, p.times.Ended = m.clock.Now(), m.clock.Now()
	if p.work.NoGPU {
		p.times.GPUStarted = p.times.Ended
	} else {
		m.gpusBusy--
		m.feedGPUs()
	}
	if m.Page != nil {
		row := &m.Page.Jobs[j.index]
		row.Partitions = append(row.Partitions, p.times)
	}
	m.spare = append(m.spare, p)
	j.endIf(ended)
}
