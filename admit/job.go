package admit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sys/goheap"
	"github.com/headroom-go/headroom/internal/trace"
)

// ErrQueueFull is wrapped by the error for a job that finds [Config.MaxQueuedJobs] waiting.
// Critical jobs are never refused for this.
var ErrQueueFull = ledger.ErrQueueFull

// A Job is one proof.
type Job struct {
	ID         string // for logs and reports; it need not be unique
	Circuit    string
	Partitions int              // 0 for the circuit's own count
	Priority   *budget.Priority // nil for the circuit's own; for another, write new(budget.High)
}

// Run calls prove once for each of the job's partitions as it is admitted, several at once if
// there is room, and returns when every call has. Each grant is released when its call returns.
//
// If a call fails or panics, or ctx ends, the partitions that are still queued never start, the
// context of those that are running is cancelled, and Run returns the first error.
func (c *Controller) Run(ctx context.Context, job Job, prove func(ctx context.Context, g *Grant) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	h, err := c.Submit(job)
	if err != nil {
		return err
	}
	if h.job.Partitions > 1 {
		ctx, h.interrupt = context.WithCancel(ctx)
		defer h.interrupt()
	}
	for left := h.job.Partitions; left > 0; left-- {
		g, err := h.Next(ctx)
		if err != nil {
			h.stop(err)
			break
		}
		h.running.Add(1)
		if left == 1 {
			h.prove(ctx, g, prove) // this goroutine has nothing else to do
		} else {
			go h.prove(ctx, g, prove)
		}
	}
	h.running.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.err
}

func (h *Handle) prove(ctx context.Context, g *Grant, prove func(context.Context, *Grant) error) {
	ledger.Guard("prove", func() error {
		if err := ctx.Err(); err != nil {
			return err
		}
		goheap.Scrub()
		return prove(ctx, g)
	}, func(err error) {
		// Stop first: the release would otherwise admit the job's next partition.
		if err != nil {
			h.fail(g, err)
		}
		g.release(err)
		h.running.Done()
	})
}

func (h *Handle) fail(g *Grant, err error) {
	h.stop(h.wrap(fmt.Errorf("partition %d: %w", g.Partition(), err)))
}

// A Handle is a submitted job.
type Handle struct {
	cc     *served
	job    Job // with the circuit's ID and partition count filled in
	seq    int64
	waiter ledger.Waiter
	first  Grant // saves an allocation

	// For Run.
	running   sync.WaitGroup
	interrupt context.CancelFunc

	mu       sync.Mutex
	err      error // the first reason to stop
	last     int   // how many grants it will have had in the end
	released int
	ended    bool
}

// Submit queues a job, for pipelines that hand its grants from stage to stage. From now on its
// partitions are charged as their turns come, so collect each with [Handle.Next], or call [Handle.Cancel].
func (c *Controller) Submit(job Job) (*Handle, error) {
	cc, err := c.served(job.Circuit)
	if err != nil {
		return nil, fmt.Errorf("job %q: %w", job.ID, err)
	}
	job.Circuit = cc.ID
	if job.Partitions == 0 {
		job.Partitions = cc.spec.Partitions
	}
	priority := cc.spec.Priority
	if job.Priority != nil {
		priority = *job.Priority
	}
	h := &Handle{cc: cc, job: job, last: job.Partitions}
	if job.Partitions < 1 || job.Partitions > maxPartitions {
		return nil, h.wrap(fmt.Errorf("%d partitions: must be from 1 to %d", job.Partitions, maxPartitions))
	}
	if priority < budget.Low || priority > budget.Critical {
		return nil, h.wrap(fmt.Errorf("unknown priority %d", priority))
	}
	h.waiter = ledger.Waiter{Label: job.ID, Priority: ledger.Priority(priority), Class: &cc.Class, Count: job.Partitions}

	err = cc.refresh()
	if w := c.trace.Load(); w != nil {
		h.seq = c.jobs.Add(1)
		w.Job(trace.Job{Seq: h.seq, ID: job.ID, Circuit: cc.ID, At: c.engine.Now(), Partitions: job.Partitions, Priority: priority})
	}
	c.keeper.Begin(priority != budget.Critical)
	if err != nil {
		// Being too large goes first, as finding the file would not help.
		err = cmp.Or(c.engine.Fits(&h.waiter), err)
	} else {
		err = c.engine.Submit(&h.waiter)
	}
	if err != nil {
		h.end(err)
		return nil, h.wrap(err)
	}
	c.watcher.rouse()
	return h, nil
}

func (h *Handle) wrap(err error) error {
	return fmt.Errorf("job %q of %q: %w", h.job.ID, h.job.Circuit, err)
}

// Next waits for the job's next partition. After the last it returns [io.EOF].
// If ctx ends first, the job keeps its place and Next may be called again.
func (h *Handle) Next(ctx context.Context) (*Grant, error) {
	granted, err := h.cc.c.engine.Next(ctx, &h.waiter)
	switch {
	case err == nil:
		return h.start(granted), nil
	case ledger.Done(err):
		return nil, io.EOF
	}
	err = h.wrap(err)
	if ctx.Err() == nil {
		h.stop(err)
	}
	return nil, err
}

// Cancel withdraws the partitions that Next has not returned; it then fails with
// [context.Canceled]. Grants that it has returned must still be released.
func (h *Handle) Cancel() {
	taken := h.cc.c.engine.Cancel(&h.waiter, context.Canceled)
	h.settle(func() {
		// Cancelling a job that has had all its grants changes nothing.
		if h.err == nil && taken < h.last {
			h.err = context.Canceled
		}
		h.last = taken
	})
	if h.interrupt != nil {
		h.interrupt()
	}
}

// stop ends the job because of err. It notes err before withdrawing, which
// wakes a Next that would otherwise report the cancellation first.
func (h *Handle) stop(err error) {
	h.settle(func() {
		if h.err == nil {
			h.err = err
		}
	})
	h.Cancel()
}

// settle applies change, and ends the job if it has nothing left to release or wait for.
func (h *Handle) settle(change func()) {
	h.mu.Lock()
	change()
	ends, err := !h.ended && h.released == h.last, h.err
	h.ended = h.ended || ends
	h.mu.Unlock()
	if ends {
		h.end(err)
	}
}

func (h *Handle) end(err error) {
	c, counts := h.cc.c, &h.cc.counts
	outcome, count := trace.Failed, &counts.failed
	switch {
	case err == nil:
		outcome, count = trace.Done, &counts.done
	case errors.Is(err, budget.ErrTooLarge) && h.released == 0:
		outcome, count = trace.Refused, &counts.tooLarge
	case errors.Is(err, ErrQueueFull) && h.released == 0:
		outcome, count = trace.Refused, &counts.queueFull
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, budget.ErrClosed):
		outcome, count = trace.Cancelled, &counts.cancelled
	}
	count.Add(1)
	c.keeper.End()
	if w := c.trace.Load(); w != nil {
		w.JobEnd(trace.JobEnd{Seq: h.seq, At: c.engine.Now(), Outcome: outcome, Err: errorText(err)})
	}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return fmt.Sprint(err) // unlike Error, this survives a nil pointer in a user's error
}
