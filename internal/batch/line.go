package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/sys/proctree"
)

// An outcome is what became of a line, over all its runs.
type outcome struct {
	*workload.Command
	err      error
	attempts int
	peak     int64
	took     time.Duration
}

// A run is what became of one run of a command.
type run struct {
	output *capture // nil if it did not start
	peak   int64
	took   time.Duration
}

// A runError is the error of a run, as opposed to the controller's.
type runError struct{ error }

func (e runError) Unwrap() error { return e.error }

var errTimeout = errors.New("timed out")

func jobID(c *workload.Command) string { return cmp.Or(c.ID, "line "+strconv.Itoa(c.Line)) }

// runLine runs a command until it is done or has failed, prints its output and logs its end.
func (b *batch) runLine(ctx context.Context, c *workload.Command) outcome {
	start := sync.OnceFunc(func() { b.started <- c })
	defer start()

	var mu sync.Mutex
	o := outcome{Command: c}
	// A run that failed may yet be repeated, so its output waits until the line has ended.
	held := map[int]*capture{}
	job := admit.Job{
		ID: jobID(c), Circuit: c.Circuit, Partitions: c.Partitions,
		Priority: &c.Priority, WorkingSet: c.WorkingSet, Preemptible: c.Preemptible,
	}
	err := b.c.Run(ctx, job, func(ctx context.Context, g *admit.Grant) error {
		start()
		r, err := b.runOnce(ctx, c, g)
		mu.Lock()
		defer mu.Unlock()
		if r.output != nil {
			o.attempts++
			o.peak = max(o.peak, r.peak)
			o.took += r.took
			held[g.Partition()].discard()
			held[g.Partition()] = r.output
		}
		if err != nil {
			return runError{err}
		}
		delete(held, g.Partition())
		return b.print(r.output)
	})
	for _, output := range held {
		if ctx.Err() == nil {
			_ = b.print(output) // the line has failed already
		}
		output.discard()
	}
	o.err = explain(err, c)
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		o.err = context.Cause(ctx)
	}
	if ctx.Err() == nil || o.attempts > 0 {
		b.log.record(o)
	}
	return o
}

// print stops the batch if its output cannot be delivered.
func (b *batch) print(output *capture) error {
	err := b.out.print(output)
	if errors.Is(err, syscall.EPIPE) {
		b.cancel(Interrupted{syscall.SIGPIPE})
	} else if err != nil {
		b.cancel(err)
	}
	return err
}

func (b *batch) runOnce(ctx context.Context, c *workload.Command, g *admit.Grant) (run, error) {
	if err := b.slots.Acquire(ctx, 1); err != nil {
		return run{}, err
	}
	defer b.slots.Release(1)
	cmd, err := b.command(c)
	if err != nil {
		return run{}, err
	}
	cmd.Env = append(cmd.Env, "HEADROOM_PARTITION="+strconv.Itoa(g.Partition()))
	if b.needsGPU(c) {
		turn, err := g.GPU(ctx)
		if err != nil {
			return run{}, err
		}
		defer turn.Release()
		cmd.Env = append(cmd.Env, gpuVariable+"="+b.devices[turn.Device()])
	}
	b.running.Add(1)
	defer b.running.Add(-1)
	output := new(capture)
	cmd.Stdout = &output.stdout
	cmd.Stderr = &output.stderr

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	began := proctree.Now()
	if b.Timeout > 0 {
		go b.cancelWhenLate(ctx, began, cancel)
	}
	var report proctree.Report
	err = g.Exec(proctree.WithReport(ctx, &report), cmd)
	if errors.Is(err, errTimeout) {
		err = context.Cause(ctx)
	}
	return run{output, report.Peak, proctree.Now() - began}, cmp.Or(output.stdout.err, output.stderr.err, err)
}

// cancelWhenLate does not count the time for which the batch was suspended.
func (b *batch) cancelWhenLate(ctx context.Context, began time.Duration, cancel context.CancelCauseFunc) {
	for left := b.Timeout; left > 0; left = b.Timeout - (proctree.Now() - began) {
		select {
		case <-time.After(left):
		case <-ctx.Done():
			return
		}
	}
	cancel(fmt.Errorf("%w after %v", errTimeout, b.Timeout))
}

func (b *batch) command(c *workload.Command) (*exec.Cmd, error) {
	var cmd *exec.Cmd
	switch {
	case c.Argv != nil:
		program, err := findProgram(c)
		if err != nil {
			return nil, err
		}
		cmd = exec.Command(program, c.Argv[1:]...)
	case b.Shell == "" && runtime.GOOS == "windows":
		cmd = exec.Command("cmd", "/C", c.Shell)
	default:
		cmd = exec.Command(cmp.Or(b.Shell, "/bin/sh"), "-c", c.Shell)
	}
	if c.Dir != "" {
		// Start would blame the program for a folder that is missing.
		if _, err := os.Stat(c.Dir + "/."); err != nil {
			return nil, fmt.Errorf("cwd %s: %v", c.Dir, errors.Unwrap(err)) //nolint:errorlint // it is no missing program
		}
		cmd.Dir = c.Dir
	}
	cmd.Env = cmd.Environ()
	for name, value := range c.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd, nil
}

// findProgram searches the line's own PATH, if it has one. Package exec knows only this process's.
func findProgram(c *workload.Command) (string, error) {
	name := c.Argv[0]
	path, own := c.Env["PATH"]
	if !own || filepath.Base(name) != name {
		return name, nil
	}
	for _, dir := range filepath.SplitList(path) {
		if !filepath.IsAbs(dir) {
			dir, _ = filepath.Abs(filepath.Join(c.Dir, dir))
		}
		if program, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return program, nil
		}
	}
	return "", &exec.Error{Name: name, Err: exec.ErrNotFound}
}

// ExitStatus returns the status that a shell would give a command that ended with err. It is 0 only for nil.
func ExitStatus(err error) int {
	var exit *exec.ExitError
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errTimeout):
		return 124 // as timeout(1) has it
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return 127
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.ENOEXEC):
		return 126
	case !errors.As(err, &exit):
		return 1
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return signalled + int(status.Signal())
	}
	return exit.ExitCode()
}

// describe returns the start of a command, to know it by.
func describe(c *workload.Command) string {
	const most = 80
	s := cmp.Or(c.ID, c.Shell, strings.Join(c.Argv, " "))
	if len(s) > most {
		return strings.ToValidUTF8(s[:most], "") + "..."
	}
	return s
}
