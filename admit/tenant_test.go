package admit_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func started(proofs []*proof) (n int64) {
	for _, p := range proofs {
		n += p.started.Load()
	}
	return n
}

func TestATenantWithOneJobWaitsForOneOfEachOther(t *testing.T) {
	const floods = 5
	seats(t, 1, func(_ *testing.T, d *daemon) {
		d.boot()
		for i := range floods {
			d.queue(30, order{circuit: "a", tenant: fmt.Sprint("flood ", i), length: time.Second})
		}
		lt.Pass(2500 * time.Millisecond)
		for range 10 {
			d.prove(order{circuit: "a", tenant: "modest", length: time.Second}).startsWithin(floods * time.Second)
			lt.Pass(time.Second)
		}
	})
}

func TestTenantsShareTheMachineByCostAndNotByJobs(t *testing.T) {
	seats(t, 1, func(t *testing.T, d *daemon) {
		d.boot()
		d.teach("a", time.Second)
		d.teach("b", 10*time.Second)
		long := d.queue(20, order{circuit: "b", tenant: "long", length: 10 * time.Second})
		short := d.queue(200, order{circuit: "a", tenant: "short", length: time.Second})
		wide := d.queue(40, order{circuit: "a", tenant: "wide", partitions: 5, length: time.Second})
		lt.Pass(150*time.Second - 1)
		lt.Equal(t, "partitions started", [...]int64{started(long), started(short), started(wide)}, [...]int64{5, 50, 50})
	})
}

func TestATenantThatWasIdleHasSavedNothingUp(t *testing.T) {
	seats(t, 4, func(t *testing.T, d *daemon) {
		d.boot()
		d.teach("a", time.Second) // Alone, it costs four times what it will on the full machine.
		early := d.queue(300, order{circuit: "a", tenant: "early", length: time.Second})
		lt.Pass(30 * time.Second)
		before := started(early)
		late := d.queue(100, order{circuit: "a", tenant: "late", length: time.Second})
		lt.Pass(20 * time.Second)
		lt.Equal(t, "partitions started", [...]int64{started(early) - before, started(late)}, [...]int64{40, 40})
	})
}

func TestTenantsThatComeAndGoDoNotStarveOneThatStays(t *testing.T) {
	seats(t, 1, func(t *testing.T, d *daemon) {
		d.boot()
		stays := d.queue(50, order{circuit: "a", tenant: "stays", length: time.Second})
		last := d.queue(1, order{circuit: "a", tenant: "first", length: time.Second})[0]
		for i := range 20 {
			next := d.queue(1, order{circuit: "a", tenant: fmt.Sprint(i), length: time.Second})[0]
			for !last.Done() {
				lt.Pass(time.Second)
			}
			last = next
		}
		lt.Equal(t, "it had about a third of the turns", started(stays) >= 10, true)
	})
}

func TestATenantDoesNotPayForJobsThatWereWithdrawn(t *testing.T) {
	seats(t, 1, func(_ *testing.T, d *daemon) {
		d.boot()
		fickle := order{circuit: "a", tenant: "fickle", length: time.Second}
		d.queue(100, order{circuit: "a", tenant: "steady", length: time.Second})
		for _, p := range d.queue(100, fickle)[1:] {
			p.cancel()
			p.Done()
		}
		d.prove(fickle).startsWithin(4 * time.Second)
	})
}

func TestPriorityGoesBeforeTurnsAndNoLaterJobPassesAReservation(t *testing.T) {
	everyWay(t, 11, func(_ *testing.T, d *daemon) {
		d.define("a", 1, 0, 10)
		d.boot()
		d.queue(3, order{circuit: "a", tenant: "flood", length: time.Second})
		d.queue(3, order{circuit: "a", tenant: "flood", priority: high, length: time.Second})
		reservation := d.hold(10 * gib)
		reservation.Waits()
		modest := d.prove(order{circuit: "a", tenant: "modest"})
		lt.Pass(3 * time.Second)
		reservation.Waits()
		lt.Pass(time.Minute)
		modest.hasNotStarted()
		reservation.Value().Release()
		modest.startsWithin(time.Second)
	})
}

func TestAFullQueueRefusesOnlyTheFloodAndSaysWhenToComeBack(t *testing.T) {
	seats(t, 1, func(t *testing.T, d *daemon) {
		d.cfg.MaxQueuedJobs = 5
		d.boot()
		d.teach("a", 10*time.Second)
		flood := order{circuit: "a", tenant: "flood", length: 10 * time.Second}
		d.queue(6, flood)
		lt.Pass(3 * time.Second)
		err := d.prove(flood).Err()
		lt.Is(t, err, admit.ErrQueueFull)
		after, _ := admit.RetryAfter(err)
		lt.Equal(t, "RetryAfter", after, 7*time.Second)
		lt.Pass(after)
		d.prove(flood).Waits()

		lt.Is(t, d.prove(order{circuit: "a", tenant: "modest", priority: low}).Err(), admit.ErrQueueFull)
		d.prove(order{circuit: "a", tenant: "modest"}).Waits()
		d.prove(order{circuit: "a", tenant: "flood", priority: high}).Waits()
	})
}

func TestTenantsOnCircuitsThatDoNotFitTogetherAreServedInStretches(t *testing.T) {
	everyWay(t, 70, func(t *testing.T, d *daemon) {
		d.define("a", 60, 0, 5)
		d.define("b", 60, 0, 5)
		d.slowLoads(10*time.Second, "a SRS", "b SRS")
		d.boot()
		ofA := d.queue(40, order{circuit: "a", tenant: "A", length: time.Second})
		ofB := d.queue(40, order{circuit: "b", tenant: "B", length: time.Second})
		lt.Pass(2 * time.Minute)
		lt.Equal(t, "partitions started", started(ofA)+started(ofB), 80)
		d.saw(2, "+")
	})
}

func TestGPUTurnsFollowTheTenantsTurns(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.cfg.Circuits["a"] = admit.Circuit{WorkingSet: gib, Partitions: 1}
		r.cfg.SynthesisSlots = 1
		r.open()
		var grants []*admit.Grant
		var turns []*lt.Call[admit.Turn]
		var handles []*admit.Handle
		for _, tenant := range []string{"flood", "flood", "flood", "modest"} {
			h, err := r.Submit(admit.Job{Circuit: "a", Tenant: tenant})
			lt.Is(t, err, nil)
			handles = append(handles, h)
		}
		for _, i := range []int{0, 3, 1, 2} {
			g := r.next(handles[i]).Value()
			grants = append(grants, g)
			turns = append(turns, lt.Start(t, func() (admit.Turn, error) { return g.GPU(t.Context()) }))
		}
		for i, g := range grants {
			turns[i].Value()
			g.Release()
		}
	})
}
