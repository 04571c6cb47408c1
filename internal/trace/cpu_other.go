//go:build !unix

package trace

import "time"

func cpuTime() time.Duration { return 0 }
