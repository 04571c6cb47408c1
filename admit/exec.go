package admit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/proctree"
)

// Exec runs cmd as the partition's work, in place of cmd.Run, and measures the process and all that it
// starts. What they use beyond the grant is charged at once, and corrects the circuit's later partitions.
//
// They are stopped when ctx ends, and when the partition is preempted or released: SIGTERM, and two seconds
// later SIGKILL. The command's own Cancel and WaitDelay, if it has them, replace that signal and that time; the Cancel
// that [exec.CommandContext] sets kills at once. If memory is short meanwhile, other preemptible commands are
// paused, and if it runs out even so, SIGKILL comes sooner. The error then wraps why they were stopped,
// whatever the command's status. Exec returns only once all have gone.
//
// What is still running a second after the command's own process has ended is stopped too, with a warning.
// If that was the command's work, because it was busy or the script ended in "&", Exec fails.
//
// If the command fails after the kernel has killed one of its processes for lack of
// memory, a preemptible partition counts as preempted, and runs again with more.
//
// On Linux the command has a process group of its own, so it fails if it reads the
// terminal. Its processes die with the daemon, and are the kernel's first choice of victim.
func (g *Grant) Exec(ctx context.Context, cmd *exec.Cmd) error {
	ctx, kill := context.WithCancelCause(ctx)
	defer kill(nil)
	x := &command{kill: kill}
	if err := g.beginCommand(x); err != nil {
		return err
	}
	defer g.endCommand(x)
	if ctx.Err() != nil {
		return whyEnded(ctx)
	}
	c := g.h.cc.c
	restore, err := c.sharing.passOn(cmd)
	if err != nil {
		return err
	}
	defer restore()
	report, err := proctree.Run(ctx, cmd, func(t *proctree.Tree) { c.children.add(g, t) })
	if g.commands.overran.Load() {
		g.warnOfOverrun("a command that could not be stopped used more than its working set", report.Peak)
	}
	switch {
	case err == nil && len(report.Left) > 0:
		c.log.Warn("stopped what a command left running", "job", g.h.job.ID, "processes", strings.Join(report.Left, ", "))
	case err != nil && ctx.Err() != nil:
		return whyEnded(ctx)
	case errors.Is(err, proctree.ErrOutOfMemory) && g.h.job.Preemptible:
		g.partition.Killed()
		g.interrupt()
		return fmt.Errorf("%w: %w", ErrPreempted, err)
	}
	return err
}

// expectedSize is the working set that the grant was given for, or the whole budget if none is known.
func (g *Grant) expectedSize() int64 {
	return cmp.Or(g.h.job.WorkingSet, max(g.h.cc.workingSet(), 0), g.h.cc.c.total.Load())
}

func (g *Grant) warnOfOverrun(message string, used int64) {
	c := g.h.cc.c
	c.log.Warn(message, "job", g.h.job.ID, "working_set", size.Format(g.expectedSize()),
		"used", size.Format(used), "total_budget", size.Format(c.total.Load()))
}

// whyEnded wraps both the error of a context that has ended and its cause.
func whyEnded(ctx context.Context) error {
	if cause := context.Cause(ctx); cause != ctx.Err() { //nolint:errorlint // with no cause given, they are the same value
		return fmt.Errorf("%w: %w", ctx.Err(), cause)
	}
	return ctx.Err()
}

// A command is one call of Exec.
type command struct{ kill context.CancelCauseFunc }

// commands is a grant's use of Exec.
type commands struct {
	running []*command
	// release is put off until the last has ended, so that memory is credited only when it is free.
	release func()
	// overran says that they outgrew their working set while memory was short, and could not be stopped.
	overran atomic.Bool
}

func (cs *commands) kill(cause error) {
	for _, x := range cs.running {
		x.kill(cause)
	}
}

func (g *Grant) beginCommand(x *command) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.released {
		return errReleased
	}
	if g.partition.Stopped() != "" {
		x.kill(ErrPreempted)
	}
	if g.commands == nil {
		g.commands = new(commands)
	}
	g.commands.running = append(g.commands.running, x)
	return nil
}

func (g *Grant) endCommand(x *command) {
	g.mu.Lock()
	cs := g.commands
	cs.running = slices.DeleteFunc(cs.running, func(other *command) bool { return other == x })
	var release func()
	if len(cs.running) == 0 {
		g.h.cc.c.children.remove(g)
		release = cs.release
	}
	g.mu.Unlock()
	if release != nil {
		release()
	}
}
