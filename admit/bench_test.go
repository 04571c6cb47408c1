package admit_test

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/synth"
)

// benchController has the default settings, and room for 16 partitions of its circuit "c".
func benchController(b *testing.B, srsBytes int64) *admit.Controller {
	cfg := admit.DefaultConfig()
	cfg.TotalBudget, cfg.ParamCache = srsBytes+16*64*size.MiB, b.TempDir()
	cfg.Circuits["c"] = admit.Circuit{SRSFile: "c.params", WorkingSet: 64 * size.MiB, Partitions: 1}
	if err := synth.WriteSRS(filepath.Join(cfg.ParamCache, "c.params"), srsBytes); err != nil {
		b.Fatal(err)
	}
	c, err := admit.Open(cfg, admit.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		if err := c.Close(); err != nil {
			b.Error(err)
		}
	})
	return c
}

// benchRun times jobs one after another, each of which does nothing in each of its partitions.
func benchRun(b *testing.B, partitions, queued int) {
	c, ctx := benchController(b, size.MiB), context.Background()
	if queued > 0 {
		// A request at the head of the low-priority queue that cannot fit keeps the backlog waiting.
		pin, _ := c.Budget().TryAcquire(1)
		defer pin.Release()
		blocked, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() {
			_, _ = c.Budget().Reserve(blocked, budget.Request{Bytes: c.Budget().Stats().Total, Priority: budget.Low})
		}()
		for c.Budget().Stats().Waiting == 0 {
			time.Sleep(time.Millisecond)
		}
		for range queued {
			if _, err := c.Submit(admit.Job{Circuit: "c", Priority: low}); err != nil {
				b.Fatal(err)
			}
		}
	}
	b.ReportAllocs()
	for b.Loop() {
		if err := c.Run(ctx, admit.Job{Circuit: "c", Partitions: partitions}, func(context.Context, *admit.Grant) error { return nil }); err != nil {
			b.Fatal(err)
		}
	}
	if waiting := c.Status().Queue.Jobs; waiting != queued {
		b.Errorf("%d jobs are queued, want %d", waiting, queued)
	}
}

// BenchmarkRun's peer starts a goroutine for each partition, gated by x/sync/semaphore.
func BenchmarkRun(b *testing.B) {
	for _, partitions := range []int{1, 10} {
		b.Run(fmt.Sprintf("partitions=%d/impl=peer", partitions), func(b *testing.B) {
			s, ctx := semaphore.NewWeighted(16), context.Background()
			b.ReportAllocs()
			for b.Loop() {
				var wg sync.WaitGroup
				for range partitions {
					if err := s.Acquire(ctx, 1); err != nil {
						b.Fatal(err)
					}
					wg.Go(func() { s.Release(1) })
				}
				wg.Wait()
			}
		})
		b.Run(fmt.Sprintf("partitions=%d/impl=headroom", partitions), func(b *testing.B) { benchRun(b, partitions, 0) })
	}
}

// BenchmarkRunWith100000Queued's peer is Run with none queued.
func BenchmarkRunWith100000Queued(b *testing.B) {
	for _, partitions := range []int{1, 10} {
		b.Run(fmt.Sprintf("partitions=%d/impl=peer", partitions), func(b *testing.B) { benchRun(b, partitions, 0) })
		b.Run(fmt.Sprintf("partitions=%d/impl=headroom", partitions), func(b *testing.B) { benchRun(b, partitions, 100_000) })
	}
}

// BenchmarkReleaseBesideALoad times single releases while a 1 GiB SRS is loaded and unmapped over and
// over. Its peer does the same to a second controller: the machine is as busy, but no lock is shared.
func BenchmarkReleaseBesideALoad(b *testing.B) {
	churned := benchController(b, size.GiB)
	run := func(c *admit.Controller) func(*testing.B) {
		return func(b *testing.B) {
			var took []time.Duration
			for b.Loop() {
				var done atomic.Bool
				go func() {
					defer done.Store(true)
					if err := churned.Preload(context.Background(), "c"); err != nil || churned.Evict("c") != nil {
						b.Error("cannot load and evict:", err)
					}
				}()
				for !done.Load() {
					r, ok := c.Budget().TryAcquire(1)
					start := time.Now()
					if r.Release(); ok {
						took = append(took, time.Since(start))
					}
					time.Sleep(100 * time.Microsecond)
				}
			}
			slices.Sort(took)
			b.ReportMetric(float64(took[len(took)/2]), "ns/op")
			b.ReportMetric(float64(took[len(took)*99/100]), "p99-ns/op")
		}
	}
	b.Run("impl=peer", run(benchController(b, size.MiB)))
	b.Run("impl=headroom", run(churned))
}
