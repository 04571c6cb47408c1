package admit_test

import (
	"context"
	"io"
	"testing"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
	"github.com/headroom-go/headroom/internal/waiting"
)

func TestTryNextNeverWaitsAndKeepsTheJobsPlace(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.open()
		r.add("a", admit.Circuit{WorkingSet: 60 * mib})
		h := r.submit("a", 2)
		later := r.hold(60 * mib)
		for range 2 {
			g, err := h.TryNext()
			lt.Is(t, err, nil)
			if g.Partition() == 0 {
				second, err := h.TryNext()
				lt.Is(t, err, nil)
				lt.Equal(t, "the grant that does not fit", second, nil)
			}
			later.Waits()
			g.Release()
		}
		_, err := h.TryNext()
		lt.Is(t, err, io.EOF)
		later.Value().Release()
	})
}

// The bindings would block their caller if a request waited without saying so.
func TestARequestSaysThatItWaitsOnlyOnceItIsQueued(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.open()
		r.add("a", admit.Circuit{WorkingSet: mib})
		grants := r.take(r.submit("a", 2), 2)
		var queued []int
		ctx, cancel := context.WithCancel(t.Context())
		ctx = waiting.Watch(ctx, func() {
			q := r.Status().Queue
			queued = append(queued, q.AwaitingGPU+q.Requests)
		})

		for i, g := range grants {
			turn := lt.Start(t, func() (admit.Turn, error) { return g.GPU(ctx) })
			lt.Equal(t, "whether it has the GPU", turn.Done(), i == 0)
			lt.Equal(t, "waits so far", len(queued), i)
		}
		reserve := func() (budget.Reservation, error) { return r.Budget().Reserve(ctx, budget.Request{Bytes: 60 * mib}) }
		held := lt.Start(t, reserve).Value()
		second := lt.Start(t, reserve)
		second.Waits()
		lt.Equal(t, "waits", len(queued), 2)
		lt.Equal(t, "those queued at each", [2]int(queued), [2]int{1, 2})

		held.Release()
		second.Value().Release()
		cancel()
		releaseAll(grants)
	})
}
