package trace

import (
	"runtime"
	"time"
)

// Busy returns the process's CPU time over the number of cores that it may use: how long it has
// kept the whole machine busy. It is zero where the system does not say.
func Busy() time.Duration { return cpuTime() / time.Duration(runtime.GOMAXPROCS(0)) }
