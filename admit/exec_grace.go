package admit

import (
	"cmp"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/proctree"
)

// A cleanup is the time in which stopped commands clean up while memory is short.
//
// A command is stopped for memory only milliseconds before the others would fill the budget, which is too
// little to clean up in. So the others are paused meanwhile, and the grace ends only if memory runs out even so.
type cleanup struct {
	began time.Duration
	most  int64 // the most leeway since then
}

// floor takes in a reading, and returns the leeway below which the grace ends: a fortieth of the budget. But use may
// always grow by that much from its lowest, since cleaning up takes memory too, and a kill would not undo an earlier peak.
// The first reading is not enough to go by. It may count a command that has gone, and whose grant is not yet released.
func (s *cleanup) floor(leeway, total int64) int64 {
	s.most = max(s.most, leeway)
	margin := total / 40
	return min(margin, s.most-margin)
}

// guardGrace follows each reading, which has left so much room before work is stopped.
func (ch *children) guardGrace(e *engine.Engine, room int64) {
	var stopping, others []*watchedTree
	if room < 0 {
		stopping, others = ch.sortTrees()
	}
	if len(stopping) == 0 {
		ch.cleanup = nil
		ch.resumeOne(e.Now())
		return
	}
	leeway := e.Leeway()
	if ch.cleanup == nil {
		ch.cleanup = &cleanup{began: e.Now(), most: leeway}
	}
	floor := ch.cleanup.floor(leeway, e.Stats().Total)
	// A command with a long WaitDelay, or one that cannot die, must not hold up the others for long.
	if now := e.Now(); now-ch.cleanup.began < proctree.Grace {
		for _, t := range others {
			t.Pause()
		}
		ch.youngest = now
	} else {
		ch.resumeOne(now)
	}

	slices.SortFunc(stopping, func(a, b *watchedTree) int { return cmp.Compare(b.size, a.size) })
	for _, t := range stopping {
		if leeway < floor {
			t.EndGrace()
			leeway += t.size
		}
	}
}

// sortTrees returns the trees whose end will free memory, and those that may be paused for them.
// A shell that has lost its prover, and is only removing files, is neither.
func (ch *children) sortTrees() (stopping, others []*watchedTree) {
	for g, trees := range ch.trees {
		preempted := g.partition.Stopped() != ""
		mayPause := g.h.job.Preemptible && g.h.job.Priority < ledger.Critical
		for _, t := range trees {
			switch {
			case preempted || t.Stopping():
				if t.size >= size.MiB {
					stopping = append(stopping, t)
				}
			case mayPause:
				others = append(others, t)
			}
		}
	}
	return stopping, others
}

// resumeOne is called at each reading. If all were resumed at once, they would take
// every core and fill the room that has just been freed before the next one.
func (ch *children) resumeOne(now time.Duration) {
	for _, trees := range ch.trees {
		for _, t := range trees {
			if t.Resume() {
				ch.youngest = now
				return
			}
		}
	}
}
