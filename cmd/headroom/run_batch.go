package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

const progressInterval = 200 * time.Millisecond

// A batch feeds commands to a controller. It submits one only when those before it, and those more urgent,
// have started. So they start in order, and a million lines do not cost a million goroutines.
type batch struct {
	c     *admit.Controller
	out   *runOutput
	slots *semaphore.Weighted // critical work needs none of the controller's
	began time.Time

	// The rest belongs to the goroutine of run.
	lines                     [budget.Critical - budget.Low + 1]line // most urgent first
	total, open, done, failed int
	started, ended            chan outcome
}

// A line is the commands of one priority that have not been submitted, by arrival.
type line struct {
	commands []*workload.Command
	waiting  bool // the last that was submitted has not started
}

type outcome struct {
	*workload.Command
	err error
}

func newBatch(c *admit.Controller, out *runOutput, jobs int, commands []workload.Command) *batch {
	b := &batch{
		c: c, out: out, slots: semaphore.NewWeighted(int64(jobs)), began: time.Now(),
		total: len(commands), started: make(chan outcome), ended: make(chan outcome),
	}
	slices.SortStableFunc(commands, func(a, b workload.Command) int { return cmp.Compare(a.At, b.At) })
	for i := range commands {
		ln := b.line(&commands[i])
		ln.commands = append(ln.commands, &commands[i])
	}
	return b
}

func (b *batch) line(c *workload.Command) *line { return &b.lines[budget.Critical-c.Priority] }

// run returns when every command has ended, or when ctx has and no process is left.
func (b *batch) run(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	b.out.onError = cancel
	tick := time.NewTicker(progressInterval)
	defer tick.Stop()
	for b.done+b.failed < b.total && (ctx.Err() == nil || b.open > 0) {
		select {
		case <-b.submit(ctx):
		case o := <-b.started:
			b.line(o.Command).waiting = false
		case o := <-b.ended:
			b.count(ctx, o)
		case <-tick.C:
			b.showProgress()
		}
	}
	if ctx.Err() != nil {
		return fmt.Errorf("stopped with %d commands unfinished: %w", b.total-b.done-b.failed, context.Cause(ctx))
	}
	return nil
}

// submit submits the next command, if it may. The channel, which may be nil, says when another arrives.
func (b *batch) submit(ctx context.Context) (arrival <-chan time.Time) {
	soonest := time.Duration(math.MaxInt64)
	for i := range b.lines {
		ln := &b.lines[i]
		if ln.waiting || ctx.Err() != nil {
			break
		}
		if len(ln.commands) == 0 {
			continue
		}
		c := ln.commands[0]
		if wait := c.At - time.Since(b.began); wait > 0 {
			if wait < soonest {
				soonest, arrival = wait, time.After(wait)
			}
			continue
		}
		ln.commands, ln.waiting = ln.commands[1:], true
		b.open++
		go func() { b.ended <- outcome{c, b.runJob(ctx, c)} }()
		break
	}
	return arrival
}

func (b *batch) count(ctx context.Context, o outcome) {
	switch b.open--; {
	case o.err == nil:
		b.done++
	case ctx.Err() == nil:
		b.failed++
		cause := cmp.Or(errors.Unwrap(o.err), o.err) // without the job's name
		if inner := errors.Unwrap(cause); o.Partitions == 1 && strings.HasPrefix(cause.Error(), "partition 0: ") {
			cause = inner
		}
		b.out.note("line %d failed: %s: %s", o.Line, text.Show(cause.Error()), text.Show(abridge(o.Command)))
	}
}

func abridge(c *workload.Command) string {
	const most = 80
	s := cmp.Or(c.ID, c.Shell, strings.Join(c.Argv, " "))
	if len(s) > most {
		return strings.ToValidUTF8(s[:most], "") + "..."
	}
	return s
}

func (b *batch) runJob(ctx context.Context, c *workload.Command) error {
	start := sync.OnceFunc(func() { b.started <- outcome{Command: c} })
	defer start()
	// A run that failed may yet count as stopped, so its output waits until the job has ended.
	var mu sync.Mutex
	failed := map[int]*capture{}
	hold := func(partition int, output *capture) {
		mu.Lock()
		defer mu.Unlock()
		failed[partition].discard()
		if delete(failed, partition); output != nil {
			failed[partition] = output
		}
	}
	err := b.c.Run(ctx, admit.Job{
		ID: cmp.Or(c.ID, "line "+strconv.Itoa(c.Line)), Circuit: c.Circuit, Partitions: c.Partitions,
		Priority: &c.Priority, WorkingSet: c.WorkingSet, Preemptible: c.Preemptible,
	}, func(ctx context.Context, g *admit.Grant) error {
		start()
		hold(g.Partition(), nil)
		output, err := b.runOnce(ctx, c, g)
		switch {
		case err == nil:
			b.out.print(output)
		case errors.Is(err, admit.ErrPreempted), errors.Is(err, context.Canceled):
			output.discard()
		default:
			hold(g.Partition(), output)
		}
		return err
	})
	for _, output := range failed {
		b.out.print(output)
	}
	return err
}

func (b *batch) runOnce(ctx context.Context, c *workload.Command, g *admit.Grant) (*capture, error) {
	if err := b.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer b.slots.Release(1)
	argv := c.Argv
	switch {
	case argv != nil:
	case runtime.GOOS == "windows":
		argv = []string{"cmd", "/C", c.Shell}
	default:
		argv = []string{"/bin/sh", "-c", c.Shell}
	}
	cmd, output := exec.Command(argv[0], argv[1:]...), new(capture)
	cmd.Stdout, cmd.Stderr = &output.stdout, &output.stderr
	cmd.Env = append(os.Environ(), "HEADROOM_PARTITION="+strconv.Itoa(g.Partition()))
	cmd.WaitDelay = time.Minute // a daemon that it has started may keep the pipes for ever
	err := g.Exec(ctx, cmd)
	return output, cmp.Or(output.stdout.err, output.stderr.err, err)
}

func preemptions(s admit.Status) (n int64, lost time.Duration) {
	for _, c := range s.Circuits {
		n, lost = n+c.Preemptions.Count, lost+time.Duration(c.Preemptions.SumSecs*float64(time.Second))
	}
	return n, lost
}

func (b *batch) showProgress() {
	if terminalWidth(b.out.stderr) == 0 {
		return
	}
	s := b.c.Status()
	stopped, _ := preemptions(s)
	b.out.progress(fmt.Sprintf("%d/%d done, %d failed, %d running, %d stopped; %s of %s; %v", b.done, b.total, b.failed, s.Queue.Running,
		stopped, size.Format(s.Memory.UsedBytes), size.Format(s.Memory.TotalBytes), time.Since(b.began).Round(time.Second)))
}

func (b *batch) summarize(s admit.Status) {
	stopped, lost := preemptions(s)
	b.out.note("%d of %d done and %d failed in %v, with a budget of %s; runs stopped: %d, losing %v", b.done, b.total, b.failed,
		time.Since(b.began).Round(10*time.Millisecond), size.Format(s.Memory.TotalBytes), stopped, lost.Round(10*time.Millisecond))
	const mostLines = 10
	for _, c := range s.Circuits[:min(len(s.Circuits), mostLines)] {
		if c.ChargedBytes > 0 {
			b.out.note("a command of circuit %s is charged %s", text.Show(c.Circuit), size.Format(c.ChargedBytes))
		}
	}
}
