package admit

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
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
	if g.phase == released {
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

// The time between readings of the trees: while one is young or they could soon fill the room, while they
// grow at all, and at most. Between the last two it is a sixteenth of the time for which they have been steady.
const (
	closeWatch   = 2 * time.Millisecond
	growingWatch = 10 * time.Millisecond
	steadyWatch  = 125 * time.Millisecond
	youth        = 20 * time.Millisecond
)

// children tells the engine what the process trees of Exec use. Its goroutine runs only while there are any.
// Its lock comes after a grant's, and before the engine's.
type children struct {
	mu       sync.Mutex
	trees    map[*Grant][]*proctree.Tree
	timer    *time.Timer // of the goroutine, if it runs
	due      time.Duration
	youngest time.Duration // when the last was started
	readings []engine.Reading
}

func (ch *children) add(g *Grant, t *proctree.Tree) {
	e := g.h.cc.c.engine
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.trees == nil {
		ch.trees = map[*Grant][]*proctree.Tree{}
	}
	if ch.trees[g], ch.youngest = append(ch.trees[g], t), e.Now(); len(ch.trees[g]) == 1 {
		e.Measured(engine.Reading{Partition: g.partition})
	}
	if ch.timer == nil {
		ch.timer = time.NewTimer(closeWatch)
		go ch.watch(e, ch.timer)
	}
	ch.hurry(ch.youngest)
}

// remove leaves the partition watched until the next reading. Most are released before
// that, and must not seem meanwhile to use their whole charge, for which others would be stopped.
func (ch *children) remove(g *Grant) {
	e := g.h.cc.c.engine
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if _, ok := ch.trees[g]; ok {
		ch.trees[g] = nil
		e.Measured(engine.Reading{Partition: g.partition})
		ch.hurry(e.Now())
	}
}

func (ch *children) hurry(now time.Duration) {
	if ch.due > now+closeWatch {
		ch.wakeIn(closeWatch, now)
	}
}

func (ch *children) watch(e *engine.Engine, timer *time.Timer) {
	var before int64
	for readAt, grewAt := e.Now(), e.Now(); ; {
		<-timer.C
		ch.mu.Lock()
		for g, trees := range ch.trees {
			if trees == nil {
				delete(ch.trees, g)
				g.partition.Unwatch()
			}
		}
		if len(ch.trees) == 0 {
			ch.timer, ch.readings = nil, nil
			ch.mu.Unlock()
			return
		}
		sum := ch.read()
		room, now := e.Measured(ch.readings...), e.Now()
		grown := float64(sum - before)
		if grown >= float64(size.MiB) {
			grewAt = now
		}
		pause := min(max((now-max(grewAt, ch.youngest))/16, growingWatch), steadyWatch)
		// Leave time for a few readings before the room is gone at this rate.
		if now-ch.youngest < youth || grown*float64(4*growingWatch) > float64(max(room, size.MiB))*float64(now-readAt) {
			pause = closeWatch
		}
		before, readAt = sum, now
		ch.wakeIn(pause, now)
		ch.mu.Unlock()
	}
}

func (ch *children) wakeIn(pause, now time.Duration) {
	ch.due = now + pause
	ch.timer.Reset(pause)
}

// read is called with the lock. It returns the sum of the readings.
func (ch *children) read() (sum int64) {
	ch.readings = ch.readings[:0]
	for g, trees := range ch.trees {
		r := engine.Reading{Partition: g.partition}
		for _, t := range trees {
			r.Resident += t.Resident()
		}
		sum, ch.readings = sum+r.Resident, append(ch.readings, r)
	}
	return sum
}

func (ch *children) resident() int64 {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return ch.read()
}

// childrenEnded corrects cc by the peak of a partition's commands, before its memory is granted again.
func (m *monitor) childrenEnded(cc *served, peak, jobsWorkingSet int64, endedWell bool) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.circuits[cc.Circuit] == nil {
		return // it has been removed
	}
	before := cc.estimate.Memory()
	cc.estimate.ChildrenUsed(peak, jobsWorkingSet, endedWell)
	use := cc.estimate.Memory()
	if use == before || use.WorkingSet == 0 {
		return
	}
	m.c.engine.Correct(cc.Circuit, cc.estimate.Correction())
	if before.WorkingSet == 0 {
		m.sized(cc)
	}
	if m.learned(cc); !use.Auto && use.Children > max(use.WorkingSet, cc.advised)*21/20 {
		cc.advised = use.Children
		m.c.log.Warn("child processes use more than their working set, and are charged for it; put this in the config", "circuit", cc.ID,
			"estimate", size.Format(use.WorkingSet), "measured", size.Format(use.Children), "working_set", adapt.Advice(use.Children))
	}
}
