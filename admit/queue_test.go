package admit_test

import (
	"context"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestAJobThatLacksOnlyASlotDoesNotBlockTheDaemonsRequests(t *testing.T) {
	everyWay(t, 700, func(t *testing.T, d *daemon) {
		d.withBoth(porep).withBoth(winning)
		d.boot()
		d.warm(porep)
		d.prove(order{circuit: porep, partitions: 40, length: forever})
		lt.Pass(20 * time.Minute)
		lt.Equal(t, "reason", d.Status().Queue.Head.Reason, "slot")
		d.hold(1).Value().Release()
		r, ok := d.Budget().TryAcquire(1)
		r.Release()
		lt.Equal(t, "TryAcquire", ok, true)
		lt.Start(t, func() (budget.Reservation, error) {
			return d.Budget().Reserve(t.Context(), budget.Request{Bytes: 1, Priority: budget.Low})
		}).Value().Release()
	})
}

func TestAJobThatWaitsForALoadDoesNotBlockTheDaemonsRequests(t *testing.T) {
	eachFile(t, 100, func(_ *testing.T, d *daemon, name string, _ *admit.Loader[string]) {
		d.hangLoads(name)
		d.boot()
		d.prove(order{circuit: "a"}).hasNotStarted()
		d.hold(1).Value().Release()
	})
}

func TestTheReserveIsItsCircuitsWhateverElseIsCritical(t *testing.T) {
	for who, crowd := range map[string]func(*daemon){
		"job": func(d *daemon) { d.prove(order{circuit: porep, priority: critical, length: forever}) },
		"small job": func(d *daemon) {
			d.prove(order{circuit: "small", priority: critical, partitions: 100, length: forever})
		},
		"request": func(d *daemon) {
			go func() {
				for d.t.Context().Err() == nil {
					r, _ := d.Budget().Reserve(d.t.Context(), budget.Request{Bytes: gib / 4, Priority: budget.Critical})
					context.AfterFunc(d.t.Context(), r.Release)
				}
			}()
		},
	} {
		t.Run(who, func(t *testing.T) {
			everyWay(t, 128, func(_ *testing.T, d *daemon) {
				d.withBoth(porep, winning)
				d.define("small", 0, 0, 1)
				d.boot()
				d.prove(order{circuit: porep, length: forever})
				lt.Pass(time.Minute)
				crowd(d)
				lt.Pass(time.Second)
				d.prove(order{circuit: winning}).startsWithin(0)
			})
		})
	}
}

func TestAskingChangesNoLaterDecisionAboutThePCE(t *testing.T) {
	for name, ask := range map[string]func(*daemon){
		"nothing":  func(*daemon) {},
		"Capacity": func(d *daemon) { _, _ = d.Capacity(porep) },
		"Status":   func(d *daemon) { d.Status() },
	} {
		t.Run(name, func(t *testing.T) {
			everyWay(t, 200, func(t *testing.T, d *daemon) {
				d.withBoth(porep)
				d.boot()
				held := d.hold(130 * gib).Value()
				defer held.Release()
				ask(d)
				lt.Pass(2 * time.Minute)
				p := d.prove(order{circuit: porep, partitions: 1})
				lt.Pass(10 * time.Second)
				p.hasNotStarted()
				held.Release()
				lt.Equal(t, "with PCE", p.startsWithin(0).withPCE.Load(), 1)
			})
		})
	}
}

// keepBusy starts a job of the circuit every so often, until the test ends.
func (d *daemon) keepBusy(circuit string, every, length time.Duration) {
	ctx := d.t.Context()
	go func() {
		for ok := true; ok; ok = pause(ctx, every) == nil {
			go func() {
				_ = d.Run(ctx, admit.Job{Circuit: circuit}, func(ctx context.Context, _ *admit.Grant) error { return pause(ctx, length) })
			}()
		}
	}()
}

func TestPassingLastsOnlyAsLongAsItPaysAndHalfADeadline(t *testing.T) {
	for name, c := range map[string]struct{ load, deadline, most time.Duration }{
		"quick loads":             {5 * time.Millisecond, 10 * time.Second, 3 * time.Second},
		"quick loads no deadline": {5 * time.Millisecond, 0, 3 * time.Second},
		"slow loads":              {time.Second, 10 * time.Second, 5*time.Second + time.Second + 200*time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			everyWay(t, 100, func(_ *testing.T, d *daemon) {
				d.define("busy", 60, 0, 5)
				d.define("other", 60, 0, 5)
				d.slowLoads(c.load, "busy SRS", "other SRS")
				d.boot()
				d.keepBusy("busy", 50*time.Millisecond, 100*time.Millisecond)
				lt.Pass(5 * time.Second)
				other := order{circuit: "other", deadline: c.deadline}
				if d.pipeline { // The deadline of a call of Next is not its job's.
					other = order{circuit: "other", due: c.deadline}
				}
				d.prove(other).startsWithin(c.most).Value()
			})
		})
	}
}

func TestTheStallWarningNamesALowJobThatIsOvertakenForHours(t *testing.T) {
	everyWay(t, 35, func(_ *testing.T, d *daemon) {
		d.define("a", 10, 0, 10)
		d.boot()
		d.keepBusy("a", 25*time.Second, time.Minute)
		lt.Pass(5 * time.Minute)
		p := d.prove(order{id: "starved", circuit: "a", priority: low})
		lt.Pass(time.Hour)
		p.hasNotStarted()
		d.warned("starved")
	})
}

func TestAnAutoBudgetFollowsARisingLimitUnlessTheDaemonHasResized(t *testing.T) {
	for _, resized := range []bool{false, true} {
		for _, after := range []time.Duration{0, time.Minute} {
			everyWay(t, 1, func(t *testing.T, d *daemon) {
				d.cfg.TotalBudget = admit.Auto
				d.limit.Store(32 * gib)
				d.define("a", 10, 0, 30)
				d.boot()
				lt.Is(t, d.prove(order{circuit: "a"}).Err(), budget.ErrTooLarge)
				if resized {
					lt.Is(t, d.Budget().Resize(d.Budget().Stats().Total), nil)
				}
				d.limit.Store(128 * gib)
				lt.Pass(after)
				if p := d.prove(order{circuit: "a"}); resized {
					lt.Is(t, p.Err(), budget.ErrTooLarge)
				} else {
					p.startsWithin(5 * time.Second)
				}
			})
		}
	}
}
