package proctree

import (
	"cmp"
	"context"
	"math"
	"os/exec"
	"time"
)

// Grace is how long a tree has to clean up after SIGTERM, unless its command has a WaitDelay.
const Grace = 2 * time.Second

// stop returns once every process of the tree has gone.
func (t *Tree) stop(cmd *exec.Cmd) {
	if t.gone() {
		return
	}
	ctx := context.Background()
	grace := cmp.Or(cmd.WaitDelay, Grace)
	began := Now()
	t.mu.Lock()
	t.stopping = true
	t.mu.Unlock()
	t.Resume()

	// A command's own Cancel knows best how to stop it. SIGTERM is then only for what it leaves.
	if cmd.Cancel != nil && !t.rootExited() {
		go func() { _ = cmd.Cancel() }()
		await(ctx, grace, t.rootExited)
	}
	t.signal((*members).terminate)
	if await(ctx, grace-(Now()-began), t.gone) {
		return
	}
	await(ctx, math.MaxInt64, func() bool {
		t.signal((*members).kill)
		return t.gone()
	})
}

// Stopping reports whether the tree has been asked to stop.
func (t *Tree) Stopping() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stopping
}

// EndGrace kills the tree now, if it has been asked to stop.
func (t *Tree) EndGrace() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopping && !t.ended {
		t.members.kill()
	}
}

func (t *Tree) signal(send func(*members)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	send(&t.members)
}

func (t *Tree) rootExited() bool {
	select {
	case <-t.exited:
		return true
	default:
		return false
	}
}

func (t *Tree) gone() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.rootExited() && t.members.gone()
}

// await polls done until it is true, limit has passed or ctx has ended. It returns the last answer.
func await(ctx context.Context, limit time.Duration, done func() bool) bool {
	const longestPause = 20 * time.Millisecond
	began := Now()
	for pause := time.Millisecond; !done(); pause = min(2*pause, longestPause) {
		if ctx.Err() != nil || Now()-began >= limit {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
