package admit

import (
	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/monitor"
	"github.com/headroom-go/headroom/internal/sys/goheap"
	"github.com/headroom-go/headroom/internal/sys/highwater"
)

// OnEmptyHost lets external tests speak of GiB with adaptive on: the host allows limit, and nothing is resident.
func OnEmptyHost(limit func() int64) Option {
	return func(o *options) {
		o.probes = monitor.Probes{
			Resident: func() (int64, error) { return 0, nil },
			Heap:     func() goheap.Sizes { return goheap.Sizes{} },
			Mark:     func() highwater.Mark { return highwater.Mark{} },
			Host:     func() (host.Memory, error) { return host.Memory{Limit: limit(), Room: limit()}, nil },
		}
	}
}
