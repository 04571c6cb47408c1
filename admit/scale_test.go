package admit_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/evict"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// Each benchmark here runs at two sizes, to show how a cost grows.

func atSizes(b *testing.B, small, large int, f func(b *testing.B, n int, adaptive bool)) {
	for _, adaptive := range []bool{false, true} {
		for _, n := range []int{small, large} {
			b.Run(fmt.Sprintf("adaptive=%v/n=%d", adaptive, n), func(b *testing.B) { f(b, n, adaptive) })
		}
	}
}

// openScaled opens the circuits "0", "1" and so on, whose SRS and working set are 1 GiB each.
func openScaled(b *testing.B, dir string, circuits int, total int64, adaptive bool) *admit.Controller {
	cfg := admit.DefaultConfig()
	cfg.TotalBudget, cfg.Adaptive, cfg.ParamCache, cfg.SynthesisSlots = total*gib, adaptive, dir, 100_000
	clear(cfg.Circuits)
	for i := range circuits {
		cfg.Circuits[fmt.Sprint(i)] = admit.Circuit{SRSFile: "key", WorkingSet: gib, Partitions: 1}
	}
	lt.Is(b, os.WriteFile(filepath.Join(dir, "key"), nil, 0o600), nil)
	c, err := admit.Open(cfg, admit.WithLogger(slog.New(slog.DiscardHandler)), admit.OnEmptyHost(func() int64 { return 2 * total * gib }),
		admit.WithSRSLoader(&admit.Loader[int]{
			Size: func(admit.File) int64 { return gib },
			Load: func(context.Context, admit.File) (int, error) { return 0, nil },
		}))
	lt.Is(b, err, nil)
	return c
}

// idleKeys leaves n idle keys of the given size in a cache on c's budget.
func idleKeys(b *testing.B, c *admit.Controller, n int, each int64, tryClose func(int) bool) {
	cache, err := evict.New(c.Budget(), evict.Loader[int, int]{
		Size:     func(int) (int64, error) { return each, nil },
		Load:     func(_ context.Context, key int) (int, error) { return key, nil },
		TryClose: tryClose,
	})
	lt.Is(b, err, nil)
	for key := range n {
		lease, err := cache.Get(b.Context(), key)
		lt.Is(b, err, nil)
		lease.Release()
	}
}

// Each operation adds the circuits as a server does that learns of one from a job's failure, and then removes them.
func BenchmarkCircuitsComeAndGo(b *testing.B) {
	atSizes(b, 1000, 10_000, func(b *testing.B, n int, adaptive bool) {
		c := openScaled(b, b.TempDir(), 0, 10, adaptive)
		defer c.Close()
		for b.Loop() {
			for i := range n {
				job := admit.Job{Circuit: fmt.Sprint("circuit-", i)}
				lt.Is(b, c.Run(b.Context(), job, nothing), admit.ErrUnknownCircuit)
				lt.Is(b, c.AddCircuit(job.Circuit, admit.Circuit{SRSFile: "key", WorkingSet: gib}), nil)
				lt.Is(b, c.Run(b.Context(), job, nothing), nil)
			}
			for i := range n {
				lt.Is(b, c.RemoveCircuit(fmt.Sprint("circuit-", i)), nil)
			}
		}
	})
}

func nothing(context.Context, *admit.Grant) error { return nil }

// The deadline is 100 ms of each operation.
func BenchmarkWaitersMissADeadlineBesideIdleKeys(b *testing.B) {
	atSizes(b, 2000, 20_000, func(b *testing.B, n int, adaptive bool) {
		c := openScaled(b, b.TempDir(), 1, 10, adaptive)
		defer c.Close()
		idleKeys(b, c, n, 1, nil)
		held, _ := c.Budget().TryAcquire(9 * gib)
		defer held.Release()
		for b.Loop() {
			ctx, cancel := context.WithTimeout(b.Context(), 100*time.Millisecond)
			var wg sync.WaitGroup
			for i := range 300 {
				wg.Go(func() {
					var err error
					if i%2 == 0 {
						err = c.Run(ctx, admit.Job{Circuit: "0"}, nothing)
					} else {
						_, err = c.Budget().Acquire(ctx, 2*gib)
					}
					if err == nil || err.Error() == "" {
						b.Error("a waiter did not miss its deadline")
					}
				})
			}
			wg.Wait()
			cancel()
		}
	})
}

