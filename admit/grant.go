package admit

import (
	"context"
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

	mu       sync.Mutex
	phase    phase
	loaded   [2]closer // by engine.Kind
	turns    turns
	commands *commands // nil until Exec is called
	buffers  [2]*bufferSet
	times    [released]time.Duration // when each phase began, if that is recorded
	busy     time.Duration           // trace.Busy at the start, if that is recorded
}

type phase uint8

const (
	synthesizing phase = iota
	synthesized
	proving
	released
)

// start makes a Grant of what the engine has handed over.
func (h *Handle) start(p *engine.Partition) *Grant {
	cc := h.cc
	g := &h.first
	if p.Index > 0 || p.Stops > 0 {
		g = new(Grant)
	} else {
		cc.counts.waits.observe(p.Started - h.job.Since)
	}
	g.h, g.partition = h, p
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
	g.times[synthesizing] = p.Started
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
	return Job{ID: j.ID, Circuit: g.h.cc.ID, Partitions: j.Partitions, Priority: g.h.priority, WorkingSet: j.WorkingSet, Preemptible: j.Preemptible}
}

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
	return g.phase < released && g.partition.TryGrow(n)
}

// enter moves on to phase p, unless the grant is there or past it. If it returns true, the grant is locked.
func (g *Grant) enter(p phase, err error) bool {
	g.mu.Lock()
	if g.phase >= p {
		g.mu.Unlock()
		return false
	}
	if cc := g.h.cc; g.partition.Alone {
		cc.c.monitor.beforeCredit(cc, p == released && err == nil && g.commands == nil)
	}
	g.phase = p
	if c := g.h.cc.c; p < released && c.trace.Load() != nil {
		g.times[p] = c.engine.Now()
	}
	return true
}

// Synthesized frees the synthesis slot for another partition.
func (g *Grant) Synthesized() {
	if g.enter(synthesized, nil) {
		defer g.mu.Unlock()
		g.partition.Synthesized()
	}
}

// ProveStarted frees the early part of the working set, and the synthesis slot if that is still
// held. Stop using that memory first: the buffers of [Grant.EarlyBuffer] go with it.
func (g *Grant) ProveStarted() {
	if !g.enter(proving, nil) {
		return
	}
	defer g.mu.Unlock()
	g.partition.ProveStarted(g.giveBack(engine.Early), g.buffers[engine.Late].size())
}

// Release frees all that is left. It never waits for a load or an eviction. [Controller.Run] calls it itself.
func (g *Grant) Release() {
	goheap.Scrub() // the caller's next goroutine may inherit this stack
	g.release(nil, false)
}

// release ends the partition, or with again sends it back to the queue.
func (g *Grant) release(err error, again bool) {
	if !g.enter(released, err) {
		return
	}
	if g.commands == nil || len(g.commands.running) == 0 {
		g.finish(err, again)
		return
	}
	defer g.mu.Unlock()
	g.commands.kill(errReleased)
	g.commands.release = func() {
		g.mu.Lock()
		g.finish(err, again)
	}
}

// finish is called with the grant locked, and unlocks it.
func (g *Grant) finish(err error, again bool) {
	h, withPCE := g.h, g.loaded[engine.PCE] != nil
	buffers := [...]*engine.Buffers{g.giveBack(engine.Early), g.giveBack(engine.Late)}
	g.loaded = [2]closer{}
	g.endTurn()
	turns, ranCommands := g.turns, g.commands != nil
	g.mu.Unlock()

	c := h.cc.c
	started, now := g.times[synthesizing], c.engine.Now()
	var jobEnded bool
	if again {
		g.notePreemption(now)
		jobEnded = g.partition.Requeue(buffers)
	} else {
		if w := c.trace.Load(); w != nil {
			g.record(w, now, withPCE, turns, err) // before another partition can record the job's end
		}
		if ranCommands {
			c.monitor.childrenEnded(h.cc, g.partition.Peak(), h.job.WorkingSet, err == nil)
		}
		jobEnded = g.partition.Release(buffers, err == nil)
	}
	if h.cc.unsettled.Load() {
		c.watcher.hurry() // its round may be over
	}

	if took := int64(now - started); took > c.longest.Load() {
		c.longest.Store(took)
	}
	if err == nil && c.keeper.Healthy() {
		c.fitTotal()
	}
	if jobEnded {
		h.end(c.engine.Result(&h.job))
	}
}

func (g *Grant) record(w *trace.Writer, ended time.Duration, withPCE bool, t turns, err error) {
	w.Partition(trace.Partition{
		Seq: g.h.seq, Index: g.partition.Index, Admitted: g.partition.Admitted, Started: g.times[synthesizing], Synthesized: g.times[synthesized],
		ProveStarted: g.times[proving], Ended: ended, Busy: trace.Busy() - g.busy, WithPCE: withPCE, Err: errorText(err),
		Device: t.device, TurnBegan: t.began, TurnEnded: t.ended, Peak: g.partition.Peak(),
	})
}
