package admit_test

import (
	"context"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func (d *daemon) keep(id string) {
	c := d.cfg.Circuits[id]
	c.KeepLoaded = true
	d.cfg.Circuits[id] = c
}

func TestAKeptKeyStaysThoughItIsTheOldest(t *testing.T) {
	everyWay(t, 100, func(t *testing.T, d *daemon) {
		for _, id := range []string{"kept", "a", "b"} {
			d.define(id, 40, 0, 5)
		}
		d.keep("kept")
		d.boot()
		d.warm("kept", "a", "b", "a", "kept")
		d.saw(0, "-kept")
		d.saw(2, "+a SRS")
		for _, a := range d.Status().Allocations.SRS {
			lt.Equal(t, a.Circuit+" is evictable", a.Evictable, a.Circuit != "kept")
		}
	})
}

func TestWorkThatCanNeverFitBesideAKeptKeyIsRefusedAndSaysSo(t *testing.T) {
	everyWay(t, 100, func(t *testing.T, d *daemon) {
		d.define("kept", 60, 0, 5)
		d.define("large", 50, 0, 5)
		d.keep("kept")
		d.slowLoads(time.Second, "kept SRS")
		d.boot()
		d.warm("large") // Until the key is loaded, nothing need fit beside it.
		d.queue(1, order{circuit: "kept"})
		queued, reservation := d.queue(1, order{circuit: "large"})[0], d.hold(50*gib)
		lt.Pass(time.Second)
		_, capacityErr := d.Capacity("large")
		for _, err := range []error{queued.Err(), reservation.Err(), d.prove(order{circuit: "large"}).Err(), d.hold(50 * gib).Err(), capacityErr} {
			lt.Is(t, err, budget.ErrTooLarge)
			lt.Mentions(t, err, "60 GiB of keys that are kept loaded")
		}
		d.warm("kept")
	})
}

func TestEvictAndRemoveCircuitFreeAKeptKey(t *testing.T) {
	everyWay(t, 100, func(t *testing.T, d *daemon) {
		d.define("kept", 60, 0, 5)
		d.define("large", 50, 0, 5)
		d.keep("kept")
		d.boot()
		for _, free := range []func(string) error{d.Evict, d.RemoveCircuit} {
			d.warm("kept")
			lt.Is(t, d.prove(order{circuit: "large"}).Err(), budget.ErrTooLarge)
			lt.Is(t, free("kept"), nil)
			d.uses(0)
			d.warm("large")
		}
	})
}

func TestAPCEThatCannotFitBesideAKeptKeyIsNotWaitedFor(t *testing.T) {
	everyWay(t, 100, func(t *testing.T, d *daemon) {
		d.cfg.PCE = admit.PCEAlways
		d.define("kept", 60, 0, 5)
		d.define("a", 20, 30, 5)
		d.keep("kept")
		d.boot()
		d.warm("kept")
		lt.Equal(t, "partitions with the PCE", d.prove(order{circuit: "a"}).startsWithin(0).withPCE.Load(), 0)
	})
}

func TestIdleKeysAreUnloadedUnlessTheyAreKept(t *testing.T) {
	everyWay(t, 100, func(_ *testing.T, d *daemon) {
		d.cfg.UnloadAfter = time.Minute
		d.cfg.PCE = admit.PCEAlways
		d.define("kept", 10, 0, 5)
		d.define("a", 20, 5, 5)
		d.keep("kept")
		d.boot()
		d.teach("kept", time.Second)
		d.teach("a", 90*time.Second)
		lt.Pass(time.Minute - 1)
		d.uses(35 * gib)
		lt.Pass(1)
		d.uses(10 * gib)
		d.warm("a")
		d.saw(2, "+a SRS")
	})
}

func TestAKeyThatAJobWaitsBesideIsNotUnloaded(t *testing.T) {
	seats(t, 1, func(_ *testing.T, d *daemon) {
		d.cfg.UnloadAfter = 10 * time.Second
		d.boot()
		d.warm("a")
		d.prove(order{circuit: "b", length: time.Minute}).startsWithin(0)
		d.prove(order{circuit: "a"}).startsWithin(time.Minute)
		d.saw(1, "+a SRS")
	})
}

func TestLoadAndFetchSeeTheFirstWaitersValuesButNotItsEnd(t *testing.T) {
	type span struct{}
	bubble(t, 100, func(t *testing.T, r *rig) {
		step := func(ctx context.Context, name string) error {
			err := pause(ctx, time.Minute)
			r.note(name + " for " + ctx.Value(span{}).(string))
			return err
		}
		r.srs.Fetch = func(ctx context.Context, _ admit.File) error {
			defer r.withSRS(snap)
			return step(ctx, "fetch")
		}
		r.onLoad = func(ctx context.Context, _ string) error { return step(ctx, "load") }
		r.open()
		var jobs []*lt.Call[struct{}]
		for _, c := range []struct {
			name    string
			timeout time.Duration
		}{{"first", time.Second}, {"second", 90 * time.Second}, {"third", time.Hour}} {
			ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), span{}, c.name), c.timeout)
			defer cancel()
			job := r.run(ctx, admit.Job{Circuit: snap}, nothing)
			job.Waits()
			jobs = append(jobs, job)
		}
		r.finish(jobs[2])
		r.saw(1, "fetch for first")
		r.saw(1, "load for second")
	})
}
