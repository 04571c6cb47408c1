package budget_test

import (
	"context"
	"testing"
	"time"

	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestCloseNamesAStuckEvictorWhoseBytesAreCreditedIfItEverEnds(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		gate := make(chan struct{})
		b.request(t.Context(), budget.Request{Bytes: 6, Label: "table"}).Value().Offer(func() bool { <-gate; return true })
		closing := lt.Start(t, func() (int, error) { return 0, b.Close() })
		lt.Pass(3 * time.Second)
		lt.Mentions(t, closing.Err(), "table")
		lt.Equal(t, "used", b.Stats().Used, 6)
		close(gate)
		lt.Pass(0)
		lt.Equal(t, "used", b.Stats().Used, 0)
	})
}

func TestAnEvictorMayCallBackIn(t *testing.T) {
	for _, call := range []string{"Close", "Withdraw"} {
		bubble(t, func(t *testing.T, b rig) {
			var offer budget.Offer
			offer = b.hold(6).Offer(func() bool {
				if call == "Close" {
					_ = b.Close()
				} else if _, ok := offer.Withdraw(); ok {
					t.Error("withdrew what is being evicted")
				}
				return true
			})
			ask := b.ask(10)
			lt.Pass(3 * time.Second)
			if call == "Close" {
				lt.Is(t, ask.Err(), budget.ErrClosed)
			} else {
				ask.Value().Release()
			}
			lt.Equal(t, "used", b.Stats().Used, 0)
		})
	}
}

func TestOtherIdleMemoryGoesInPlaceOfAHungEvictors(t *testing.T) {
	bubble(t, func(t *testing.T, b rig) {
		b.hold(5).Offer(func() bool { <-t.Context().Done(); return true })
		evicted := b.idle(5)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		hasty, patient := b.request(ctx, budget.Request{Bytes: 5}), b.ask(5)
		lt.Pass(time.Minute)
		lt.Is(t, hasty.Err(), context.DeadlineExceeded)
		patient.Value().Release()
		lt.Equal(t, "evicted", evicted.Load(), true)
	})
}
