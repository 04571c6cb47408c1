package admit

import (
	"context"
	"fmt"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sys/goheap"
)

// Run calls prove once for each of the job's partitions as it is admitted, several at once if
// there is room, and returns when every call has. Each grant is released when its call returns.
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
	if h.job.Partitions == 1 && !job.Preemptible {
		if p, err := h.take(ctx); err != nil {
			h.stop(err)
		} else {
			h.prove(ctx, h.start(p), prove)
		}
	} else {
		ctx, h.interrupt = context.WithCancel(ctx)
		h.hire(ctx, prove)
		h.running.Wait()
		h.stop(ctx.Err()) // a partition may have gone back to the queue just as ctx ended
	}
	_, err = c.engine.Result(&h.job)
	return h.wrap(err)
}

type proveFunc = func(context.Context, *Grant) error

// hire starts a goroutine that takes partitions and proves them. Whenever the last free one starts to prove, it
// hires another. One that has finished takes the next too: a new goroutine must first grow its stack,
// which costs several times as much as admission does.
func (h *Handle) hire(ctx context.Context, prove proveFunc) {
	h.takers.Add(1)
	h.running.Go(func() {
		for {
			p, err := h.take(ctx)
			if err != nil {
				if !engine.Done(err) {
					h.stop(err)
				}
				return
			}
			last := p.Index == h.job.Partitions-1 && !h.job.Preemptible
			if h.takers.Add(-1) == 0 && !last {
				h.hire(ctx, prove)
			}
			if h.prove(ctx, h.start(p), prove); last || h.takers.Load() > 1 {
				return
			}
			h.takers.Add(1)
		}
	})
}

func (h *Handle) prove(ctx context.Context, g *Grant, prove proveFunc) {
	ledger.Guard("prove", func() error {
		if err := ctx.Err(); err != nil {
			return err
		}
		ctx := ctx
		if h.job.Preemptible {
			ctx = g.preemptible(ctx)
			defer (*g.cancel)(nil)
		}
		goheap.Scrub()
		return prove(ctx, g)
	}, func(err error) {
		again := g.preempted(ctx, err)
		if err != nil && !again {
			// Stop first: the release would otherwise admit the job's next partition.
			h.stopped(h.cc.c.engine.Fail(&h.job, fmt.Errorf("partition %d: %w", g.Partition(), err)))
		}
		g.release(err, again)
	})
}
