package admit

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/monitor"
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
	dozing, slow     atomic.Bool // it sleeps as if nothing ran; or longer than a new circuit allows

	stalls   [ledger.Priorities]stall
	squeezed bool
	advised  map[string]int64

	mu      sync.Mutex
	learned map[string]monitor.Use // since advise last ran
}

// A stall is how long the first waiter of one priority has had no grant.
type stall struct {
	turn             [2]int64
	since, warnAfter time.Duration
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
		Probes: probes, Engine: c.engine, Margin: margin, Learned: c.learn,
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
	w.kick, w.quit, w.done, w.advised = make(chan struct{}, 1), make(chan struct{}), make(chan struct{}), map[string]int64{}
	go func() {
		defer close(w.done)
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
	}()
}

func (c *Controller) review(now time.Duration) {
	// A critical circuit needs its reserve before its first job, even if its files came late.
	for _, cc := range c.critical {
		if fit := c.engine.Fit(cc.Circuit); !fit.HasSRS || fit.PCE != engine.File {
			for i := range cc.files {
				cc.files[i].toLookAt().start()
			}
		}
	}
	c.sizing.limit.start()
	c.limitHeap()
	c.advise()

	w, s := &c.watcher, c.engine.Stats()
	// An "auto" budget is always a little short, by what the system uses, and that is no news.
	// Work waits only now and then under a squeeze, so one is over when the room is back.
	if !w.squeezed && s.Blocked == ledger.Ceiling && s.Limit < s.Total-s.Total/20 {
		w.squeezed = true
		c.log.Warn("less than the budget can be used for now; work waits",
			"usable", size.Format(s.Limit), "total_budget", size.Format(s.Total), "unexplained", size.Format(c.unexplained()))
	} else if w.squeezed && s.Limit >= s.Total-s.Total/25 {
		w.squeezed = false
		c.log.Info("room has returned", "usable", size.Format(s.Limit))
	}
	if s.Waiting > 0 {
		c.warnOfStalls(now)
	}
}

func (c *Controller) learn(id string, use monitor.Use) {
	c.keeper.Remember(id, use)
	w := &c.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.learned == nil {
		w.learned = map[string]monitor.Use{}
	}
	w.learned[id] = use
}

// advise logs the measured use that has not been logged yet.
func (c *Controller) advise() {
	w := &c.watcher
	w.mu.Lock()
	learned := w.learned
	w.learned = nil
	w.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(learned)) {
		if use, last := learned[id], w.advised[id]; use.Measured > use.WorkingSet && use.Measured > last+last/20 {
			w.advised[id] = use.Measured
			c.log.Warn("partitions use more than their working set, and are charged for it; put this in the config",
				"circuit", id, "estimate", size.Format(use.WorkingSet), "measured", size.Format(use.Measured),
				"working_set", monitor.Advice(use.Measured))
		}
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
		if stalled := now - s.since; stalled >= max(s.warnAfter, 4*time.Duration(c.longest.Load())) {
			s.warnAfter = 2 * stalled
			head := c.describe(h)
			c.log.Warn("the head of the queue has waited unusually long", "label", head.Label, "circuit", head.Circuit,
				"priority", head.Priority, "waited", h.Waited.Round(time.Second), "needs", size.Format(head.Bytes), "why", head.Why,
				"largest_holders", r.Holders.String())
		}
	}
}

func (c *Controller) unexplained() int64 {
	if c.monitor == nil {
		return 0
	}
	return c.monitor.Unexplained()
}
