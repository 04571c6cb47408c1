// Package proctree runs a command as a tree of processes that is measured and ended as one. It needs no privilege.
//
// Sizes are resident memory less mapped files, summed over the processes, so
// pages that several of them share after a fork count once for each.
package proctree

import (
	"context"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
)

// roots has the IDs of the processes that Run waits for.
var roots sync.Map

func isRoot(pid int) bool {
	_, ok := roots.Load(pid)
	return ok
}

// Children returns the size of all that descends from this process, other than the trees of [Run].
// A process that has gone meanwhile counts as nothing.
func Children() int64 { return children() }

// A Tree is a command's process and its descendants, those that have lost their parent included.
type Tree struct {
	mu      sync.Mutex
	members members
	ended   bool
}

// Resident returns the tree's size now.
func (t *Tree) Resident() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return 0
	}
	return t.members.resident()
}

func (t *Tree) kill() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ended {
		t.members.kill()
	}
}

// Run is cmd.Run, but calls started with the tree, kills the tree when ctx or the command's own process
// ends, and returns only once all of it has gone. It also reports whether someone else killed the
// command, which is how the kernel ends a process when memory runs out.
func Run(ctx context.Context, cmd *exec.Cmd, started func(*Tree)) (killed bool, err error) {
	var cancelled atomic.Bool
	if cancel := cmd.Cancel; cancel != nil {
		cmd.Cancel = func() error {
			cancelled.Store(true)
			return cancel()
		}
	}
	defer prepare(cmd)()
	if err := cmd.Start(); err != nil {
		return false, err
	}
	t, pid := new(Tree), cmd.Process.Pid
	roots.Store(pid, true)
	defer roots.Delete(pid)
	t.members.init(pid)
	started(t)

	stop := context.AfterFunc(ctx, t.kill)
	err = wait(cmd, func() {
		stop()
		t.kill()
	})
	t.mu.Lock()
	t.ended = true
	t.mu.Unlock()
	t.members.awaitEnd()
	return ctx.Err() == nil && !cancelled.Load() && diedOfKill(cmd), err
}

// diedOfKill also knows the status by which a shell passes SIGKILL on.
func diedOfKill(cmd *exec.Cmd) bool {
	if cmd.ProcessState == nil {
		return false
	}
	status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus)
	return status.Signaled() && status.Signal() == syscall.SIGKILL || status.ExitStatus() == 128+int(syscall.SIGKILL)
}
