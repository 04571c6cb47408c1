package admit

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/trace"
)

// judge says how a call of Run's function has ended, from what it returned. The context is the job's.
func (g *Grant) judge(ctx context.Context, result error) (engine.Outcome, error) {
	if result == nil {
		g.mu.Lock()
		result = g.failure
		g.mu.Unlock()
	}
	if result == nil {
		return engine.Done, nil
	}
	// A prover that is stopped may fail in any words, but a panic is a fault of its own.
	_, panicked := result.(*ledger.PanicError) //nolint:errorlint // This is Guard's own, and unwrapping would run users' code.
	switch {
	case panicked || g.partition.Stopped() == "":
		return engine.Failed, result
	case ctx.Err() != nil:
		return engine.Abandoned, ctx.Err()
	}
	return engine.Preempted, nil
}

// end gives the partition its outcome, unless it has one. All that depends on the outcome follows from here.
func (g *Grant) end(outcome engine.Outcome, cause error) {
	h, p, c := g.h, g.partition, g.h.cc.c
	// An error's text comes from the daemon's code, which may use the grant, so it is taken before the lock.
	causeText := errorText(cause)
	if cause != nil && h.job.Partitions > 1 {
		cause = fmt.Errorf("partition %d: %w", p.Index, cause)
	}
	g.mu.Lock()
	if p.Outcome() != engine.Pending {
		g.mu.Unlock()
		return
	}
	// The records come first, or another partition could record the job's end before them.
	if outcome == engine.Preempted {
		g.notePreemption()
		c.fitRerun(&h.job, p.Peak())
	} else if w := c.trace.Load(); w != nil {
		g.record(w, causeText)
	}
	jobEnded := p.End(outcome, cause)
	c.monitor.seeRun(g)
	g.mu.Unlock()

	if outcome == engine.Done && c.keeper.Healthy() {
		c.fitTotal()
	}
	if cause != nil && h.interrupt != nil {
		h.interrupt()
	}
	h.endIf(jobEnded)
}

// endedAt is when a locked grant was freed, or now if it has not been.
func (g *Grant) endedAt() time.Duration { return cmp.Or(g.times[engine.Freed], g.h.cc.c.engine.Now()) }

// record is called with the grant locked.
func (g *Grant) record(w *trace.Writer, cause string) {
	p, t, ended := g.partition, g.turns, g.endedAt()
	if t.held {
		t.ended = ended
	}
	w.Partition(trace.Partition{
		Seq: g.h.seq, Index: p.Index, Admitted: p.Admitted, Started: p.Started, Synthesized: g.times[engine.Synthesized],
		ProveStarted: g.times[engine.Proving], Ended: ended, Busy: trace.Busy() - g.busy, WithPCE: p.Owner(engine.PCE) != nil, Err: cause,
		Device: t.device, TurnBegan: t.began, TurnEnded: t.ended, Peak: p.Peak(),
	})
}
