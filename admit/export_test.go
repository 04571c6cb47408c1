package admit

import "github.com/headroom-go/headroom/budget/host"

// OnEmptyHost lets external tests speak of GiB with adaptive on: the host allows limit, and nothing is resident.
func OnEmptyHost(limit func() int64) Option {
	return func(o *options) {
		o.probes = probes{
			resident: func() (int64, error) { return 0, nil },
			heap:     func() int64 { return 0 },
			host:     func() (host.Memory, error) { return host.Memory{Limit: limit(), Room: limit()}, nil },
		}
	}
}

// OnHost is OnEmptyHost with a resident size, of which heap is the Go runtime's.
func OnHost(limit int64, resident, heap func() int64) Option {
	return func(o *options) {
		o.probes = probes{
			resident: func() (int64, error) { return resident(), nil },
			heap:     heap,
			host:     func() (host.Memory, error) { return host.Memory{Limit: limit, Room: max(limit-resident(), 0)}, nil },
		}
	}
}

// Changed returns a channel that is closed at the engine's next change.
func Changed(c *Controller) <-chan struct{} { return c.engine.Changed() }

// OnSharedHost is OnEmptyHost with a resident size, beside other processes that use some of the limit too.
func OnSharedHost(limit int64, resident, others func() int64) Option {
	return func(o *options) {
		o.probes = probes{
			resident: func() (int64, error) { return resident(), nil },
			heap:     func() int64 { return 0 },
			host: func() (host.Memory, error) {
				return host.Memory{Limit: limit, Room: max(limit-resident()-others(), 0)}, nil
			},
		}
	}
}
