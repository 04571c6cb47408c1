package evict

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/ledger"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// rig is a budget of 10 that must have drained when the test ends. The keys of its caches are
// their own values, and end in their size: "a6" takes 6 bytes.
type rig struct {
	*budget.Budget
	t *testing.T

	mu            sync.Mutex
	loads, closes []string
}

func bubble(t *testing.T, f func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		b, err := budget.New(10)
		lt.Is(t, err, nil)
		lt.Watch(t, (*ledger.Ledger)(b), b.Close)
		f(t, &rig{Budget: b, t: t})
	})
}

type (
	testCache = Cache[string, string]
	hooks     = Loader[string, string]
)

func (b *rig) note(list *[]string, key string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	*list = append(*list, key)
}

// cache returns a cache that records its loads and closes, and then calls h.
func (b *rig) cache(h hooks) *testCache {
	c, err := New(b.Budget, hooks{
		Size: func(key string) (int64, error) { return int64(key[len(key)-1] - '0'), nil },
		Load: func(ctx context.Context, key string) (string, error) {
			b.note(&b.loads, key)
			if h.Load != nil {
				return h.Load(ctx, key)
			}
			return key, nil
		},
		Measure: h.Measure, TryClose: h.TryClose,
		Close: func(key string) {
			b.note(&b.closes, key)
			if h.Close != nil {
				h.Close(key)
			}
		},
	})
	lt.Is(b.t, err, nil)
	return c
}

func (b *rig) get(c *testCache, key string) *lt.Call[Lease[string]] {
	return lt.Start(b.t, func() (Lease[string], error) { return c.Get(context.Background(), key) })
}

func (b *rig) touch(c *testCache, key string) {
	b.t.Helper()
	lease := b.get(c, key).Value()
	lt.Equal(b.t, "value", lease.Value(), key)
	lease.Release()
}

func (b *rig) ask(n int64) *lt.Call[budget.Reservation] {
	return lt.Start(b.t, func() (budget.Reservation, error) { return b.Acquire(context.Background(), n) })
}

func (b *rig) has(used int64, loads, closes string) {
	b.t.Helper()
	synctest.Wait()
	b.mu.Lock()
	got := fmt.Sprint(b.Stats().Used, b.loads, b.closes)
	b.mu.Unlock()
	lt.Equal(b.t, "used, loads, closes", got, fmt.Sprintf("%d [%s] [%s]", used, loads, closes))
}

// tryLocking is a TryClose that calls free under mu.
func tryLocking(mu *sync.Mutex, free func()) func(string) bool {
	return func(string) bool {
		if !mu.TryLock() {
			return false
		}
		defer mu.Unlock()
		free()
		return true
	}
}

