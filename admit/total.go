package admit

import (
	"sync"
	"sync/atomic"

	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger/heap"
	"github.com/headroom-go/headroom/internal/recovery"
	"github.com/headroom-go/headroom/internal/size"
)

// sizing is how the total follows the host's limit and the daemon's deaths, until the daemon sets one itself.
type sizing struct {
	limit *boundedCall // reads the host's; nil unless the budget is "auto"

	mu     sync.Mutex
	full   int64 // the total before any is taken off for deaths
	least  int64 // the most that one partition of a circuit has needed, of those within full
	deaths int   // as last logged

	// Large jobs are those that fit only the full total. Each holds the total up to its need until it ends.
	large   map[*engine.Job]*heap.Node[int64]
	largest heap.Heap[int64] // their needs, the largest first
	reduced atomic.Bool      // it opened after a death; otherwise no job takes the lock
}

// followLimit raises an "auto" total when the host allows more. A lower limit is left to the
// monitor, which refuses no job for it.
func (c *Controller) followLimit(read func() (host.Memory, error)) *boundedCall {
	return &boundedCall{ask: func() error {
		mem, err := read()
		if err != nil {
			return err
		}
		total, err := c.cfg.TotalFor(mem.Limit)
		c.sizing.mu.Lock()
		raised := total > c.sizing.full
		c.sizing.full = max(c.sizing.full, total)
		c.sizing.mu.Unlock()
		if raised && c.fitTotal(c.circuits.sorted()...) {
			c.log.Info("the host allows more, so the budget grows", "total_budget", size.Format(c.total.Load()), "limit", size.Format(mem.Limit))
		}
		return err
	}}
}

// fitTotal sets the total to what recent deaths allow, but to no less than a partition of any of the
// given circuits, or of those given before. It returns false if the daemon has resized the budget itself.
func (c *Controller) fitTotal(changed ...*served) bool {
	s := &c.sizing
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cc := range changed {
		if fit := c.engine.Fit(cc.Circuit); fit.HasSRS && fit.Least <= s.full {
			s.least = max(s.least, fit.Least)
		}
	}
	total, deaths := c.keeper.Budget(s.full)
	total = max(total, s.least)
	followed := c.setTotal()
	if deaths > 0 {
		s.reduced.Store(true)
	}
	details := []any{"deaths", deaths, "total_budget", size.Format(total), "full_budget", size.Format(s.full)}
	if deaths > s.deaths {
		c.log.Warn("the last run died with work running, so the budget is reduced until work goes well",
			append(details, "partitions_per_step_back", recovery.Stretch)...)
	} else if deaths < s.deaths && followed {
		c.log.Info("work has gone well, so the budget climbs back", details...)
	}
	s.deaths = deaths
	return followed
}

// setTotal is called with the sizing locked.
func (c *Controller) setTotal() (followed bool) {
	return c.engine.SetTotal(max(c.usualTotal(), c.sizing.largest.Min()))
}

// usualTotal is the total while there is no large job. The sizing is locked.
func (c *Controller) usualTotal() int64 {
	total, _ := c.keeper.Budget(c.sizing.full)
	return max(total, c.sizing.least)
}

// needOf returns the total that one partition of j needs with the given working set,
// or 0 if the usual total will do or the full one will not. The sizing is locked.
func (c *Controller) needOf(j *engine.Job, workingSet int64) int64 {
	need := c.engine.LeastTotal(j.Circuit, workingSet, j.Priority)
	if need <= c.usualTotal() || need > c.sizing.full {
		return 0
	}
	return need
}

// fitCircuit keeps deaths from refusing a circuit at its own size, for Capacity and Preload.
// Its measured size or the critical reserve may have grown since fitTotal was given it.
func (c *Controller) fitCircuit(cc *served) {
	s := &c.sizing
	if !s.reduced.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if need := c.needOf(&engine.Job{Circuit: cc.Circuit, Priority: cc.Priority}, 0); need > 0 {
		s.least = need
		c.setTotal()
	}
}

// fitJob keeps deaths from refusing a job. For a large one the total rises just far enough, so it runs alone.
func (c *Controller) fitJob(j *engine.Job) {
	s := &c.sizing
	if !s.reduced.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if need := c.needOf(j, j.WorkingSet); need > 0 {
		c.holdTotal(j, need)
	}
}

// fitRerun keeps deaths from refusing a partition that was stopped when it used peak. A large one
// gets the full total, since it was still growing, and with just enough it would be stopped again.
func (c *Controller) fitRerun(j *engine.Job, peak int64) {
	s := &c.sizing
	if !s.reduced.Load() || peak <= j.WorkingSet {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.needOf(j, peak) > 0 {
		c.holdTotal(j, s.full)
	}
}

// holdTotal keeps the total at need or more until j ends. The sizing is locked.
func (c *Controller) holdTotal(j *engine.Job, need int64) {
	s := &c.sizing
	if s.large == nil {
		s.large = map[*engine.Job]*heap.Node[int64]{}
	}
	if s.large[j] == nil {
		s.large[j] = new(heap.Node[int64])
	}
	s.largest.Put(s.large[j], need, -need)
	c.setTotal()
}

// releaseTotal lets the total fall again, if j was a large job.
func (c *Controller) releaseTotal(j *engine.Job) {
	s := &c.sizing
	if !s.reduced.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if node := s.large[j]; node != nil {
		node.Remove()
		delete(s.large, j)
		c.setTotal()
	}
}
