// Package proctree runs a command as a tree of processes that is measured and ended as one. It needs no privilege.
//
// A tree's size is its resident memory less mapped files. A page that its processes share counts once.
//
// A tree is stopped with SIGTERM, and whatever is still there after [Grace] gets SIGKILL. That is
// also the end of what a command leaves running when its own process exits.
//
// All of this holds on Linux. Elsewhere the size is the plain sum of resident sizes, and Windows has no SIGTERM.
package proctree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync"
)

// ErrOutOfMemory is wrapped by the error of a command that failed after the kernel had killed one of its processes for memory.
var ErrOutOfMemory = errors.New("the kernel killed a process for lack of memory")

// ErrTerminal is the error of a command that the kernel had suspended for using the terminal. No one would ever resume it.
var ErrTerminal = errors.New("it waits for the terminal, as for a password, which a command in the background cannot use")

// Children returns the size of all that descends from this process, other than the trees of [Run].
// A process that has gone meanwhile counts as nothing.
func Children() int64 { return children() }

// A Tree is a command's process and its descendants, those that have lost their parent included.
type Tree struct {
	exited   <-chan struct{} // closed when the command's own process has ended
	prompted chan struct{}   // has a value once a member waits for the terminal

	mu       sync.Mutex
	members  members
	peak     int64
	paused   bool
	stopping bool
	ended    bool
}

// Resident returns the tree's size now.
func (t *Tree) Resident() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return 0
	}
	size := t.members.resident()
	t.peak = max(t.peak, size)
	if t.members.waitsForTerminal && !t.paused {
		select {
		case t.prompted <- struct{}{}:
		default:
		}
	}
	return size
}

// A Report is what [Run] has learnt of a command, however that ended.
type Report struct {
	Peak int64    // the most that [Tree.Resident] returned
	Left []string // the names of the processes that outlived the command, and were stopped
}

type reportKey struct{}

// WithReport returns a context under which [Run] also stores its report in r.
// It serves a caller that reaches Run only through a public function.
func WithReport(ctx context.Context, r *Report) context.Context {
	return context.WithValue(ctx, reportKey{}, r)
}

// Run is cmd.Run, but calls started with the tree, stops the tree when ctx or the command's own process
// ends, and returns only once all of it has gone. A command that was stopped has failed, whatever its status.
func Run(ctx context.Context, cmd *exec.Cmd, started func(*Tree)) (Report, error) {
	return run(ctx, cmd, nil, started)
}

// RunAttached is [Run] for a program that starts just this one command. The command stays in the program's
// process group, so it can use the terminal, and the shell's job control reaches it directly.
func RunAttached(ctx context.Context, cmd *exec.Cmd, started func(*Tree)) (Report, error) {
	return run(ctx, cmd, attach(), started)
}

func run(ctx context.Context, cmd *exec.Cmd, attached *attachment, started func(*Tree)) (Report, error) {
	if cmd.Cancel != nil {
		// The command's own context may end together with ctx.
		cmd.Cancel = sync.OnceValue(cmd.Cancel)
	}
	t, wait, err := begin(cmd, attached)
	if err != nil {
		return Report{}, err
	}
	started(t)

	var report Report
	var cause error
	select {
	case <-t.exited:
		report.Left, cause = t.awaitLeftovers(ctx, cmd.Args)
	case <-t.prompted:
		cause = ErrTerminal
	case <-ctx.Done():
		cause = ctx.Err()
	}
	t.stop(cmd)
	t.end(cmd.Process.Pid)
	err = wait()

	report.Peak = t.peak
	if r, ok := ctx.Value(reportKey{}).(*Report); ok {
		*r = report
	}
	if err != nil && t.members.killedForMemory {
		return report, fmt.Errorf("%w: %w", ErrOutOfMemory, err)
	}
	if errors.Is(cause, ErrTerminal) {
		return report, cause
	}
	return report, cmp.Or(err, cause)
}

// begin starts cmd, and makes its tree known to [Suspend] in the same step. The function is cmd.Wait, for when the tree has gone.
func begin(cmd *exec.Cmd, attached *attachment) (*Tree, func() error, error) {
	gate.RLock()
	defer gate.RUnlock()
	exited, wait, err := start(cmd, attached == nil)
	if err != nil {
		return nil, nil, err
	}
	t := &Tree{exited: exited, prompted: make(chan struct{}, 1)}
	t.members.init(cmd.Process.Pid, attached)
	trees.Store(cmd.Process.Pid, t)
	return t, wait, nil
}

func (t *Tree) end(root int) {
	trees.CompareAndDelete(root, t)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	t.members.close()
}

// trees has the *Tree of each command that runs, by the ID of its process.
var trees sync.Map

func isRoot(pid int) bool {
	_, ok := trees.Load(pid)
	return ok
}