// gated is a Load that waits until gate is closed or its context ends.
func gated(gate chan struct{}) func(context.Context, string) (string, error) {
	return func(ctx context.Context, key string) (string, error) {
		select {
		case <-gate:
			return key, nil
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

func TestOnlyTheLeastRecentlyUsedGoesWhicheverCacheHoldsIt(t *testing.T) {
	bubble(t, func(_ *testing.T, b *rig) {
		one, two := b.cache(hooks{}), b.cache(hooks{})
		b.touch(one, "a2")
		b.touch(two, "b2")
		b.touch(one, "c2")
		b.touch(one, "a2")
		b.ask(5).Value().Release()
		b.has(4, "a2 b2 c2", "b2")
	})
}

func TestSmallOldEntryStaysIfALargeOneMustGoAnyway(t *testing.T) {
	bubble(t, func(_ *testing.T, b *rig) {
		c := b.cache(hooks{})
		b.touch(c, "a1")
		b.touch(c, "b8")
		b.ask(6).Value().Release()
		b.has(1, "a1 b8", "b8")
	})
}

func TestNothingIsEvictedUntilTheWaiterWouldFit(t *testing.T) {
	bubble(t, func(_ *testing.T, b *rig) {
		c := b.cache(hooks{})
		b.touch(c, "a2")
		pin := b.get(c, "b6").Value()
		waiter := b.ask(7)
		lt.Pass(time.Hour)
		waiter.Waits()
		b.has(8, "a2 b6", "")
		pin.Release()
		waiter.Value().Release()
		b.has(2, "a2 b6", "b6")
	})
}

func TestTryLockMissIsRetriedWithoutSpinning(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		var mu sync.Mutex
		c := b.cache(hooks{TryClose: tryLocking(&mu, func() {})})
		lease, held := b.get(c, "a6").Value(), b.ask(1).Value()
		mu.Lock()
		waiter := b.ask(7)
		lease.Release()
		lt.Pass(10 * time.Second)
		held.Release()
		_, ok := b.TryAcquire(1)
		lt.Equal(t, "TryAcquire overtook", ok, false)
		waiter.Waits()
		if misses := c.ledger.Stats().Misses; misses < 2 || misses > 100 {
			t.Errorf("%d tries in 10 s", misses)
		}
		mu.Unlock()
		lt.Pass(time.Second)
		waiter.Value().Release()
	})
}

func TestBytesAreCreditedOnlyOnceCloseEnds(t *testing.T) {
	endings := map[string]func(){"returns": func() {}, "panics": func() { panic("boom") }, "exits": runtime.Goexit}
	for name, end := range endings {
		bubble(t, func(t *testing.T, b *rig) {
			gate := make(chan struct{})
			var c *testCache
			c = b.cache(hooks{Close: func(key string) {
				if key != "a6" {
					return
				}
				lease, err := c.Get(context.Background(), "b1")
				if r, ok := b.TryAcquire(1); ok || err != nil || b.Stats().Used != 7 {
					t.Errorf("from Close: acquired %d, error %v, stats %+v", r.Bytes(), err, b.Stats())
				}
				lease.Release()
				c.Remove(key)
				<-gate
				end()
			}})
			b.touch(c, "a6")
			b.touch(c, "b1")
			waiter := b.ask(7)
			lt.Pass(time.Hour)
			waiter.Waits()
			b.has(7, "a6 b1", "a6")
			close(gate)
			waiter.Value().Release()
			lt.Equal(t, "Close reports that it "+name, b.Close() != nil, name == "panics")
		})
	}
}

func TestCallersShareOneLoadThoughTheFirstCancels(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		gate := make(chan struct{})
		c := b.cache(hooks{Load: gated(gate)})
		ctx, cancel := context.WithCancel(t.Context())
		first := lt.Start(t, func() (Lease[string], error) { return c.Get(ctx, "a6") })
		var rest []*lt.Call[Lease[string]]
		for range 49 {
			rest = append(rest, b.get(c, "a6"))
		}
		cancel()
		lt.Is(t, first.Err(), context.Canceled)
		b.has(6, "a6", "")
		close(gate)
		for _, call := range rest {
			lt.Equal(t, "value", call.Value().Value(), "a6")
			call.Value().Release()
		}
		b.has(6, "a6", "")
	})
}

func TestSecondLoadWaitsUntilTheFirstCanBeEvicted(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		gate := make(chan struct{})
		c := b.cache(hooks{Load: gated(gate)})
		first, second := b.get(c, "a6"), b.get(c, "b6")
		b.has(6, "a6", "")
		close(gate)
		second.Waits()
		first.Value().Release()
		second.Value().Release()
		b.has(6, "a6 b6", "a6")
		lt.Equal(t, "peak", b.Stats().Peak, 6)
	})
}

func TestFailedLoadReachesEveryCallerAndIsRetried(t *testing.T) {
	failures := map[string]func() error{
		"no disk":             func() error { return errors.New("no disk") },
		"panicked: boom":      func() error { panic("boom") },
		"ended its goroutine": func() error { runtime.Goexit(); return nil },
	}
	for text, fail := range failures {
		bubble(t, func(t *testing.T, b *rig) {
			gate := make(chan struct{})
			var failed atomic.Bool
			c := b.cache(hooks{Load: func(_ context.Context, key string) (string, error) {
				if <-gate; !failed.Swap(true) {
					return "", fail()
				}
				return key, nil
			}})
			first, second := b.get(c, "a6"), b.get(c, "a6")
			close(gate)
			lt.Mentions(t, first.Err(), text, `"a6"`)
			lt.Mentions(t, second.Err(), text)
			b.has(0, "a6", "")
			lt.Equal(t, "keys remembered", len(c.items), 0)
			b.touch(c, "a6")
		})
	}
}

func TestValueLargerThanItsEstimateQueuesAgainAtItsTrueSize(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		gates := map[string]chan struct{}{"a5": make(chan struct{}), "b5": make(chan struct{})}
		c := b.cache(hooks{
			Load:    func(ctx context.Context, key string) (string, error) { return gated(gates[key])(ctx, key) },
			Measure: func(string) int64 { return 6 },
		})
		first, second := b.get(c, "a5"), b.get(c, "b5")
		close(gates["a5"])
		b.has(5, "a5 b5", "a5")
		close(gates["b5"])
		first.Waits()
		second.Value().Release()
		first.Value().Release()
		b.has(6, "a5 b5 a5", "a5 b5")
		lt.Equal(t, "peak", b.Stats().Peak, 10)
	})
}