func BenchmarkAJobEvictsKeys(b *testing.B) {
	var mu sync.Mutex
	for _, c := range []struct {
		name     string
		tryClose func(int) bool
	}{
		{"lock=none", nil},
		{"lock=shared", func(int) bool {
			if !mu.TryLock() {
				return false
			}
			defer mu.Unlock()
			runtime.Gosched() // as a system call would, so the others miss
			return true
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			tryClose := c.tryClose
			atSizes(b, 4000, 40_000, func(b *testing.B, n int, adaptive bool) {
				dir := b.TempDir()
				for b.Loop() {
					b.StopTimer()
					c := openScaled(b, dir, 1, 2, adaptive)
					idleKeys(b, c, n, 2*gib/int64(n), tryClose)
					b.StartTimer()
					lt.Is(b, c.Run(b.Context(), admit.Job{Circuit: "0"}, nothing), nil)
					b.StopTimer()
					b.ReportMetric(float64(c.Status().TryLockMisses), "misses")
					lt.Is(b, c.Close(), nil)
					b.StartTimer()
				}
			})
		})
	}
}

func BenchmarkOneJobForEachCircuit(b *testing.B) {
	for _, room := range []int64{20, 10_000} {
		b.Run(fmt.Sprintf("room=%d", room), func(b *testing.B) {
			atSizes(b, 250, 2500, func(b *testing.B, n int, adaptive bool) {
				dir := b.TempDir()
				for b.Loop() {
					c := openScaled(b, dir, n, room, adaptive)
					var wg sync.WaitGroup
					for i := range n {
						wg.Go(func() {
							if err := c.Run(b.Context(), admit.Job{Circuit: fmt.Sprint(i)}, nothing); err != nil {
								b.Error(err)
							}
						})
					}
					wg.Wait()
					lt.Is(b, c.Close(), nil)
				}
			})
		})
	}
}

func BenchmarkPartitionsRunningAtOnce(b *testing.B) {
	atSizes(b, 2000, 20_000, func(b *testing.B, n int, adaptive bool) {
		c := openScaled(b, b.TempDir(), 1, 4*int64(n), adaptive)
		defer c.Close()
		for b.Loop() {
			var all sync.WaitGroup
			all.Add(n)
			lt.Is(b, c.Run(b.Context(), admit.Job{Circuit: "0", Partitions: n}, func(_ context.Context, g *admit.Grant) error {
				all.Done()
				all.Wait()
				g.ProveStarted()
				return nil
			}), nil)
		}
	})
}

func BenchmarkStatusBesideIdleKeys(b *testing.B) {
	atSizes(b, 100, 100_000, func(b *testing.B, n int, adaptive bool) {
		c := openScaled(b, b.TempDir(), 1, 10, adaptive)
		defer c.Close()
		idleKeys(b, c, n, 1, nil)
		for b.Loop() {
			lt.Equal(b, "used", c.Status().Memory.UsedBytes, int64(n))
		}
	})
}

func BenchmarkStatusAfterHoldsAreReleased(b *testing.B) {
	atSizes(b, 100, 1_000_000, func(b *testing.B, n int, adaptive bool) {
		c := openScaled(b, b.TempDir(), 1, 10, adaptive)
		defer c.Close()
		holds := make([]budget.Reservation, n)
		for i := range holds {
			holds[i], _ = c.Budget().TryAcquire(1)
		}
		for _, r := range holds {
			r.Release()
		}
		for b.Loop() {
			lt.Equal(b, "peak", c.Status().Memory.PeakBytes, int64(n))
		}
	})
}
