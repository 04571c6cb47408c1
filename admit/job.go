package admit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/trace"
	"github.com/headroom-go/headroom/internal/waiting"
)

// ErrQueueFull is wrapped by the error for a job that finds [Config.MaxQueuedJobs] waiting ahead of it.
// Critical jobs are never refused for this.
var ErrQueueFull = engine.ErrQueueFull

// ErrTooLate is wrapped by the error for a job that would not have finished by its [Job.Deadline], and so was not started.
var ErrTooLate = engine.ErrTooLate

// RetryAfter returns how long to wait before trying a job again that failed with [ErrTooLate] or [ErrQueueFull].
// That is when it is expected to be accepted if no other work arrives, or a second if nothing has been measured yet.
// For other errors it returns false.
func RetryAfter(err error) (time.Duration, bool) {
	var refusal *engine.Refusal
	if !errors.As(err, &refusal) {
		return 0, false
	}
	return refusal.RetryAfter(), true
}

// A Job is one proof.
type Job struct {
	ID         string // for logs and reports; it need not be unique
	Circuit    string
	Partitions int              // 0 for the circuit's own count
	Priority   *budget.Priority // nil for the circuit's own
	// WorkingSet is what each of its partitions takes; 0 for the circuit's own. The early release
	// and any measured correction scale with it.
	WorkingSet int64
	// Preemptible lets [Controller.Run] stop a partition, when memory runs short or more urgent work waits, and
	// call it again later. Its context then ends with the cause [ErrPreempted]. If the call returns nil all
	// the same, the partition is done. [Controller.Submit] refuses such a job.
	Preemptible bool
	// Tenant says whose job it is. Within a priority, tenants take turns by what their jobs cost, so one's
	// flood does not hold up the others. Jobs with no Tenant count as one tenant's.
	Tenant string
	// Deadline, unless it is zero, is when the job must be done. One that is not expected to make it fails at once
	// with [ErrTooLate], and so does one whose time runs out in the queue. Critical jobs are never refused,
	// and a job that has started is not stopped. A context's deadline refuses nothing, and only ends the wait.
	Deadline time.Time
}

// A Handle is a submitted job.
type Handle struct {
	cc       *served
	job      engine.Job
	priority *budget.Priority              // as it was given
	deadline *time.Time                    // likewise; nil for none
	seq      int64                         // in the trace
	first    Grant                         // saves an allocation
	signal   atomic.Pointer[chan struct{}] // made once someone must wait

	// underRun says that the caller's context ends the job, and that a function's results end its partitions.
	underRun    bool
	workers     sync.WaitGroup
	idleWorkers atomic.Int32
	interrupt   context.CancelFunc // nil unless there are workers
}

// Submit queues a job, for pipelines that hand its grants from stage to stage. From now on its
// partitions are charged as their turns come, so collect each with [Handle.Next], or call [Handle.Cancel].
func (c *Controller) Submit(job Job) (*Handle, error) {
	if job.Preemptible {
		return nil, fmt.Errorf("job %q: %w", job.ID, errNeedsRun)
	}
	return c.submit(context.Background(), job)
}

func (c *Controller) submit(ctx context.Context, job Job) (*Handle, error) {
	cc, err := c.served(job.Circuit)
	if err != nil {
		return nil, fmt.Errorf("job %q: %w", job.ID, err)
	}
	partitions, priority := cmp.Or(job.Partitions, cc.spec.Partitions), *cmp.Or(job.Priority, &cc.spec.Priority)
	h := &Handle{cc: cc, priority: job.Priority}
	if !job.Deadline.IsZero() {
		deadline := job.Deadline
		h.deadline = &deadline
	}
	h.job = engine.Job{
		ID: job.ID, Circuit: cc.Circuit, Partitions: partitions, WorkingSet: job.WorkingSet, Priority: ledger.Priority(priority),
		Waker: (*waker)(h), Preemptible: job.Preemptible, Tenant: job.Tenant, Deadline: c.onEngineClock(job.Deadline), Context: ctx,
	}
	if partitions < 1 || partitions > maxPartitions {
		return nil, h.wrap(fmt.Errorf("%d partitions: must be from 1 to %d", partitions, maxPartitions))
	}
	if priority < budget.Low || priority > budget.Critical {
		return nil, h.wrap(fmt.Errorf("unknown priority %d", priority))
	}
	if err := checkSize("its WorkingSet", job.WorkingSet, 0); err != nil {
		return nil, h.wrap(err)
	}
	fileErr := cc.refresh(ctx)
	if w := c.trace.Load(); w != nil {
		h.seq = c.jobs.Add(1)
		h.recordArrival(w)
	}
	c.keeper.Begin(priority != budget.Critical)
	if err := h.enqueue(ctx, fileErr); err != nil {
		h.end(false, err)
		return nil, h.wrap(err)
	}
	c.watcher.wakeIfIdle()
	return h, nil
}

// onEngineClock converts a deadline. For the engine 0 is none, so one that passed before the controller opened is -1.
func (c *Controller) onEngineClock(deadline time.Time) time.Duration {
	const farthest = 100 * 365 * 24 * time.Hour
	if deadline.IsZero() {
		return 0
	}
	at := c.engine.Now() + min(time.Until(deadline), farthest)
	if at <= 0 {
		return -1
	}
	return at
}

