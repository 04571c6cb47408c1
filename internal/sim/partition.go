package sim

import (
	"cmp"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim/report"
)

// A partition is a grant on its way through synthesis and a GPU. It is recycled with its
// callbacks, so that a long run makes little garbage.
type partition struct {
	job *job
	*engine.Partition
	work   Work
	times  report.Partition
	uses   int64 // what it really takes now
	device int

	synthesis             task
	onTurn, proved, ended func()
}

func (j *job) start(g *engine.Partition) {
	m, c := j.m, j.m.circuits[j.Circuit]
	var p *partition
	if n := len(m.spare); n > 0 {
		p, m.spare = m.spare[n-1], m.spare[:n-1]
	} else {
		p = new(partition)
		p.synthesis.then, p.onTurn, p.proved, p.ended = p.synthesized, p.beginTurn, p.endTurn, p.end
	}
	p.job, p.Partition, p.work = j, g, c.Typical
	if g.Index < len(j.Work) {
		p.work = j.Work[g.Index]
	}
	switch p.uses = cmp.Or(p.work.Uses, c.Uses); {
	case j.WorkingSet == 0:
	case c.Measured:
		p.uses = int64(min(float64(j.WorkingSet)*float64(p.uses)/float64(c.WorkingSet), largest))
	default:
		p.uses = j.WorkingSet
	}
	m.monitor.use(p.uses)
	p.times = report.Partition{Admitted: g.Admitted, Started: g.Started}
	if g.Index == 0 {
		m.Circuits[j.Circuit].Wait.add(g.Admitted - j.At - m.late)
	}
	alone := p.work.Synthesis
	if g.Owner(engine.PCE) == nil {
		alone = clamp(float64(alone) * c.Speedup)
	}
	m.cpu.start(&p.synthesis, alone)
}

// reach frees the early part, if this is the moment for it.
func (p *partition) reach(now Moment) {
	if p.work.Frees == now {
		before := p.Bytes()
		p.ProveStarted(nil, 0)
		freed := min(before-p.Bytes(), p.uses)
		p.uses -= freed
		p.job.m.monitor.use(-freed)
	}
}

func (p *partition) synthesized() {
	m := p.job.m
	m.underWay = true
	p.times.Synthesized = m.clock.Now()
	if p.reach(AtSynthesisEnd); !p.work.NoGPU {
		_ = p.RequestTurn(p) // it is its first
		return
	}
	if !p.work.KeepsSlot {
		p.Synthesized()
	}
	p.times.GPUStarted = m.clock.Now() + p.work.Proving
	m.clock.At(p.times.GPUStarted, p.ended)
}

// Wake implements [engine.Waker].
func (p *partition) Wake() { p.job.m.clock.Go(p.onTurn) }

func (p *partition) beginTurn() {
	m := p.job.m
	p.device, _ = p.Turn()
	if m.turns[p.device]++; m.turns[p.device] == 1 {
		m.gpusBusy++
	}
	p.reach(AtTurnStart)
	p.times.GPUStarted = m.clock.Now()
	m.clock.At(m.clock.Now()+p.work.Proving, p.proved)
}

func (p *partition) endTurn() {
	m := p.job.m
	if m.turns[p.device]--; m.turns[p.device] == 0 {
		m.gpusBusy--
	}
	if p.work.Tail == 0 {
		p.end()
		return
	}
	p.EndTurn()
	p.reach(AtTurnEnd)
	m.clock.At(m.clock.Now()+p.work.Tail, p.ended)
}

func (p *partition) end() {
	j, m := p.job, p.job.m
	if c := m.circuits[j.Circuit]; p.Alone {
		m.watch(c, c.settled())
	}
	m.monitor.use(-p.uses)
	ended := p.Release([2]*engine.Buffers{}, true)
	m.Partitions++
	m.end, p.times.Ended = m.clock.Now(), m.clock.Now()
	if m.Page != nil {
		row := &m.Page.Jobs[j.index]
		row.Partitions = append(row.Partitions, p.times)
	}
	m.spare = append(m.spare, p)
	j.endIf(ended)
}
