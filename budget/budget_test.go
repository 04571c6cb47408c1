package budget_test

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/ledger"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// rig is a budget of 10 that must have drained when the test ends.
type rig struct {
	*budget.Budget
	t *testing.T
}

func newRig(t *testing.T) rig {
	b, err := budget.New(10)
	lt.Is(t, err, nil)
	lt.Watch(t, (*ledger.Ledger)(b), b.Close)
	return rig{b, t}
}

func bubble(t *testing.T, f func(*testing.T, rig)) {
	synctest.Test(t, func(t *testing.T) { f(t, newRig(t)) })
}

func (b rig) request(ctx context.Context, req budget.Request) *lt.Call[budget.Reservation] {
	return lt.Start(b.t, func() (budget.Reservation, error) { return b.Reserve(ctx, req) })
}

func (b rig) ask(n int64) *lt.Call[budget.Reservation] {
	return lt.Start(b.t, func() (budget.Reservation, error) { return b.Acquire(context.Background(), n) })
}

func (b rig) hold(n int64) budget.Reservation {
	b.t.Helper()
	return b.ask(n).Value()
}

// idle offers n bytes, and returns whether they have been evicted.
func (b rig) idle(n int64) *atomic.Bool {
	evicted := new(atomic.Bool)
	b.hold(n).Offer(func() bool { evicted.Store(true); return true })
	return evicted
}

func (b rig) uses(n int64) {
	b.t.Helper()
	synctest.Wait()
	lt.Equal(b.t, "used", b.Stats().Used, n)
}

func TestRequestAboveTheTotalFailsAtOnce(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		evicted := b.idle(4)
		err := b.ask(11).Err()
		lt.Is(t, err, budget.ErrTooLarge)
		lt.Mentions(t, err, "11", "10")
		b.hold(6).Release()
		lt.Equal(t, "evicted", evicted.Load(), false)
	})
}

func TestCancelledContextHoldsNothingThoughThereIsRoom(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		lt.Is(t, b.request(ctx, budget.Request{Bytes: 1}).Err(), context.Canceled)
		b.uses(0)
	})
}

func TestCancellingTheHeadGrantsTheNext(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		defer b.hold(6).Release()
		ctx, cancel := context.WithCancel(t.Context())
		first, second := b.request(ctx, budget.Request{Bytes: 8}), b.ask(2)
		second.Waits()
		cancel()
		lt.Is(t, first.Err(), context.Canceled)
		second.Value().Release()
	})
}

func TestCancelRacingTheGrantLeaksNothing(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		for range 2000 {
			held := b.hold(10)
			ctx, cancel := context.WithCancel(t.Context())
			call := b.request(ctx, budget.Request{Bytes: 7})
			go cancel()
			go held.Release()
			if err := call.Err(); err != nil {
				lt.Is(t, err, context.Canceled)
			} else {
				b.uses(7)
				call.Value().Release()
			}
			b.uses(0)
		}
	})
}

func TestStreamOfSmallRequestsDoesNotStarveALargeOne(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		held := []budget.Reservation{b.hold(1), b.hold(1), b.hold(1)}
		large := b.ask(9)
		var later []*lt.Call[budget.Reservation]
		for _, r := range held[:2] {
			large.Waits()
			_, ok := b.TryAcquire(1)
			lt.Equal(t, "TryAcquire overtook", ok, false)
			later = append(later, b.ask(1))
			r.Release()
		}
		later[0].Waits()
		large.Value().Release()
		held[2].Release()
		for _, call := range later {
			call.Value().Release()
		}
	})
}

func TestCriticalWaiterGoesFirst(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		held := b.hold(10)
		normal := b.ask(10)
		critical := b.request(t.Context(), budget.Request{Bytes: 10, Priority: budget.Critical})
		held.Release()
		normal.Waits()
		critical.Value().Release()
		normal.Value().Release()
	})
}

func TestResizeDownRefusesDelaysAndEvicts(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		evicted, held := b.idle(2), b.hold(8)
		seven, three := b.ask(7), b.ask(3)
		lt.Is(t, b.Resize(5), nil)
		lt.Is(t, seven.Err(), budget.ErrTooLarge)
		lt.Equal(t, "evicted", evicted.Load(), true)
		lt.Is(t, held.Shrink(5), nil)
		three.Waits()
		lt.Is(t, held.Shrink(1), nil)
		three.Value().Release()
		held.Release()
	})
}

func TestResizeUpGrantsWaiters(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		defer b.hold(8).Release()
		call := b.ask(4)
		lt.Is(t, b.Resize(12), nil)
		lt.Equal(t, "stats", b.Stats(), budget.Stats{Total: 12, Used: 12, Peak: 12})
		call.Value().Release()
	})
}

func TestMisuseNeverCreditsWhatWasNotCharged(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		stale := b.hold(3)
		stale.Release()
		live := b.hold(4) // it takes over the stale one's record
		defer live.Release()
		for _, r := range []budget.Reservation{stale, {}} {
			r.Release()
			lt.Mentions(t, r.Shrink(1), "cannot give back")
			lt.Equal(t, "grew", r.TryGrow(1), false)
			lt.Equal(t, "bytes", r.Bytes(), 0)
			_, ok := r.Offer(nil).Withdraw()
			lt.Equal(t, "withdrawn", ok, false)
		}
		for _, n := range []int64{11, -1, math.MinInt64, math.MaxInt64} {
			lt.Mentions(t, live.Shrink(n), "cannot give back")
			_, acquired := b.TryAcquire(n)
			if acquired || live.TryGrow(n) || b.ask(n).Err() == nil {
				t.Errorf("%d bytes were granted", n)
			}
		}
		lt.Mentions(t, b.Resize(0), "positive")
		lt.Mentions(t, b.request(t.Context(), budget.Request{Priority: 9}).Err(), "priority 9")
		_, err := budget.New(-1)
		lt.Mentions(t, err, "positive")
		b.uses(4)
	})
}

