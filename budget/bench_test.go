package budget_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/semaphore"

	"github.com/headroom-go/headroom/budget"
)

// Each benchmark has impl=peer, which is x/sync/semaphore, and impl=headroom, for benchstat -col /impl.

func benchBudget(b *testing.B, total int64) *budget.Budget {
	bud, err := budget.New(total)
	if err != nil {
		b.Fatal(err)
	}
	return bud
}

// share splits b.N rounds among goroutines.
func share(b *testing.B, goroutines int, rounds func(n int)) {
	b.ReportAllocs()
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(func() { rounds(b.N/goroutines + 1) })
	}
	wg.Wait()
}

func benchAcquire(b *testing.B, goroutines int, room int64, holding func()) {
	ctx := context.Background()
	b.Run("impl=peer", func(b *testing.B) {
		s := semaphore.NewWeighted(room)
		share(b, goroutines, func(n int) {
			for range n {
				if err := s.Acquire(ctx, 1); err != nil {
					b.Error(err)
				}
				holding()
				s.Release(1)
			}
		})
	})
	b.Run("impl=headroom", func(b *testing.B) {
		bud := benchBudget(b, room)
		share(b, goroutines, func(n int) {
			for range n {
				r, err := bud.Acquire(ctx, 1)
				if err != nil {
					b.Error(err)
				}
				holding()
				r.Release()
			}
		})
	})
}

func BenchmarkAcquire(b *testing.B) {
	for _, goroutines := range []int{1, 2, 8, 64} {
		b.Run(fmt.Sprint("goroutines=", goroutines), func(b *testing.B) { benchAcquire(b, goroutines, 1<<30, func() {}) })
	}
}

// With fewer cores than room, holders that never yield seldom fill it, so both ways are measured.
func BenchmarkRoomFor4Of64(b *testing.B) {
	b.Run("holders=busy", func(b *testing.B) { benchAcquire(b, 64, 4, func() {}) })
	b.Run("holders=yield", func(b *testing.B) { benchAcquire(b, 64, 4, runtime.Gosched) })
}

// benchCancel times cancelling a random one of 100,000 waiters until its call has returned, and queueing it again.
func benchCancel(b *testing.B, wait func(context.Context) error) {
	const waiters = 100_000
	var stopped atomic.Bool
	var wg sync.WaitGroup
	cancels, again := make([]context.CancelFunc, waiters), make(chan struct{})
	for i := range cancels {
		wg.Go(func() {
			for !stopped.Load() {
				ctx, cancel := context.WithCancel(context.Background())
				cancels[i] = cancel
				again <- struct{}{}
				if wait(ctx) == nil {
					b.Error("a waiter was granted")
				}
			}
		})
		<-again
	}
	random := rand.New(rand.NewPCG(1, 2))
	runtime.GC()
	for b.Loop() {
		cancels[random.IntN(waiters)]()
		<-again
	}
	stopped.Store(true)
	for _, cancel := range cancels {
		cancel()
	}
	wg.Wait()
}

func BenchmarkCancelOneOf100000(b *testing.B) {
	b.Run("impl=peer", func(b *testing.B) {
		s := semaphore.NewWeighted(1)
		s.TryAcquire(1)
		benchCancel(b, func(ctx context.Context) error { return s.Acquire(ctx, 1) })
	})
	b.Run("impl=headroom", func(b *testing.B) {
		bud := benchBudget(b, 1)
		bud.TryAcquire(1)
		benchCancel(b, func(ctx context.Context) error {
			_, err := bud.Acquire(ctx, 1)
			return err
		})
	})
}

func TestUncontendedAcquireAndReleaseAllocateNothing(t *testing.T) {
	b, err := budget.New(10)
	if err != nil {
		t.Fatal(err)
	}
	ctx := t.Context()
	if n := testing.AllocsPerRun(100, func() {
		r, _ := b.Acquire(ctx, 1)
		r.Release()
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
