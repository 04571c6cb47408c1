package admit

import (
	"context"
	"errors"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sys/goheap"
)

// Run calls prove once for each of the job's partitions as it is admitted, several at once if
// there is room, and returns when every call has. Each grant is released when its call returns.
// Run returns nil only if prove has returned nil for every partition.
//
// If a call fails or panics, or ctx ends, the partitions that are still queued never start, the
// context of those that are running is cancelled, and Run returns the first error.
// A partition that was preempted has not failed: it is called again. See [Job.Preemptible].
func (c *Controller) Run(ctx context.Context, job Job, prove func(ctx context.Context, g *Grant) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	h, err := c.submit(ctx, job)
	if err != nil {
		return err
	}
	h.underRun = true
	if h.job.Partitions == 1 && !job.Preemptible {
		if p, err := h.take(ctx); err != nil {
			h.stop(err)
		} else {
			h.prove(ctx, h.start(p), prove)
		}
	} else {
		ctx, h.interrupt = context.WithCancel(ctx)
		h.startWorker(ctx, prove)
		h.workers.Wait()
		h.stop(ctx.Err()) // A partition may have gone back to the queue just as ctx ended.
	}
	_, err = c.engine.Result(&h.job)
	return h.wrap(err)
}

type proveFunc = func(context.Context, *Grant) error

// startWorker starts a goroutine that takes partitions and proves them. Whenever the last idle worker starts
// to prove, it starts another. One that has finished takes the next partition too: a new goroutine must
// first grow its stack, which costs several times as much as admission does.
func (h *Handle) startWorker(ctx context.Context, prove proveFunc) {
	h.idleWorkers.Add(1)
	h.workers.Go(func() {
		for {
			p, err := h.take(ctx)
			if errors.Is(err, engine.ErrNoMore) {
				return
			}
			if err != nil {
				h.stop(err)
				return
			}
			last := p.Index == h.job.Partitions-1 && !h.job.Preemptible
			idle := h.idleWorkers.Add(-1)
			if idle == 0 && !last {
				h.startWorker(ctx, prove)
			}
			h.prove(ctx, h.start(p), prove)
			if last || h.idleWorkers.Load() > 1 {
				return
			}
			h.idleWorkers.Add(1)
		}
	})
}

func (h *Handle) prove(ctx context.Context, g *Grant, prove proveFunc) {
	if err := ctx.Err(); err != nil {
		g.end(engine.Abandoned, err)
		g.release()
		return
	}
	ledger.Guard("prove", func() error {
		ctx := ctx
		if h.job.Preemptible {
			ctx = g.preemptible(ctx)
			defer (*g.cancel)(nil)
		}
		goheap.Scrub()
		return prove(ctx, g)
	}, func(result error) {
		g.end(g.judge(ctx, result))
		g.release()
	})
}
