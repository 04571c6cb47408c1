package admit

import (
	"context"
	"errors"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/trace"
)

// ErrPreempted is the [context.Cause] of a partition of a [Job.Preemptible] job that is asked to stop.
// [Controller.Run] wraps it only for a partition that has been stopped too often.
var ErrPreempted = engine.ErrPreempted

var errNeedsRun = errors.New("a preemptible job needs Run, which can call a partition again")

// preemptible returns the context of one run of a partition, which also ends when that is asked to stop.
func (g *Grant) preemptible(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	g.cancel = &cancel
	g.partition.OnStop(g.interrupt)
	return ctx
}

func (g *Grant) interrupt() {
	(*g.cancel)(ErrPreempted)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.commands != nil {
		g.commands.kill(ErrPreempted)
	}
}

func (g *Grant) notePreemption() {
	h, p, c := g.h, g.partition, g.h.cc.c
	ended := g.endedAt()
	cause, peak, lost := string(p.Stopped()), p.Peak(), ended-p.Started
	h.cc.counts.preemptions.observe(lost)
	c.trace.Load().Preemption(trace.Preemption{Seq: h.seq, Index: p.Index, Started: p.Started, Ended: ended, Cause: cause, Peak: peak})
	details := []any{"job", h.job.ID, "circuit", h.cc.ID, "partition", p.Index, "cause", cause, "lost", lost.Round(time.Millisecond)}
	if peak > 0 {
		details = append(details, "used", size.Format(peak))
	}
	c.log.Info("partition preempted", details...)
}
