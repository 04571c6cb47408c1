package evict

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func (b *rig) getWithin(c *testCache, key string, most time.Duration) *lt.Call[Lease[string]] {
	return lt.Start(b.t, func() (Lease[string], error) {
		ctx, cancel := context.WithTimeout(context.Background(), most)
		defer cancel()
		return c.Get(ctx, key)
	})
}

func (b *rig) do(f func() error) *lt.Call[struct{}] {
	return lt.Start(b.t, func() (struct{}, error) { return struct{}{}, f() })
}

// deaf is a Load that ignores its context, and hangs for one key until gate is closed.
func deaf(hung string, gate chan struct{}) func(context.Context, string) (string, error) {
	return func(_ context.Context, key string) (string, error) {
		if key == hung {
			<-gate
		}
		return key, nil
	}
}

func TestAHungLoadBlocksOnlyThoseWhoWantItsKey(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		gate := make(chan struct{})
		defer close(gate)
		c := b.cache(hooks{Load: deaf("a6", gate)})
		first, second := b.getWithin(c, "a6", time.Minute), b.getWithin(c, "a6", time.Minute)
		b.touch(c, "b4")
		b.ask(4).Value().Release()
		lt.Pass(time.Minute)
		lt.Is(t, first.Err(), context.DeadlineExceeded)
		lt.Mentions(t, second.Err(), `"a6" to load`)
	})
}

func TestOneLoadThatEndsBadlyFailsAllWhoWait(t *testing.T) {
	for how, fail := range map[string]func(){"gone": func() {}, "panicked": func() { panic("boom") }, "ended its goroutine": runtime.Goexit} {
		bubble(t, func(t *testing.T, b *rig) {
			c := b.cache(hooks{Load: func(context.Context, string) (string, error) {
				<-time.After(time.Minute)
				fail()
				return "", errors.New("gone")
			}})
			var gets []*lt.Call[Lease[string]]
			for range 100 {
				gets = append(gets, b.get(c, "a6"))
			}
			behind := b.ask(10)
			lt.Pass(time.Minute)
			for _, get := range gets {
				lt.Mentions(t, get.Err(), how)
			}
			behind.Value().Release()
			b.has(0, "a6", "")
		})
	}
}

func TestAnUnwantedLoadGoesOnUntilItsRoomIsNeeded(t *testing.T) {
	for _, needed := range []bool{false, true} {
		bubble(t, func(_ *testing.T, b *rig) {
			gate := make(chan struct{})
			c := b.cache(hooks{Load: gated(gate)})
			b.getWithin(c, "a6", time.Second)
			lt.Pass(time.Minute)
			b.ask(4).Value().Release()
			b.has(6, "a6", "")
			if needed {
				b.ask(7).Value().Release()
				b.has(0, "a6", "")
				return
			}
			close(gate)
			b.touch(c, "a6")
			b.has(6, "a6", "")
		})
	}
}

func TestClosingGivesUpOnAStuckCallbackWhoseValueIsFreedIfItEverEnds(t *testing.T) {
	for _, stuck := range []string{"Load", "Measure", "Close"} {
		for _, closed := range []string{"cache", "budget"} {
			t.Run(stuck+"/"+closed, func(t *testing.T) {
				bubble(t, func(t *testing.T, b *rig) {
					gate := make(chan struct{})
					c := b.cache(map[string]hooks{
						"Load":    {Load: deaf("a6", gate)},
						"Measure": {Measure: func(string) int64 { <-gate; return 6 }},
						"Close":   {Close: func(string) { <-gate }},
					}[stuck])
					get := b.get(c, "a6")
					if stuck == "Close" {
						get.Value().Release()
					}
					closing := b.do(map[string]func() error{"budget": b.Close, "cache": func() error { c.Close(); return nil }}[closed])
					if stuck != "Close" {
						lt.Is(t, get.Err(), budget.ErrClosed)
					}
					lt.Pass(3 * time.Second)
					if err := closing.Err(); closed == "budget" {
						lt.Mentions(t, err, "a6")
					}
					lt.Equal(t, "used", b.Stats().Used, 6)
					close(gate)
					b.has(0, "a6", "a6")
				})
			})
		}
	}
}

func TestEveryCallbackMayCallBackIn(t *testing.T) {
	for _, from := range []string{"Size", "Load", "Measure", "TryClose"} {
		for name, call := range map[string]func(*rig, *testCache){
			"Remove":       func(_ *rig, c *testCache) { c.Remove("a") },
			"Close":        func(_ *rig, c *testCache) { c.Close() },
			"budget.Close": func(b *rig, _ *testCache) { _ = b.Close() },
		} {
			t.Run(name+" from "+from, func(t *testing.T) {
				bubble(t, func(t *testing.T, b *rig) {
					var c *testCache
					var called, returned atomic.Bool
					var live atomic.Int64
					in := func(callback string) {
						if callback == from && !called.Swap(true) {
							call(b, c)
							returned.Store(true)
						}
					}
					c, err := New(b.Budget, hooks{
						Size:     func(string) (int64, error) { in("Size"); return 6, nil },
						Load:     func(context.Context, string) (string, error) { in("Load"); live.Add(1); return "a", nil },
						Measure:  func(string) int64 { in("Measure"); return 6 },
						TryClose: func(string) bool { in("TryClose"); live.Add(-1); return true },
					})
					lt.Is(t, err, nil)
					get := b.get(c, "a")
					if err := get.Err(); name == "Remove" || !errors.Is(err, budget.ErrClosed) {
						get.Value().Release()
					}
					c.Remove("a")
					lt.Pass(3 * time.Second)
					lt.Equal(t, "returned", returned.Load(), true)
					lt.Equal(t, "values not closed", live.Load(), 0)
					b.has(0, "", "")
				})
			})
		}
	}
}

