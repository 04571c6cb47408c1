package admit_test

import (
	"testing"
	"time"

	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestTheLastStretchWaitsForTheNextOnesLoadButNotIfItHangs(t *testing.T) {
	everyWay(t, 100, func(_ *testing.T, d *daemon) {
		d.define("last", 30, 0, 10)
		d.define("next", 30, 0, 10)
		d.slowLoads(5*time.Second, "last SRS")
		d.boot()
		d.prove(order{circuit: "last", partitions: 1}).startsWithin(5 * time.Second).Value()
		d.hangLoads("next SRS")
		d.prove(order{circuit: "next"})
		p := d.prove(order{circuit: "last"})
		lt.Pass(5 * time.Second)
		p.hasNotStarted()
		p.startsWithin(5 * time.Second)
	})
}
