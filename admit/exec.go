package admit

import (
	"context"
	"fmt"
	"os/exec"
	"slices"

	"github.com/headroom-go/headroom/internal/sys/proctree"
)

// Exec runs cmd as the partition's work, in place of cmd.Run, and measures the process and all that it
// starts. What they use beyond the grant is charged at once, and corrects the circuit's later partitions.
//
// They are killed when ctx ends, when the partition is preempted or released, and when the command's own
// process ends. Exec returns only once all have gone. The error is then that of cmd.Run, or else wraps why
// they were killed. A preemptible partition whose command dies of SIGKILL, or exits with status 137,
// counts as preempted by the kernel, and runs again with more.
//
// On Linux the command has a process group of its own, dies with the daemon, and is the kernel's first choice of victim.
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
	restore, err := g.h.cc.c.sharing.passOn(cmd)
	if err != nil {
		return err
	}
	defer restore()
	killed, err := proctree.Run(ctx, cmd, func(t *proctree.Tree) { g.h.cc.c.children.add(g, t) })
	switch {
	case err != nil && ctx.Err() != nil:
		return whyEnded(ctx)
	case killed && g.h.job.Preemptible:
		g.partition.Killed()
		g.interrupt()
		return fmt.Errorf("%w: %w", ErrPreempted, err)
	}
	return err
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