func TestAHungSizeOutlastsNeitherADeadlineNorClose(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		c, err := New(b.Budget, hooks{
			Size: func(string) (int64, error) { <-t.Context().Done(); return 1, nil },
			Load: deaf("", nil),
		})
		lt.Is(t, err, nil)
		hasty, patient := b.getWithin(c, "a", time.Second), b.get(c, "a")
		lt.Pass(time.Second)
		lt.Is(t, hasty.Err(), context.DeadlineExceeded)
		c.Close()
		lt.Is(t, patient.Err(), budget.ErrClosed)
	})
}

func TestAWaitingGetOfARemovedKeyLoadsNothingIntoAClosedCache(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		c, held := b.cache(hooks{}), b.ask(10).Value()
		get := b.get(c, "a6")
		c.Remove("a6")
		c.Close()
		lt.Is(t, get.Err(), budget.ErrClosed)
		held.Release()
		b.has(0, "", "")
	})
}

func TestAHungCloseDoesNotKeepItsKeyFromLoadingAgain(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		c := b.cache(hooks{Close: func(string) { <-t.Context().Done() }})
		b.touch(c, "a4")
		ctx, cancel := context.WithCancel(t.Context())
		b.do(func() error { _, err := b.Acquire(ctx, 10); return err })
		cancel()
		get := b.get(c, "a4")
		lt.Pass(time.Minute)
		get.Value().Release()
		b.has(8, "a4 a4", "a4")
	})
}

func TestAValueThatMissesItsTryLockIsTriedAgainAfterRemoveAndClose(t *testing.T) {
	for name, drop := range map[string]func(*rig, *testCache){
		"Remove":       func(_ *rig, c *testCache) { c.Remove("a6") },
		"Close":        func(_ *rig, c *testCache) { c.Close() },
		"budget.Close": func(b *rig, _ *testCache) { _ = b.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(_ *testing.T, b *rig) {
				var unlocked atomic.Bool
				c := b.cache(hooks{TryClose: func(string) bool { return unlocked.Load() }})
				b.touch(c, "a6")
				dropping := b.do(func() error { drop(b, c); return nil })
				lt.Pass(3 * time.Second)
				dropping.Value()
				b.has(6, "a6", "")
				unlocked.Store(true)
				lt.Pass(time.Second)
				b.has(0, "a6", "")
			})
		})
	}
}

func TestAValueThatMissesItsTryLockStaysUsable(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		var unlocked atomic.Bool
		c := b.cache(hooks{TryClose: func(string) bool { return unlocked.Load() }})
		b.touch(c, "a6")
		ask := lt.Start(t, func() (budget.Reservation, error) {
			return b.Reserve(t.Context(), budget.Request{Bytes: 10, Priority: budget.Low})
		})
		lt.Pass(time.Second)
		b.touch(c, "a6")
		ask.Waits()
		b.has(6, "a6", "")
		unlocked.Store(true)
		lt.Pass(time.Second)
		ask.Value().Release()
	})
}

func TestKeysThatShareALockDoNotKeepEachOtherFromGoing(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		const keys, closeTime = 1000, time.Millisecond
		lt.Is(t, b.Resize(keys), nil)
		var mu sync.Mutex
		var tries atomic.Int64
		tryClose := tryLocking(&mu, func() { <-time.After(closeTime) })
		c := b.cache(hooks{TryClose: func(key string) bool { tries.Add(1); return tryClose(key) }})
		for i := range keys {
			b.touch(c, fmt.Sprint(i, "-1"))
		}
		ask := b.ask(keys)
		lt.Pass(2 * keys * closeTime)
		ask.Value().Release()
		if n := tries.Load(); n > 4*keys {
			t.Errorf("%d tries for %d keys", n, keys)
		}
	})
}

func TestARetryThatHangsHoldsUpNoOtherForLong(t *testing.T) {
	bubble(t, func(t *testing.T, b *rig) {
		var tries atomic.Int64
		c := b.cache(hooks{TryClose: func(string) bool {
			n := tries.Add(1)
			if n == 3 {
				<-t.Context().Done()
			}
			return n > 2
		}})
		b.touch(c, "a5")
		b.touch(c, "b5")
		c.Remove("a5")
		c.Remove("b5")
		lt.Pass(time.Second)
		b.has(5, "a5 b5", "")
	})
}

func TestAKeyThatCannotBeHashedPanicsAndLeavesTheBudgetUnlocked(t *testing.T) {
	type boxed struct{ a, b any }
	nan := 0.0
	nan /= nan
	// Comparing the last stops at its NaN, but hashing it does not.
	for _, key := range []any{[]byte("k"), boxed{1, func() {}}, boxed{nan, []byte("k")}} {
		b, err := budget.New(10)
		lt.Is(t, err, nil)
		c, err := New(b, Loader[any, int]{
			Size: func(any) (int64, error) { return 1, nil },
			Load: func(context.Context, any) (int, error) { return 0, nil },
		})
		lt.Is(t, err, nil)
		for _, use := range []func(){func() { _, _ = c.Get(t.Context(), key) }, func() { c.Remove(key) }} {
			func() {
				defer func() { lt.Equal(t, "panicked", recover() != nil, true) }()
				use()
			}()
			lt.Equal(t, "used", b.Stats().Used, 0) // it would hang on a lock left taken
		}
	}
}
