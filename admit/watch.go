package admit

import (
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
)

const (
	reviewInterval = time.Second
	// A head of the queue is stalled when it has had no grant for this long, and for four times the longest partition.
	leastStall = 2 * time.Minute
)

// watcher is the state of the controller's background goroutine, which drives the monitor and warns of trouble.
type watcher struct {
	kick, quit, done chan struct{}
	idle, slow       atomic.Bool // it sleeps as if nothing ran; or longer than a new circuit allows

	stalls   [ledger.Priorities]stall
	squeezed bool
}

// A stall is how long the first waiter of one priority has had no grant.
type stall struct {
	turn             [2]int64
	since, warnAfter time.Duration
}

// wakeIfIdle is called when there is work to watch.
func (w *watcher) wakeIfIdle() {
	if w.idle.Load() && w.idle.Swap(false) {
		w.wake()
	}
}

// hurry ends a long sleep, because a partition that must be measured has started or ended.
// It waits a moment, or brief partitions would each cost a sample.
func (w *watcher) hurry() {
	if w.slow.Load() && w.slow.Swap(false) {
		time.AfterFunc(adapt.Fastest/5, w.wake)
	}
}

func (w *watcher) wake() {
	select {
	case w.kick <- struct{}{}:
	default:
	}
}

func (c *Controller) startWatching() {
	w := &c.watcher
	w.kick = make(chan struct{}, 1)
	w.quit = make(chan struct{})
	w.done = make(chan struct{})
	go func() {
		defer close(w.done)
		timer := time.NewTimer(0)
		defer timer.Stop()
		for reviewed := -reviewInterval; ; {
			select {
			case <-w.quit:
				return
			case <-w.kick:
			case <-timer.C:
			}
			// Set first, so that work that starts during the sample is not slept through.
			w.idle.Store(c.monitor != nil)
			w.slow.Store(true)
			next := c.monitor.tick()
			if next != adapt.Idle {
				w.idle.Store(false)
			}
			if next <= adapt.Fastest {
				w.slow.Store(false)
			}
			if now := c.engine.Now(); now-reviewed >= reviewInterval {
				reviewed = now
				c.review(now)
			}
			timer.Reset(next)
		}
	}()
}

func (c *Controller) review(now time.Duration) {
	// A critical circuit needs its reserve before its first job, even if its files came late.
	for _, cc := range c.circuits.criticals() {
		if fit := c.engine.Fit(cc.Circuit); !fit.HasSRS || fit.PCE != engine.File {
			for i := range cc.files {
				cc.files[i].toLookAt().start()
			}
		}
	}
	c.sizing.limit.start()
	c.limitHeap()
	c.monitor.advise()

	w, s := &c.watcher, c.engine.Stats()
	// An "auto" budget is always a little short, by what the system uses, and that is no news.
	// Work waits only now and then under a squeeze, so one is over when the room is back.
	if !w.squeezed && s.Blocked == ledger.Ceiling && s.Limit < s.Total-s.Total/20 {
		w.squeezed = true
		c.log.Warn("less than the budget can be used for now; work waits",
			"usable", size.Format(s.Limit), "total_budget", size.Format(s.Total), "unexplained", size.Format(c.monitor.unexplainedBytes()))
	} else if w.squeezed && s.Limit >= s.Total-s.Total/25 {
		w.squeezed = false
		c.log.Info("room has returned", "usable", size.Format(s.Limit))
	}
	if s.Waiting > 0 {
		c.warnOfStalls(now)
	}
}

// warnOfStalls watches every priority, since a stream of more urgent work may keep the queue moving for hours.
func (c *Controller) warnOfStalls(now time.Duration) {
	r := c.engine.Report(ledger.Shown)
	for _, h := range r.Heads {
		s := &c.watcher.stalls[h.Level]
		if h.Turn != s.turn || h.Reason == engine.Passed {
			*s = stall{h.Turn, now, leastStall}
		}
		if stalled := now - s.since; stalled >= max(s.warnAfter, 4*r.LongestRun) {
			s.warnAfter = 2 * stalled
			head := describe(h)
			c.log.Warn("the head of the queue has waited unusually long", "label", head.Label, "circuit", head.Circuit,
				"priority", head.Priority, "waited", h.Waited.Round(time.Second), "needs", size.Format(head.Bytes), "why", head.Why,
				"largest_holders", r.Holders.String())
		}
	}
}
