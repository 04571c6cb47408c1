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