func TestMissedDeadlineNamesTheLargestHolders(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		defer b.request(t.Context(), budget.Request{Bytes: 2, Label: "mouse"}).Value().Release()
		defer b.request(t.Context(), budget.Request{Bytes: 7, Label: "whale\n"}).Value().Release()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		call := b.request(ctx, budget.Request{Bytes: 5})
		lt.Pass(time.Second)
		lt.Is(t, call.Err(), context.DeadlineExceeded)
		lt.Mentions(t, call.Err(), "waiting for 5 B", "1 B of 10 B free", `"whale\n" (7 B), "mouse" (2 B)`)
	})
}

func TestCloseFailsWaitersAndNamesLeaks(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	bubble(t, func(t *testing.T, b rig) {
		evicted := b.idle(1)
		leak := b.request(t.Context(), budget.Request{Bytes: 8, Label: "job 7"}).Value()
		waiter := b.ask(5)
		lt.Mentions(t, b.Close(), `"job 7"`)
		lt.Is(t, waiter.Err(), budget.ErrClosed)
		lt.Is(t, b.ask(1).Err(), budget.ErrClosed)
		lt.Is(t, b.Resize(20), budget.ErrClosed)
		lt.Equal(t, "evicted", evicted.Load(), true)
		leak.Release()
	})
}

func TestTryGrowSkipsTheQueueButNeverEvicts(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		evicted, held := b.idle(2), b.hold(5)
		waiter := b.ask(9)
		lt.Equal(t, "grew into free bytes", held.TryGrow(3), true)
		lt.Equal(t, "grew into idle bytes", held.TryGrow(1), false)
		_, ok := b.TryAcquire(1)
		lt.Equal(t, "acquired or evicted", ok || evicted.Load(), false)
		held.Release()
		waiter.Value().Release()
	})
}

func TestOfferIsWithdrawnOnceUnlessEvicted(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		offer := b.hold(6).Offer(func() bool { return true })
		r, ok := offer.Withdraw()
		lt.Equal(t, "withdrawn bytes", ok && r.Bytes() == 6, true)
		_, ok = offer.Withdraw()
		lt.Equal(t, "withdrawn twice", ok, false)

		offer = r.Offer(func() bool { return true })
		b.hold(5).Release()
		_, ok = offer.Withdraw()
		lt.Equal(t, "withdrawn after eviction", ok, false)
	})
}

func TestWithdrawWaitsForTheEvictorsAnswer(t *testing.T) {
	for _, freed := range []bool{false, true} {
		bubble(t, func(t *testing.T, b rig) {
			answer := make(chan bool)
			offer := b.hold(6).Offer(func() bool { return <-answer })
			waiter := b.ask(5)
			withdraw := lt.Start(t, func() (bool, error) {
				r, ok := offer.Withdraw()
				r.Release()
				return ok, nil
			})
			withdraw.Waits()
			answer <- freed
			lt.Equal(t, "withdrawn", withdraw.Value(), !freed)
			waiter.Value().Release()
		})
	}
}

// locked offers n bytes that a mutex guards, and returns that mutex, locked.
func (b rig) locked(n int64) *sync.Mutex {
	mu := new(sync.Mutex)
	mu.Lock()
	b.hold(n).Offer(mu.TryLock)
	return mu
}

func TestYoungerOfferGoesWhenTheOldestStaysLocked(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		mu, younger := b.locked(4), b.idle(4)
		waiter := b.ask(5)
		waiter.Waits()
		lt.Pass(time.Second)
		lt.Equal(t, "the younger is evicted", younger.Load(), true)
		waiter.Value().Release()
		mu.Unlock()
		b.hold(1).Release()
		last := b.ask(10)
		lt.Pass(time.Second)
		last.Value().Release()
	})
}

func TestEvictorsPanicFreesItsBytesAndCloseReportsIt(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		b.hold(6).Offer(func() bool { panic("boom") })
		b.hold(10).Release()
		lt.Mentions(t, b.Close(), "boom")
	})
}

func TestPriorityNamesRoundTrip(t *testing.T) {
	for p := budget.Low; p <= budget.Critical; p++ {
		name, err := p.MarshalText()
		lt.Is(t, err, nil)
		var back budget.Priority
		lt.Is(t, back.UnmarshalText(name), nil)
		lt.Equal(t, p.String(), back, p)
	}
	lt.Mentions(t, new(budget.Priority).UnmarshalText([]byte("urgent")), `"urgent"`)
}

func TestCloseAsksAgainAnEvictorThatWasLockedLongAgo(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		mu := b.locked(4)
		b.idle(4)
		waiter := b.ask(5)
		lt.Pass(time.Hour)
		waiter.Value().Release()
		mu.Unlock()
		lt.Is(t, b.Close(), nil)
	})
}
