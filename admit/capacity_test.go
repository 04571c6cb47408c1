package admit_test

import (
	"context"
	"io/fs"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func (r *rig) waitCapacity(ctx context.Context, circuit string) *lt.Call[admit.Capacity] {
	return lt.Start(r.t, func() (admit.Capacity, error) { return r.WaitCapacity(ctx, circuit) })
}

func TestWaitCapacityReturnsTheMomentThatAnythingMakesRoomAndReservesNothing(t *testing.T) {
	for name, fill := range map[string]func(r *rig) (free func()){
		"a grant":            func(r *rig) func() { return r.grant("large").Release },
		"an early part":      func(r *rig) func() { g := r.grant("large"); r.t.Cleanup(g.Release); return g.ProveStarted },
		"a slot":             func(r *rig) func() { g := r.grant("a"); r.t.Cleanup(g.Release); return g.Synthesized },
		"a reservation":      func(r *rig) func() { return r.hold(95 * mib).Value().Release },
		"an uncontended one": func(r *rig) func() { held, _ := r.Budget().TryAcquire(95 * mib); return held.Release },
		"a resize": func(r *rig) func() {
			r.t.Cleanup(r.hold(95 * mib).Value().Release)
			return func() { lt.Is(r.t, r.Budget().Resize(gib), nil) }
		},
		"a job that gives up": func(r *rig) func() {
			r.t.Cleanup(r.hold(50 * mib).Value().Release)
			return r.submit("large", 1).Cancel
		},
	} {
		t.Run(name, func(t *testing.T) {
			plain(t, 100, func(t *testing.T, r *rig) {
				r.cfg.SynthesisSlots = 1
				r.open()
				r.add("a", admit.Circuit{SRSFile: r.file("a.key", 5), WorkingSet: 10 * mib})
				r.add("large", admit.Circuit{WorkingSet: 95 * mib, EarlyRelease: 90 * mib})
				free := fill(r)
				first, second := r.waitCapacity(t.Context(), "a"), r.waitCapacity(t.Context(), "a")
				lt.Pass(time.Hour)
				first.Waits()
				free()
				lt.Equal(t, "jobs", first.Value().Jobs, 1)
				lt.Equal(t, "the other waiter's", second.Value(), first.Value())
				r.job("a").Value()
			})
		})
	}
}

func TestWaitCapacityReturnsWhenASparedKeyComesOfAge(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.open()
		r.add("idle", admit.Circuit{SRSFile: r.file("key", 40), WorkingSet: mib})
		r.add("a", admit.Circuit{WorkingSet: 40 * mib})
		r.job("idle").Value()
		defer r.grant("a").Release()
		waiter := r.waitCapacity(t.Context(), "a")
		waiter.Waits()
		lt.Pass(r.cfg.EvictionMinIdle)
		waiter.Value()
	})
}

func TestWaitCapacityPollsNoFile(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.cfg.Adaptive = true
		r.srs.Size = func(f admit.File) int64 { r.note("size"); return f.Size }
		r.open(admit.OnEmptyHost(func() int64 { return gib }))
		r.add("a", admit.Circuit{SRSFile: r.file("a.key", 5), WorkingSet: 10 * mib})
		held, waiter := r.hold(95*mib).Value(), r.waitCapacity(t.Context(), "a")
		lt.Pass(time.Minute)
		r.saw(2, "size")
		held.Release()
		waiter.Value()
	})
}

func TestWaitCapacityEndsWithWhatWouldEndAJob(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.open()
		for id, n := range map[string]int64{"a": 10, "removed": 10, "large": 90} {
			r.add(id, admit.Circuit{WorkingSet: n * mib})
		}
		r.add("missing", admit.Circuit{SRSFile: "key", WorkingSet: mib})
		held := r.hold(100 * mib).Value()
		defer held.Release()
		ctx, cancel := context.WithCancel(t.Context())
		cancelled, closed := r.waitCapacity(ctx, "a"), r.waitCapacity(t.Context(), "a")
		removed, large := r.waitCapacity(t.Context(), "removed"), r.waitCapacity(t.Context(), "large")
		lt.Is(t, r.waitCapacity(ctx, "unknown").Err(), admit.ErrUnknownCircuit)
		lt.Is(t, r.waitCapacity(ctx, "missing").Err(), fs.ErrNotExist)
		cancel()
		lt.Is(t, cancelled.Err(), context.Canceled)
		lt.Is(t, r.RemoveCircuit("removed"), nil)
		lt.Is(t, removed.Err(), admit.ErrUnknownCircuit)
		lt.Is(t, r.Budget().Resize(50*mib), nil)
		lt.Is(t, large.Err(), budget.ErrTooLarge)
		lt.Mentions(t, r.Close(), "daemon")
		lt.Is(t, closed.Err(), budget.ErrClosed)
	})
}
