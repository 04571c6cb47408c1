package admit

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/monitor"
	"github.com/headroom-go/headroom/internal/recovery"
	"github.com/headroom-go/headroom/internal/size"
)

const (
	reviewInterval = time.Second
	// A head of the queue is stalled when it has had no grant for this long, and for four times the longest partition.
	leastStall = 2 * time.Minute
)

// watcher is the state of the controller's one background goroutine, which drives the
// monitor and does all the logging about it, so that no lock is held around a log handler.
type watcher struct {
	kick, quit   chan struct{}
	done         sync.WaitGroup
	dozing, slow atomic.Bool // it sleeps as if nothing ran; or longer than a new circuit allows

	turn      [2]uint64
	turnSince time.Duration
	warnAfter time.Duration
	squeezed  bool
	advised   map[*served]int64
}

// rouse ends a doze, because there is work to watch.
func (w *watcher) rouse() {
	if w.dozing.Load() && w.dozing.Swap(false) {
		w.wake()
	}
}

// hurry ends a long sleep, because a partition that must be measured has started.
func (w *watcher) hurry() {
	if w.slow.Load() && w.slow.Swap(false) {
		w.wake()
	}
}

func (w *watcher) wake() {
	select {
	case w.kick <- struct{}{}:
	default:
	}
}

func (c *Controller) adapt(probes monitor.Probes, margin int64) {
	m, err := monitor.New(monitor.Config{
		Probes: probes, Engine: c.engine, Margin: margin, Learned: c.keeper.Remember,
	})
	if err != nil {
		c.log.Warn("adaptive is off: cannot read this process's memory use", "error", err)
		return
	}
	c.monitor = m
	for _, cc := range c.sorted {
		cc.estimate = m.Watch(cc.Circuit, c.keeper.Use(cc.ID))
	}
	m.Tick() // the first jobs must already see a co-tenant
}

func (c *Controller) startWatching() {
	w := &c.watcher
	w.kick, w.quit, w.advised = make(chan struct{}, 1), make(chan struct{}), map[*served]int64{}
	w.done.Go(func() {
		timer := time.NewTimer(0)
		defer timer.Stop()
		reviewed, probeFailed := -reviewInterval, false
		for {
			select {
			case <-w.quit:
				return
			case <-w.kick:
			case <-timer.C:
			}
			next := reviewInterval
			if c.monitor != nil {
				var idle bool
				next, idle = c.monitor.Tick()
				w.dozing.Store(idle)
				w.slow.Store(next > monitor.Fastest)
				if err := c.monitor.Err(); err != nil && !probeFailed {
					probeFailed = true
					c.log.Warn("cannot read memory use; the last reading stands until it can be read again", "error", err)
				}
			}
			if now := c.engine.Now(); now-reviewed >= reviewInterval {
				reviewed = now
				c.review(now)
			}
			timer.Reset(next)
		}
	})
}

func (c *Controller) stopWatching() {
	close(c.watcher.quit)
	c.watcher.done.Wait()
	c.advise()
}

func (c *Controller) review(now time.Duration) {
	// A critical circuit needs its reserve before its first job, even if its files came late.
	for _, cc := range c.sorted {
		if cc.spec.Priority == budget.Critical && !c.engine.Fit(cc.Circuit).HasSRS {
			_ = cc.refresh()
		}
	}
	c.limitHeap()
	c.advise()

	w, s := &c.watcher, c.engine.Stats()
	// An "auto" budget is always a little short, by what the system uses, and that is no news.
	// Work waits only now and then under a squeeze, so one is over when the room is back.
	if !w.squeezed && s.Blocked == ledger.Squeezed && s.Limit < s.Total-s.Total/20 {
		w.squeezed = true
		c.log.Warn("less than the budget can be used for now; work waits",
			"usable", size.Format(s.Limit), "total_budget", size.Format(s.Total), "unexplained", size.Format(c.unexplained()))
	} else if w.squeezed && s.Limit >= s.Total-s.Total/25 {
		w.squeezed = false
		c.log.Info("room has returned", "usable", size.Format(s.Limit))
	}
	if s.Waiting > 0 {
		c.checkStall(now)
	}
}

// advise logs the measured use that has not been logged yet.
func (c *Controller) advise() {
	for _, cc := range c.sorted {
		used, last := cc.WorkingSet+c.engine.Fit(cc.Circuit).Measured, c.watcher.advised[cc]
		if used > cc.WorkingSet && used > last+last/20 {
			c.watcher.advised[cc] = used
			c.log.Warn("partitions use more than their working set, and are charged for it; put this in the config",
				"circuit", cc.ID, "estimate", size.Format(cc.WorkingSet), "measured", size.Format(used),
				"working_set", monitor.Advice(used))
		}
	}
}

func (c *Controller) checkStall(now time.Duration) {
	w, s := &c.watcher, c.engine.Snapshot()
	if s.Waiting == 0 || s.Head.Turn != w.turn || s.Head.Passed {
		w.turn, w.turnSince, w.warnAfter = s.Head.Turn, now, leastStall
		return
	}
	stalled := now - w.turnSince
	if stalled < max(w.warnAfter, 4*time.Duration(c.longest.Load())) {
		return
	}
	w.warnAfter = 2 * stalled
	head := describeHead(s)
	c.log.Warn("the head of the queue has waited unusually long", "label", head.Label, "circuit", head.Circuit,
		"waited", s.Head.Waited.Round(time.Second), "needs", size.Format(head.Bytes), "why", head.Why,
		"largest_holders", ledger.Largest(s.Holders))
}

func (c *Controller) unexplained() int64 {
	if c.monitor == nil {
		return 0
	}
	return c.monitor.Unexplained()
}

// recover sets the total to what the daemon's recent deaths allow, unless the daemon has resized it itself.
func (c *Controller) recover() {
	c.recovering.Lock()
	total, deaths := c.keeper.Budget(c.full)
	for _, cc := range c.sorted {
		if fit := c.engine.Fit(cc.Circuit); fit.HasSRS && fit.Least <= c.full {
			total = max(total, fit.Least)
		}
	}
	before, said := c.reduced, c.deaths
	mine := c.total.Load() == before
	if mine && total != before && c.engine.Resize(total) == nil {
		c.reduced = total
	}
	c.deaths = deaths
	c.recovering.Unlock()

	switch {
	case deaths > said:
		c.log.Warn("the last run died with work running, so the budget is reduced until work goes well",
			"deaths", deaths, "total_budget", size.Format(total), "full_budget", size.Format(c.full),
			"partitions_per_step_back", recovery.Stretch)
	case deaths < said && mine:
		c.log.Info("work has gone well, so the budget climbs back",
			"deaths", deaths, "total_budget", size.Format(total), "full_budget", size.Format(c.full))
	}
}
