package admit

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// reclaimPatience is how long work waits for the daemon's reclaim. Trimming tens of GiB takes seconds.
const reclaimPatience = 10 * time.Second

// guardReclaim keeps a reclaim that hangs or panics from stopping work.
func (c *Controller) guardReclaim(reclaim func()) *inquiry {
	return &inquiry{patience: reclaimPatience, ask: func() (err error) {
		ledger.Guard("reclaim", func() error { reclaim(); return nil }, func(failure error) {
			if err = failure; err != nil {
				c.log.Error("cannot reclaim memory", "error", err)
			}
		})
		return err
	}}
}

// reclaimCredited returns once credited bytes are no longer resident, on the Go heap or off it.
func (c *Controller) reclaimCredited(credited, total int64) {
	c.heap.Collect(credited, total)
	_ = inquire(c.engine.Context(), c.reclaim, nil)
}

func (c *Controller) reclaimIsNeedless(credited, total int64) bool {
	return c.reclaim == nil && c.heap.Needless(credited, total)
}

func (c *Controller) reclaimAll() { c.reclaimCredited(c.total.Load(), c.total.Load()) }
