package sim

import (
	"cmp"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim/report"
)

// A partition is a grant on its way through synthesis and a GPU. It is recycled with its
// callbacks, so that a long run makes little garbage, unless one of them may yet be called.
type partition struct {
	job *job
	*engine.Partition
	work    Work
	times   report.Partition
	uses    int64 // what it really takes now
	device  int
	stage   stage
	withPCE bool

	synthesis             task
	onTurn, proved, ended func()
}

type stage uint8

const (
	inSynthesis stage = iota
	offGPU            // before or after its turn
	onGPU
	over // it has ended or been stopped, and what was scheduled for it does nothing
)

func (j *job) start(g *engine.Partition) {
	m, c := j.m, j.m.circuits[j.Circuit]
	var p *partition
	if n := len(m.spare); n > 0 {
		p = m.spare[n-1]
		m.spare = m.spare[:n-1]
	} else {
		p = new(partition)
		p.synthesis.then = p.synthesized
		p.onTurn = p.beginTurn
		p.proved = p.endTurn
		p.ended = p.end
	}
	p.job = j
	p.Partition = g
	p.work = c.Typical
	p.stage = inSynthesis
	if g.Index < len(j.Work) {
		p.work = j.Work[g.Index]
	}
	p.uses = cmp.Or(p.work.Uses, c.Uses)
	switch {
	case p.work.Peak > 0:
		p.uses = 0
	case j.WorkingSet == 0:
	case c.Measured:
		p.uses = int64(min(float64(j.WorkingSet)*float64(p.uses)/float64(c.WorkingSet), MaxSize))
	default:
		p.uses = j.WorkingSet
	}
	m.monitor.use(p.uses)
	p.times = report.Partition{Admitted: g.Admitted, Started: g.Started, Synthesized: unarmed, GPUStarted: unarmed, GPUEnded: unarmed}
	result := &m.Circuits[j.Circuit]
	if g.Index == 0 && g.Stops == 0 {
		j.wait = g.Admitted - j.At - m.late
		result.Wait.Add(j.wait)
	}
	c.running++
	result.MostAtOnce = max(result.MostAtOnce, c.running)
	p.withPCE = g.Owner(engine.PCE) != nil
	alone := p.work.Synthesis
	if !p.withPCE {
		alone = Clamp(float64(alone) * c.Speedup)
	}
	m.cpu.start(&p.synthesis, alone)
	if p.work.Peak > 0 {
		p.grow(Clamp(float64(alone) * c.Growth))
	}
	if j.Preemptible {
		g.OnStop(p.interrupt)
	}
}

// use sets what p really takes. The daemon sees that only of child processes.
func (p *partition) use(n int64) {
	m := p.job.m
	m.monitor.use(n - p.uses)
	p.uses = n
	if p.work.Peak > 0 {
		m.engine.Measured(engine.Reading{Partition: p.Partition, Resident: n})
	}
}

// reach frees the early part, if this is the moment for it.
func (p *partition) reach(now Moment) {
	if p.work.Frees == now {
		p.job.m.seeRun(p)
		before := p.Bytes()
		p.ProveStarted(nil, 0)
		p.use(max(p.uses-(before-p.Bytes()), 0))
	}
}

func (p *partition) synthesized() {
	m := p.job.m
	m.underWay = true
	p.stage = offGPU
	p.times.Synthesized = m.clock.Now()
	p.reach(AtSynthesisEnd)
	if !p.work.NoGPU {
		_ = p.RequestTurn(p) // it is its first
		return
	}
	if !p.work.KeepsSlot {
		p.Synthesized()
	}
	p.times.GPUStarted = m.clock.Now()
	p.times.GPUEnded = m.clock.Now()
	m.clock.At(m.clock.Now()+p.work.Proving, p.ended)
}

// Wake implements [engine.Waker].
func (p *partition) Wake() { p.job.m.clock.Go(p.onTurn) }

func (p *partition) beginTurn() {
	m := p.job.m
	if p.stage == over {
		return
	}
	p.stage = onGPU
	p.device, _ = p.Turn()
	m.turns[p.device]++
	if m.turns[p.device] == 1 {
		m.gpusBusy++
	}
	p.reach(AtTurnStart)
	p.times.GPUStarted = m.clock.Now()
	m.clock.At(m.clock.Now()+p.work.Proving, p.proved)
}

func (p *partition) leaveGPU() {
	m := p.job.m
	p.stage = offGPU
	p.times.GPUEnded = m.clock.Now()
	m.turns[p.device]--
	if m.turns[p.device] == 0 {
		m.gpusBusy--
	}
}

func (p *partition) endTurn() {
	m := p.job.m
	if p.stage == over {
		return
	}
	p.leaveGPU()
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
	if p.stage == over {
		return
	}
	p.End(engine.Done, nil)
	p.finish()
	ended := p.Free([2]*engine.Buffers{})
	m.Partitions++
	m.Circuits[j.Circuit].Partitions++
	if p.withPCE {
		m.Circuits[j.Circuit].WithPCE++
	}
	if !j.Preemptible && p.work.Peak == 0 {
		m.spare = append(m.spare, p)
	}
	j.endIf(ended)
}

func (p *partition) interrupt() {
	if p.work.Peak > 0 {
		p.job.m.clock.After(killTime, p.stop)
	} else {
		p.stop()
	}
}

// stop throws the work away, and hands the partition back to run again.
func (p *partition) stop() {
	j, m := p.job, p.job.m
	switch p.stage {
	case over: // it finished first
		return
	case inSynthesis:
		m.cpu.abandon(&p.synthesis)
	case onGPU:
		p.leaveGPU()
	case offGPU:
	}
	now, t := m.clock.Now(), &p.times
	t.Stopped = true
	t.Synthesized = min(t.Synthesized, now)
	t.GPUStarted = min(t.GPUStarted, now)
	t.GPUEnded = min(t.GPUEnded, now)
	m.Preempted.Add(now - t.Started)
	m.Circuits[j.Circuit].Preempted.Add(now - t.Started)
	p.End(engine.Preempted, nil)
	p.finish()
	j.endIf(p.Free([2]*engine.Buffers{}))
}

// finish does what every end of a run has in common.
func (p *partition) finish() {
	m := p.job.m
	m.seeRun(p)
	m.monitor.use(-p.uses)
	m.circuits[p.job.Circuit].running--
	p.stage = over
	m.end = m.clock.Now()
	p.times.Ended = m.clock.Now()
	if m.Page != nil {
		row := &m.Page.Jobs[p.job.index]
		row.Partitions = append(row.Partitions, p.times)
	}
}
