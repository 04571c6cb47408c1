package sim

import (
	"container/heap"
	"errors"
	"io"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/report"
)

// A job is a Job that has arrived, and plays the daemon's goroutine that collects its grants.
type job struct {
	*Job
	m       *machine
	index   int
	waiter  ledger.Waiter
	collect func() // take, bound once
	woken   bool   // collect is scheduled
	running int
	err     error // io.EOF once it has had all its grants, or why it was refused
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
		j.err = io.EOF
	} else {
		j.collect = j.take
		j.waiter = ledger.Waiter{Label: j.ID, Priority: j.Priority, Class: &c.served.Class, Count: j.Partitions, Notify: j.wake}
		j.err = m.engine.Submit(&j.waiter)
	}
	j.endIfDone()
}

func (j *job) wake() {
	if !j.woken && j.err == nil {
		j.woken = true
		j.m.clock.Go(j.collect)
	}
}

func (j *job) take() {
	j.woken = false
	for {
		g, ok, err := j.m.engine.Take(&j.waiter)
		if !ok {
			j.err = err
			j.endIfDone()
			return
		}
		j.start(g)
	}
}

func (j *job) endIfDone() {
	if j.err == nil || j.running > 0 {
		return
	}
	m, c := j.m, &j.m.Circuits[j.Circuit]
	var note string
	switch {
	case !errors.Is(j.err, io.EOF):
		m.Rejected++
		if c.Rejected++; c.Refusal == nil {
			c.Refusal = j.err
		}
		if m.Page != nil {
			note = j.err.Error()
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
	job       *job
	hold      ledger.Hold
	index     int
	work      Work
	times     report.Partition
	synthesis task
	proved    func()
}

func (p *partition) before(q *partition) bool {
	switch {
	case p.job == q.job:
		return p.index < q.index
	case p.job.Priority != q.job.Priority:
		return p.job.Priority > q.job.Priority
	}
	return p.job.index < q.job.index
}

func (j *job) start(g ledger.Grant) {
	m, c := j.m, j.m.circuits[j.Circuit]
	var p *partition
	if n := len(m.spare); n > 0 {
		p, m.spare = m.spare[n-1], m.spare[:n-1]
	} else {
		p = new(partition)
		p.synthesis.then, p.proved = p.synthesized, p.end
	}
	p.job, p.hold, p.index, p.work = j, g.Hold, g.Index, c.Typical
	p.times = report.Partition{Admitted: g.Admitted, Started: g.Taken}
	if g.Index < len(j.Work) {
		p.work = j.Work[g.Index]
	}
	if g.Index == 0 {
		m.Circuits[j.Circuit].Wait.add(g.Admitted - j.At - m.late)
	}
	j.running++
	alone := p.work.Synthesis
	if !g.Want {
		alone = clamp(float64(alone) * c.Speedup)
	}
	m.cpu.start(&p.synthesis, alone)
}

func (p *partition) synthesized() {
	m := p.job.m
	m.underWay = true
	p.times.Synthesized = m.clock.Now()
	if !p.work.KeepsSlot {
		p.hold.EndSynthesis(0)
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
		p.hold.EndSynthesis(m.circuits[p.job.Circuit].EarlyRelease)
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
	p.hold.Release()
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
	j.running--
	j.endIfDone()
}
