// Package batch is "headroom run", apart from its flags.
//
// [Run] gives each line of a list to an admit.Controller as a preemptible job, and runs it with Grant.Exec. So the
// controller decides when a line starts and which is stopped. This package keeps the order, the output and the job
// log, and puts the controller's words into those of someone who has a list of commands.
package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/sim/workload"
)

const progressInterval = 200 * time.Millisecond

// A batch feeds commands to a controller. It submits one only when those before it, and those more urgent,
// have started. So they start in order, and a million lines do not cost a million goroutines.
type batch struct {
	Options
	devices []string // the names of the GPUs
	c       *admit.Controller
	out     *console
	log     *jobLog             // nil without one
	slots   *semaphore.Weighted // critical work needs none of the controller's
	running atomic.Int32        // not counting those that wait for a slot or a GPU
	began   time.Time
	cancel  context.CancelCauseFunc

	started chan *workload.Command
	ended   chan outcome

	// The rest belongs to the goroutine of run.
	queues                    [budget.Critical - budget.Low + 1]queue // most urgent first
	total, open, done, failed int
	stopped                   []int // the lines that were open when the batch was stopped
}

// A queue is the commands of one priority that have not been submitted, by arrival.
type queue struct {
	commands []*workload.Command
	waiting  bool // the last that was submitted has not started
}

// Run returns when every command has ended, or when ctx has and no process is left.
// It fails unless every command has ended well. It may change the commands.
func Run(ctx context.Context, commands []workload.Command, o Options) (err error) {
	b := &batch{
		Options: o,
		out:     &console{stdout: o.Stdout, stderr: o.Stderr},
		slots:   semaphore.NewWeighted(int64(o.Jobs)),
		started: make(chan *workload.Command),
		ended:   make(chan outcome),
		total:   len(commands),
	}
	b.configure(commands)
	if o.JobLog != "" {
		b.log, err = openJobLog(o.JobLog, commands, o.Resume, b.out)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, b.log.close()) }()
		commands = slices.DeleteFunc(commands, func(c workload.Command) bool { return b.log.done[c.Line] })
		b.done = b.total - len(commands)
	}
	if b.done > 0 {
		b.out.note("resuming: %d of %d commands are done already", b.done, b.total)
	}
	options := []admit.Option{admit.WithLogger(b.out.logger())}
	if o.Trace != "" {
		file, err := os.Create(o.Trace)
		if err != nil {
			return fmt.Errorf("--trace: %w", err)
		}
		defer file.Close()
		options = append(options, admit.WithTrace(file))
	}
	b.c, err = admit.Open(b.Config, options...)
	if err != nil {
		return explainOpen(err)
	}

	err = b.run(ctx, commands)
	status := b.c.Status()
	closeErr := b.c.Close()
	b.summarize(status)
	if err == nil && b.failed > 0 {
		err = fmt.Errorf("%d of %d commands failed", b.failed, b.total)
	}
	return errors.Join(err, closeErr)
}

func (b *batch) queue(c *workload.Command) *queue { return &b.queues[budget.Critical-c.Priority] }

func (b *batch) run(ctx context.Context, commands []workload.Command) error {
	slices.SortStableFunc(commands, func(a, b workload.Command) int { return cmp.Compare(a.At, b.At) })
	for i := range commands {
		q := b.queue(&commands[i])
		q.commands = append(q.commands, &commands[i])
	}
	ctx, b.cancel = context.WithCancelCause(ctx)
	defer b.cancel(nil)
	b.began = time.Now()
	tick := time.NewTicker(progressInterval)
	defer tick.Stop()
	for b.done+b.failed < b.total && (ctx.Err() == nil || b.open > 0) {
		select {
		case <-b.submit(ctx):
		case c := <-b.started:
			b.queue(c).waiting = false
		case o := <-b.ended:
			b.count(ctx, o)
		case <-tick.C:
			b.showProgress()
		}
	}
	if ctx.Err() != nil {
		return fmt.Errorf("%w; %s", context.Cause(ctx), b.unfinished())
	}
	return nil
}

// submit submits the next command, if it may. The channel, which may be nil, says when another arrives.
func (b *batch) submit(ctx context.Context) (arrival <-chan time.Time) {
	soonest := time.Duration(math.MaxInt64)
	for i := range b.queues {
		q := &b.queues[i]
		if q.waiting || ctx.Err() != nil {
			break
		}
		if len(q.commands) == 0 {
			continue
		}
		c := q.commands[0]
		if wait := c.At - time.Since(b.began); wait > 0 {
			if wait < soonest {
				soonest = wait
				arrival = time.After(wait)
			}
			continue
		}
		q.commands = q.commands[1:]
		q.waiting = true
		b.open++
		go func() { b.ended <- b.runLine(ctx, c) }()
		break
	}
	return arrival
}

func (b *batch) count(ctx context.Context, o outcome) {
	b.open--
	switch {
	case o.err == nil:
		b.done++
	case ctx.Err() == nil:
		b.failed++
		b.reportFailure(o)
	default:
		b.stopped = append(b.stopped, o.Line)
	}
}
