package admit

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sys/goheap"
	"github.com/headroom-go/headroom/internal/trace"
	"github.com/headroom-go/headroom/pce"
	"github.com/headroom-go/headroom/srs"
)

// A Grant is one admitted partition: its working set, its synthesis slot, and pins that keep its
// SRS and PCE loaded. It may be handed between goroutines. Each phase may be skipped or repeated.
type Grant struct {
	h         *Handle
	partition *engine.Partition
	cancel    *context.CancelCauseFunc // of a preemptible partition's context; a pointer keeps Grant comparable

	mu       sync.Mutex // also keeps the calls of the partition's methods apart
	released bool       // its memory is freed, or will be once its commands have gone
	failure  error      // what Fail was given under Run
	loaded   [2]closer  // by engine.Kind
	turns    turns
	commands *commands // nil until Exec is called
	buffers  [2]*bufferSet
	times    [engine.Freed + 1]time.Duration // when each stage began, if that is recorded
	busy     time.Duration                   // trace.Busy at the start, if that is recorded
}

// start makes a Grant of what the engine has handed over.
func (h *Handle) start(p *engine.Partition) *Grant {
	cc := h.cc
	g := &h.first
	if p.Index > 0 || p.Stops > 0 {
		g = new(Grant)
	} else {
		cc.counts.waits.observe(p.Started - h.job.Since)
	}
	g.h = h
	g.partition = p
	for kind := range g.loaded {
		if owner := p.Owner(engine.Kind(kind)); owner != nil {
			g.loaded[kind] = owner.(*resident).value()
		}
	}
	for phase, b := range p.Buffers {
		if b != nil {
			g.buffers[phase] = b.Owner.(*bufferSet)
		}
	}
	if cc.c.trace.Load() != nil {
		g.busy = trace.Busy()
	}
	if cc.unsettled.Load() {
		cc.c.watcher.hurry()
	}
	return g
}

// Job returns the grant's job, with its circuit's ID and its number of partitions filled in.
func (g *Grant) Job() Job {
	j := &g.h.job
	job := Job{
		ID: j.ID, Circuit: g.h.cc.ID, Partitions: j.Partitions, Priority: g.h.priority,
		WorkingSet: j.WorkingSet, Preemptible: j.Preemptible, Tenant: j.Tenant,
	}
	if g.h.deadline != nil {
		job.Deadline = *g.h.deadline
	}
	return job
}

// Waited returns the time from the job's arrival to the start of this partition, loads included.
func (g *Grant) Waited() time.Duration { return g.partition.Started - g.h.job.Since }

// Partition returns the partition's number, counting from 0.
func (g *Grant) Partition() int { return g.partition.Index }

// SRS returns the circuit's parameters, which are valid until the grant is released.
// It returns nil if the circuit has none, or a [Loader] of another type loads them.
func (g *Grant) SRS() *srs.SRS { return valueOf[*srs.SRS](g.values()[0]) }

// PCE returns the circuit's matrices, as SRS does, or nil if the partition runs without them.
func (g *Grant) PCE() *pce.PCE { return valueOf[*pce.PCE](g.values()[1]) }

func (g *Grant) values() [2]closer {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.loaded
}

// TryGrow adds n bytes to the working set if they are free now. They are held until Release.
func (g *Grant) TryGrow(n int64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !g.released && g.partition.TryGrow(n)
}

// reached reports whether a locked grant is at a stage or past it.
func (g *Grant) reached(stage engine.Stage) bool {
	return g.released || g.partition.Stage() >= stage
}

// approach is called, with the grant locked, just before it gives back what a stage frees.
func (g *Grant) approach(stage engine.Stage) {
	c := g.h.cc.c
	if stage > engine.Synthesized {
		c.monitor.seeRun(g)
	}
	if c.trace.Load() != nil {
		g.times[stage] = c.engine.Now()
	}
}

// Synthesized frees the synthesis slot for another partition.
func (g *Grant) Synthesized() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.reached(engine.Synthesized) {
		g.approach(engine.Synthesized)
		g.partition.Synthesized()
	}
}

// ProveStarted frees the early part of the working set, and the synthesis slot if that is still
// held. Stop using that memory first: the buffers of [Grant.EarlyBuffer] go with it.
func (g *Grant) ProveStarted() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.reached(engine.Proving) {
		g.approach(engine.Proving)
		g.partition.ProveStarted(g.giveBack(engine.Early), g.buffers[engine.Late].size())
	}
}

// Release frees all that is left. It never waits for a load or an eviction.
//
// For a grant from [Controller.Submit], it also says that the partition is done. Under [Controller.Run],
// which calls it itself, it only frees the memory, and the function's result says how the partition ended.
func (g *Grant) Release() {
	goheap.Scrub() // The caller's next goroutine may inherit this stack.
	if !g.h.underRun {
		g.end(engine.Done, nil)
	}
	g.release()
}

// Fail is Release for a partition whose work did not end well. Its job fails with err, the job's partitions that
// are still queued never start, and no size is learnt from the run. Once a grant from Submit is released, it does nothing.
//
// Under [Controller.Run], return the error instead. If the function calls Fail and returns nil, err is its result.
func (g *Grant) Fail(err error) {
	if err == nil {
		err = errors.New("it failed, and no cause was given")
	}
	if g.h.underRun {
		g.mu.Lock()
		g.failure = cmp.Or(g.failure, err)
		g.mu.Unlock()
	} else {
		g.end(engine.Failed, err)
	}
	g.Release()
}

func (g *Grant) release() {
	g.mu.Lock()
	if g.released {
		g.mu.Unlock()
		return
	}
	g.released = true
	if g.commands != nil && len(g.commands.running) > 0 {
		g.commands.kill(errReleased)
		g.commands.release = func() {
			g.mu.Lock()
			g.free()
		}
		g.mu.Unlock()
		return
	}
	g.free()
}

// free gives the memory back. It is called with the grant locked, and unlocks it.
func (g *Grant) free() {
	if g.partition.Outcome() == engine.Pending {
		g.approach(engine.Freed)
	}
	buffers := [...]*engine.Buffers{g.giveBack(engine.Early), g.giveBack(engine.Late)}
	g.loaded = [2]closer{}
	g.endTurn()
	jobEnded := g.partition.Free(buffers)
	g.mu.Unlock()

	cc := g.h.cc
	if cc.unsettled.Load() {
		cc.c.watcher.hurry() // Its round may be over.
	}
	g.h.endIf(jobEnded)
}
