package admit

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// reclaimPatience is how long work waits for the daemon's reclaim. Trimming tens of GiB takes seconds.
const reclaimPatience = 10 * time.Second

// guardReclaim keeps a reclaim that hangs or panics from stopping work.
func (c *Controller) guardReclaim(reclaim func()) *boundedCall {
	return &boundedCall{patience: reclaimPatience, ask: func() (err error) {
		call := func() error {
			reclaim()
			return nil
		}
		ledger.Guard("reclaim", call, func(failure error) {
			err = failure
			if err != nil {
				c.log.Error("cannot reclaim memory", "error", err)
			}
		})
		return err
	}}
}

// reclaimCredited returns once credited bytes are no longer resident, on the Go heap or off it.
func (c *Controller) reclaimCredited(credited, total int64) {
	c.heap.Collect(credited, total)
	_ = c.reclaim.call(c.engine.Context())
}

func (c *Controller) reclaimIsNeedless(credited, total int64) bool {
	return c.reclaim == nil && c.heap.Needless(credited, total)
}

// reclaimAll returns all garbage to the system, however little there may be.
func (c *Controller) reclaimAll() {
	c.heap.CollectNow()
	_ = c.reclaim.call(c.engine.Context())
}
