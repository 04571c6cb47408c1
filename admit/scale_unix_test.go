//go:build unix

package admit_test

import (
	"runtime/debug"
	"syscall"
	"testing"
	"time"

	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func BenchmarkIdleBesideIdleKeys(b *testing.B) {
	cpu := func() time.Duration {
		var u syscall.Rusage
		lt.Is(b, syscall.Getrusage(syscall.RUSAGE_SELF, &u), nil)
		return time.Duration(u.Utime.Nano() + u.Stime.Nano())
	}
	atSizes(b, 100, 100_000, func(b *testing.B, n int, adaptive bool) {
		c := openScaled(b, b.TempDir(), 1, 10, adaptive)
		defer c.Close()
		idleKeys(b, c, n, 1, nil)
		debug.FreeOSMemory() // or the setup's garbage is counted
		before := cpu()
		for b.Loop() {
			time.Sleep(2 * time.Second)
		}
		b.ReportMetric(100*float64(cpu()-before)/float64(b.Elapsed()), "%core")
	})
}
