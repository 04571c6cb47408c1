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