func (h *Handle) recordArrival(w *trace.Writer) {
	j := &h.job
	record := trace.Job{
		Seq: h.seq, ID: j.ID, Circuit: h.cc.ID, At: h.cc.c.engine.Now(), Partitions: j.Partitions, Priority: budget.Priority(j.Priority),
		WorkingSet: j.WorkingSet, Preemptible: j.Preemptible, Tenant: j.Tenant,
	}
	if j.Deadline != 0 {
		// A trace has nothing finer than this, and 0 is none. Its reader refuses "for ever".
		record.Deadline = min(max(j.Deadline, time.Microsecond), record.At+365*24*time.Hour)
	}
	w.Job(record)
}

// enqueue submits the job to the engine, given what refresh returned. A file that did not answer
// is left to the load, which shows in the status and blocks no one else.
func (h *Handle) enqueue(ctx context.Context, fileErr error) error {
	e := h.cc.c.engine
	if fileErr != nil && !errors.Is(fileErr, errNoAnswer) {
		return h.cc.refusal(ctx, &h.job, fileErr)
	}
	if h.job.Partitions == 0 { // a preload
		h.cc.c.fitCircuit(h.cc)
	} else {
		h.cc.c.fitJob(&h.job)
	}
	err := e.Submit(&h.job)
	if errors.Is(err, budget.ErrTooLarge) && h.cc.fits(ctx, &h.job) == nil {
		return e.Submit(&h.job)
	}
	return err
}

func (h *Handle) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("job %q of %q: %w", h.job.ID, h.cc.ID, err)
}

// Next waits for the job's next partition. After the last it returns [io.EOF].
// If ctx ends first, the job keeps its place and Next may be called again.
// End each grant with [Grant.Release] or [Grant.Fail].
func (h *Handle) Next(ctx context.Context) (*Grant, error) {
	p, err := h.take(ctx)
	return h.yield(ctx, p, err)
}

// TryNext is Next without the wait. It returns neither a grant nor an error if no partition is ready.
func (h *Handle) TryNext() (*Grant, error) {
	p, err := h.tryTake()
	if p == nil && err == nil {
		return nil, nil
	}
	return h.yield(context.Background(), p, err)
}

// yield turns what was taken into the result of Next.
func (h *Handle) yield(ctx context.Context, p *engine.Partition, err error) (*Grant, error) {
	switch {
	case err == nil:
		return h.start(p), nil
	case errors.Is(err, engine.ErrNoMore):
		return nil, io.EOF
	case !errors.Is(err, ctx.Err()): // The job has failed, even if ctx has just ended too.
		h.stop(err)
	}
	if errors.Is(err, io.EOF) {
		err = errors.New(errorText(err)) // A loader that read a cut file must not pass for the job's end.
	}
	return nil, h.wrap(err)
}

// waker keeps Wake from being a method of Handle.
type waker Handle

func (w *waker) Wake() {
	if signal := w.signal.Load(); signal != nil {
		select {
		case *signal <- struct{}{}:
		default:
		}
	}
}

// take waits for the engine's next partition. Cancellation wins a tie, so that a cancelled job starts nothing more.
func (h *Handle) take(ctx context.Context) (*engine.Partition, error) {
	e, woken := h.cc.c.engine, false
	defer func() {
		if woken {
			(*waker)(h).Wake() // several goroutines may be waiting on one job
		}
	}()
	for ctx.Err() == nil {
		if p, err := h.tryTake(); p != nil || err != nil {
			return p, err
		}
		if h.signal.Load() == nil {
			signal := make(chan struct{}, 1)
			h.signal.CompareAndSwap(nil, &signal)
			continue
		}
		// The engine forgets the deadline when a job leaves the queue, and a preempted one comes back.
		if deadline, ok := ctx.Deadline(); ok && h.underRun && (!woken || h.job.Preemptible) {
			e.SetDeadline(&h.job, time.Until(deadline))
		}
		waiting.Begin(ctx)
		select {
		case <-*h.signal.Load():
			woken = true
		case <-ctx.Done():
		}
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil, e.Explain(&h.job, ctx.Err())
	}
	return nil, ctx.Err()
}

func (h *Handle) tryTake() (*engine.Partition, error) {
	h.cc.c.monitor.beforeStart(h.cc, &h.job)
	return h.cc.c.engine.Take(&h.job)
}

// Cancel withdraws the partitions that Next has not returned; it then fails with
// [context.Canceled]. Grants that it has returned must still be released.
func (h *Handle) Cancel() { h.stop(context.Canceled) }

func (h *Handle) stop(err error) {
	h.endIf(h.cc.c.engine.Stop(&h.job, err))
	if h.interrupt != nil {
		h.interrupt()
	}
}

// endIf counts and records the job, if the engine has just said that it ended.
func (h *Handle) endIf(ended bool) {
	if ended {
		h.end(h.cc.c.engine.Result(&h.job))
	}
}

func (h *Handle) end(ran bool, err error) {
	c, counts := h.cc.c, &h.cc.counts
	outcome, count := trace.Failed, &counts.failed
	switch {
	case err == nil:
		outcome, count = trace.Done, &counts.done
	case errors.Is(err, budget.ErrTooLarge) && !ran:
		outcome, count = trace.Refused, &counts.tooLarge
	case errors.Is(err, ErrQueueFull) && !ran:
		outcome, count = trace.Refused, &counts.queueFull
	case errors.Is(err, ErrTooLate) && !ran:
		outcome, count = trace.Refused, &counts.tooLate
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, budget.ErrClosed):
		outcome, count = trace.Cancelled, &counts.cancelled
	}
	count.Add(1)
	c.keeper.End()
	c.releaseTotal(&h.job)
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
