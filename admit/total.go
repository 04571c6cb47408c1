package admit

import (
	"sync"

	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/recovery"
	"github.com/headroom-go/headroom/internal/size"
)

// sizing is how the total follows the host's limit and the daemon's deaths, until the daemon sets one itself.
type sizing struct {
	limit *inquiry // reads the host's; nil unless the budget is "auto"

	mu     sync.Mutex
	full   int64 // the total before any is taken off for deaths
	least  int64 // the most that one partition of a circuit has needed, of those within full
	deaths int   // as last logged
}

// followLimit raises an "auto" total when the host allows more. A lower limit is left to the
// monitor, which refuses no job for it.
func (c *Controller) followLimit(read func() (host.Memory, error)) *inquiry {
	return &inquiry{ask: func() error {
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
	followed := c.engine.SetTotal(total)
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
