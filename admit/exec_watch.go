package admit

import (
	"sync"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/proctree"
)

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
	trees    map[*Grant][]*watchedTree
	timer    *time.Timer // of the goroutine, if it runs
	due      time.Duration
	youngest time.Duration // when the last was started, paused or resumed
	sum      int64         // of the last readings
	cleanup  *cleanup      // nil unless a tree is cleaning up while memory is short
}

type watchedTree struct {
	*proctree.Tree
	size int64 // at the last reading
}

func (ch *children) add(g *Grant, t *proctree.Tree) {
	e := g.h.cc.c.engine
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.trees == nil {
		ch.trees = map[*Grant][]*watchedTree{}
	}
	if len(ch.trees[g]) == 0 {
		e.Measured(engine.Reading{Partition: g.partition})
	}
	ch.trees[g] = append(ch.trees[g], &watchedTree{Tree: t})
	ch.youngest = e.Now()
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

func (ch *children) wakeIn(pause, now time.Duration) {
	ch.due = now + pause
	ch.timer.Reset(pause)
}

func (ch *children) watch(e *engine.Engine, timer *time.Timer) {
	var before int64
	readAt := e.Now()
	grewAt := readAt
	for range timer.C {
		ch.mu.Lock()
		ch.forgetEnded()
		if len(ch.trees) == 0 {
			ch.timer = nil
			ch.cleanup = nil
			ch.mu.Unlock()
			return
		}
		room := e.Measured(ch.read()...)
		now := e.Now()
		grown := ch.sum - before
		ch.guardGrace(e, room)
		if room < 0 {
			ch.warnOfOverruns()
		}

		if grown >= size.MiB {
			grewAt = now
		}
		pause := min(max((now-max(grewAt, ch.youngest))/16, growingWatch), steadyWatch)
		// Leave time for a few readings before the room is gone at this rate.
		soon := float64(grown) * float64(4*growingWatch) / float64(max(now-readAt, closeWatch))
		if now-ch.youngest < youth || soon > float64(max(room, size.MiB)) {
			pause = closeWatch
		}
		before = ch.sum
		readAt = now
		ch.wakeIn(pause, now)
		ch.mu.Unlock()
	}
}

func (ch *children) forgetEnded() {
	for g, trees := range ch.trees {
		if trees == nil {
			delete(ch.trees, g)
			goesOn := g.partition.Unwatch()
			if goesOn {
				g.h.cc.c.watcher.hurry() // it samples seldom while all work is in commands
			}
		}
	}
}

// read is called with the lock.
func (ch *children) read() []engine.Reading {
	readings := make([]engine.Reading, 0, len(ch.trees))
	ch.sum = 0
	for g, trees := range ch.trees {
		r := engine.Reading{Partition: g.partition}
		for _, t := range trees {
			t.size = t.Resident()
			r.Resident += t.size
		}
		ch.sum += r.Resident
		readings = append(readings, r)
	}
	return readings
}

// warnOfOverruns names the commands that are to blame for a shortage, and that no one will stop.
// It does not wait for their end, which the daemon may not live to see.
func (ch *children) warnOfOverruns() {
	for g, trees := range ch.trees {
		if g.h.job.Preemptible || g.commands.overran.Load() {
			continue
		}
		var used int64
		for _, t := range trees {
			used += t.size
		}
		if expected := g.expectedSize(); used > expected+expected/10 {
			g.commands.overran.Store(true)
			g.warnOfOverrun("memory is short, and a command that cannot be stopped has outgrown its working set", used)
		}
	}
}

// resident returns what all the trees use now, and whether that is just what they used at the reading before.
func (ch *children) resident() (sum int64, steady bool) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	before := ch.sum
	ch.read()
	return ch.sum, ch.sum == before
}