func TestImpossibleSizesAreErrors(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		lt.Is(t, b.get(b.cache(hooks{Measure: func(string) int64 { return 11 }}), "a5").Err(), budget.ErrTooLarge)
		lt.Mentions(t, b.get(b.cache(hooks{Measure: func(string) int64 { return -1 }}), "b5").Err(), "negative")
		b.has(0, "a5 b5", "a5 b5")
		_, err := New(b.Budget, hooks{})
		lt.Mentions(t, err, "Size and Load")
	})
}

func TestHitSkipsTheQueueOnlyIfTheHeadCanStillFit(t *testing.T) {
	bubble(t, func(_ *testing.T, b *rig) {
		c := b.cache(hooks{})
		b.touch(c, "a1")
		b.touch(c, "b4")
		held := b.ask(5).Value()
		head := b.ask(7)
		b.touch(c, "a1")
		blocked := b.get(c, "b4")
		blocked.Waits()
		held.Release()
		head.Value().Release()
		blocked.Value().Release()
	})
}

func TestRemovedValueOutlivesItsLeasesAndIsLoadedAfresh(t *testing.T) {
	bubble(t, func(_ *testing.T, b *rig) {
		c := b.cache(hooks{})
		old := b.get(c, "a3").Value()
		c.Remove("a3")
		c.Remove("unknown")
		b.touch(c, "a3")
		b.has(6, "a3 a3", "")
		old.Release()
		old.Release()
		b.has(3, "a3 a3", "a3")
	})
}

func TestValueRemovedDuringALoadThatIsRepeatedIsStillClosed(t *testing.T) {
	for name, callerStays := range map[string]bool{"its caller stays": true, "its caller leaves": false} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, b *rig) {
				c := b.cache(hooks{
					Load: func(_ context.Context, key string) (string, error) {
						time.Sleep(time.Second)
						return key, nil
					},
					Measure: func(string) int64 { return 8 },
				})
				other, err := b.Acquire(t.Context(), 5)
				lt.Is(t, err, nil)
				ctx, leave := context.WithCancel(t.Context())
				defer leave()
				get := lt.Start(t, func() (Lease[string], error) { return c.Get(ctx, "a3") })
				c.Remove("a3")
				lt.Pass(time.Second) // The value is larger than the room, and is closed.
				other.Release()
				b.has(8, "a3 a3", "a3")
				if !callerStays {
					leave()
				}
				lt.Pass(time.Second)
				if callerStays {
					get.Value().Release()
				}
				b.has(0, "a3 a3", "a3 a3")
			})
		})
	}
}

func TestCloseFreesIdleValuesNowAndLeasedOnesLater(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		c := b.cache(hooks{})
		b.touch(c, "a2")
		lease, queued := b.get(c, "b6").Value(), b.get(c, "c9")
		c.Close()
		lt.Equal(t, "used as Close returns", b.Stats().Used, 6)
		lt.Is(t, queued.Err(), budget.ErrClosed)
		lt.Is(t, b.get(c, "b6").Err(), budget.ErrClosed)
		lease.Release()
		b.has(0, "a2 b6", "a2 b6")
		c.Close()
	})
}

func TestCloseEndsALoadInFlightWithErrClosed(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		c := b.cache(hooks{Load: gated(nil)})
		loading := b.get(c, "a6")
		c.Close()
		lt.Equal(t, "used as Close returns", b.Stats().Used, 0)
		lt.Is(t, loading.Err(), budget.ErrClosed)
	})
}

func TestCloseWaitsForAValueWhoseEvictorMissedLongAgo(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		var mu sync.Mutex
		c, other := b.cache(hooks{TryClose: tryLocking(&mu, func() { <-time.After(time.Second) })}), b.cache(hooks{})
		b.touch(c, "a4")
		b.touch(other, "b4")
		mu.Lock()
		waiter := b.ask(5)
		lt.Pass(time.Hour)
		waiter.Value().Release()
		mu.Unlock()
		c.Close()
		lt.Equal(t, "used as Close returns", b.Stats().Used, 0)
	})
}
