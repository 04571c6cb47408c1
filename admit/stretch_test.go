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

func TestTheLastStretchWaitsForTheNextOnesLoadButNotIfItHangs(t *testing.T) {
	everyWay(t, 100, func(_ *testing.T, d *daemon) {
		d.crowded()
		d.prove(order{circuit: "last", partitions: 7, length: time.Second})
		d.prove(order{circuit: "next"})
		d.prove(order{circuit: "last", partitions: 1})
		for i := 0; len(d.Status().Allocations.SRS) < 2; i++ {
			lt.Equal(d.t, "the load starts", i < 10, true)
			lt.Pass(time.Second)
		}
		p := d.prove(order{circuit: "last"})
		lt.Pass(5 * time.Second)
		p.hasNotStarted()
		p.startsWithin(5 * time.Second)
	})
}
