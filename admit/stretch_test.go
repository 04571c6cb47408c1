package admit_test

import (
	"testing"
	"time"

	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// crowded has two circuits that fit side by side, with little room for partitions. The first is loaded, which took 5 s.
func (d *daemon) crowded() {
	d.define("last", 30, 0, 10)
	d.define("next", 30, 0, 10)
	d.slowLoads(5*time.Second, "last SRS")
	d.boot()
	d.prove(order{circuit: "last", partitions: 1}).startsWithin(5 * time.Second).Value()
	d.hangLoads("next SRS")
}

func TestALoadHoldsBackNoCircuitThatHasNotPassedItsJob(t *testing.T) {
	everyWay(t, 100, func(_ *testing.T, d *daemon) {
		d.crowded()
		d.prove(order{circuit: "next"})
		d.prove(order{circuit: "last"}).startsWithin(0)
	})
}

// switching returns once a job of "next" that was passed has begun its load.
func (d *daemon) switching() {
	d.crowded()
	d.prove(order{circuit: "last", partitions: 7, length: time.Second})
	d.prove(order{circuit: "next"})
	d.prove(order{circuit: "last", partitions: 1})
	for i := 0; len(d.Status().Allocations.SRS) < 2; i++ {
		lt.Equal(d.t, "the load starts", i < 10, true)
		lt.Pass(time.Second)
	}
}

func TestTheLastStretchWaitsForTheNextOnesLoadButNotIfItHangs(t *testing.T) {
	everyWay(t, 100, func(_ *testing.T, d *daemon) {
		d.switching()
		p := d.prove(order{circuit: "last"})
		lt.Pass(5 * time.Second)
		p.hasNotStarted()
		p.startsWithin(5 * time.Second)
	})
}

func TestAJobWithADeadlineDoesNotWaitForAnotherCircuitsStretch(t *testing.T) {
	everyWay(t, 100, func(_ *testing.T, d *daemon) {
		d.switching()
		d.prove(order{circuit: "last", due: time.Minute}).startsWithin(3 * time.Second)
	})
}

func TestOnceASwitchIsPaidForTheLastStretchDoesNotUndoIt(t *testing.T) {
	everyWay(t, 100, func(_ *testing.T, d *daemon) {
		d.crowded()
		d.slowLoads(5*time.Second, "next SRS")
		d.prove(order{circuit: "last", partitions: 7, length: time.Second})
		next := d.prove(order{circuit: "next", partitions: 8, length: time.Minute})
		d.prove(order{circuit: "last", partitions: 1, length: time.Second})
		lt.Pass(4 * time.Second)
		later := d.prove(order{circuit: "last", partitions: 8, length: time.Minute})
		next.startsWithin(4 * time.Second)
		later.hasNotStarted()
	})
}

func TestCircuitsThatWaitShareMaxBypass(t *testing.T) {
	everyWay(t, 100, func(_ *testing.T, d *daemon) {
		d.cfg.MaxBypass = time.Minute
		for _, id := range []string{"busy", "b", "c"} {
			d.define(id, 60, 0, 5)
		}
		d.slowLoads(5*time.Second, "busy SRS", "b SRS", "c SRS")
		d.boot()
		d.keepBusy("busy", 500*time.Millisecond, time.Second)
		lt.Pass(20 * time.Second)
		b := d.prove(order{circuit: "b"})
		d.prove(order{circuit: "c"})
		b.startsWithin(40 * time.Second)
	})
}

func TestStretchesCountTheDaemonsReservationsAndAJobsOwnWorkingSet(t *testing.T) {
	for name, c := range map[string]struct{ held, workingSet int64 }{
		"a reservation": {90, 0}, "large jobs": {1, 100},
	} {
		t.Run(name, func(t *testing.T) {
			everyWay(t, 200, func(t *testing.T, d *daemon) {
				d.cfg.SynthesisSlots = 2
				d.define("a", 60, 0, 10)
				d.define("b", 60, 0, 10)
				d.slowLoads(5*time.Second, "a SRS", "b SRS")
				d.boot()
				defer d.hold(c.held * gib).Value().Release()
				d.prove(order{circuit: "a", length: time.Second})
				lt.Pass(time.Minute)
				for i := range 10 {
					d.prove(order{circuit: []string{"a", "b"}[i%2], workingSet: c.workingSet * gib, partitions: 2, length: time.Second})
				}
				lt.Pass(time.Hour)
				lt.Equal(t, "jobs left", d.Status().Queue.Jobs, 0)
				lt.Equal(t, "loads", d.circuit("a").SRS.Loads.Count+d.circuit("b").SRS.Loads.Count, 2)
			})
		})
	}
}

// takeTurns runs jobs of two circuits in turn, one at a time, with files that take so long to load.
func (d *daemon) takeTurns(jobs, partitions int, load, length time.Duration) {
	d.t.Helper()
	d.slowLoads(load, "a SRS", "a PCE", "b SRS", "b PCE")
	d.boot()
	for i := range jobs {
		p := d.prove(order{circuit: []string{"a", "b"}[i%2], partitions: partitions, length: length})
		for lt.Pass(time.Second); !p.Done(); {
			lt.Pass(time.Second)
		}
		p.Value()
	}
}

func TestAPCEThatPaysOnlyOverSeveralJobsIsLoadedWhereItCanStay(t *testing.T) {
	everyWay(t, 100, func(t *testing.T, d *daemon) {
		d.define("a", 5, 30, 5)
		d.define("b", 5, 30, 5)
		d.takeTurns(2, 1, 10*time.Second, 10*time.Second)
		lt.Is(t, d.Evict("a"), nil)
		p := d.prove(order{circuit: "a"}).startsWithin(time.Minute)
		lt.Equal(t, "partitions with the PCE", p.withPCE.Load(), 1)
	})
}

func TestALoneJobEvictsTheOtherCircuitOnlyIfItGainsMoreThanTheReloads(t *testing.T) {
	for length, loads := range map[time.Duration]int64{time.Second: 1, 20 * time.Second: 4} {
		everyWay(t, 100, func(t *testing.T, d *daemon) {
			d.define("a", 44, 0, 10)
			d.define("b", 44, 0, 10)
			d.takeTurns(8, 5, 10*time.Second, length)
			if got := d.circuit("a").SRS.Loads.Count; got > loads || got < loads-1 {
				t.Errorf("with partitions of %v, its SRS was loaded %d times", length, got)
			}
		})
	}
}
