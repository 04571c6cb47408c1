package admit_test

import (
	"context"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/evict"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// These tests are of features where they meet.

func TestWaitCapacitySeesALeaseOrAReservationEnd(t *testing.T) {
	everyWay(t, 100, func(t *testing.T, d *daemon) {
		d.define("a", 10, 0, 50)
		d.boot()
		cache, err := evict.New(d.Budget(), evict.Loader[int, int]{
			Size: func(int) (int64, error) { return 80 * gib, nil },
			Load: func(context.Context, int) (int, error) { return 0, nil },
		})
		lt.Is(t, err, nil)
		defer cache.Close()
		endsTheWait := func(release func()) {
			wait := lt.Start(t, func() (admit.Capacity, error) { return d.WaitCapacity(t.Context(), "a") })
			wait.Waits()
			release()
			lt.Equal(t, "jobs", wait.Value().Jobs, 1)
		}
		endsTheWait(d.hold(80 * gib).Value().Release)
		lease, err := cache.Get(t.Context(), 1)
		lt.Is(t, err, nil)
		endsTheWait(lease.Release)
	})
}

func TestCapacityCountsIdleFilesOnceTheyAreOldEnoughToGo(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.withSRS(porep, snap).open()
		r.grant(porep).Release()
		for _, want := range []int{2, 7} {
			capacity, err := r.Capacity(snap)
			lt.Is(t, err, nil)
			lt.Equal(t, "partitions", capacity.Partitions, want)
			lt.Pass(r.cfg.EvictionMinIdle)
		}
	})
}

func TestACriticalCircuitWaitsForNoOtherOnesPad(t *testing.T) {
	everyWay(t, 100, func(_ *testing.T, d *daemon) {
		for _, id := range []string{"first", "second"} {
			d.cfg.Circuits[id] = admit.Circuit{WorkingSet: 10 * gib, Partitions: 1, Priority: budget.Critical}
		}
		d.boot()
		defer d.hold(80 * gib).Value().Release()
		d.prove(order{circuit: "first", length: forever}).startsWithin(0)
		d.prove(order{circuit: "second"}).startsWithin(0)
	})
}

func TestAJobThatWaitsForAReservationPassesNoOne(t *testing.T) {
	everyWay(t, 100, func(_ *testing.T, d *daemon) {
		d.define("loaded", 40, 0, 40)
		d.define("absent", 40, 0, 10)
		d.slowLoads(2*time.Second, "loaded SRS")
		d.boot()
		d.warm("loaded")
		defer d.hold(30 * gib).Value().Release()
		d.prove(order{circuit: "loaded", workingSet: gib, length: time.Second})
		first := d.prove(order{circuit: "absent"})
		d.prove(order{circuit: "loaded"})
		first.startsWithin(2 * time.Second)
	})
}

// provesOnGPU starts a job that holds a GPU for 20 minutes, unless it is stopped.
func (r *rig) provesOnGPU(job admit.Job) *lt.Call[struct{}] {
	return r.run(r.t.Context(), job, func(ctx context.Context, g *admit.Grant) error {
		if _, err := g.GPU(ctx); err != nil {
			return err
		}
		r.note("turn " + job.ID)
		return pause(ctx, 20*time.Minute)
	})
}

func TestUrgentWorkStopsPreemptibleWorkThatHoldsTheGPU(t *testing.T) {
	for priority, wait := range map[budget.Priority]time.Duration{
		budget.Critical: 0, budget.High: time.Minute, budget.Normal: 20 * time.Minute,
	} {
		preemption(t, func(t *testing.T, r *rig) {
			holder := r.provesOnGPU(sized("low", budget.Low, 1))
			bystander := r.works(sized("off the GPU", budget.Low, 1))
			waiter := r.provesOnGPU(sized("waiter", priority, 1))
			if wait > 0 {
				lt.Pass(wait - 2*time.Second)
				r.saw(0, "turn waiter")
				lt.Pass(2 * time.Second)
			}
			r.saw(1, "turn waiter")
			r.finish(holder, bystander, waiter)
			r.saw(0, "stop")
			lt.Equal(t, "the holder ran again", r.circuit("a").Preemptions.Count == 1, priority > budget.Normal)
		})
	}
}
