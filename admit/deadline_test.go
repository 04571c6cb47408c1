package admit_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// seats calls f, in every way, with a daemon that runs so many partitions at once, of the circuits "a" and "b".
func seats(t *testing.T, n int, f func(*testing.T, *daemon)) {
	everyWay(t, 1000, func(t *testing.T, d *daemon) {
		d.cfg.SynthesisSlots = n
		d.define("a", 1, 0, 1)
		d.define("b", 1, 0, 1)
		f(t, d)
	})
}

// teach runs one job, so that the circuit's cost is known.
func (d *daemon) teach(circuit string, length time.Duration) {
	d.t.Helper()
	p := d.prove(order{circuit: circuit, length: length})
	for !p.Done() {
		lt.Pass(time.Second)
	}
	p.Value()
}

// queue submits n jobs, one after another.
func (d *daemon) queue(n int, o order) (proofs []*proof) {
	for range n {
		p := d.prove(o)
		p.Done() // It waits until the job has arrived.
		proofs = append(proofs, p)
	}
	return proofs
}

// tooLate requires that p has been refused and never started, and returns its RetryAfter.
func (p *proof) tooLate(parts ...string) time.Duration {
	p.t.Helper()
	lt.Is(p.t, p.Err(), admit.ErrTooLate)
	lt.Mentions(p.t, p.Err(), parts...)
	lt.Equal(p.t, "partitions started", p.started.Load(), 0)
	after, ok := admit.RetryAfter(p.Err())
	lt.Equal(p.t, "it has a RetryAfter", ok && after > 0, true)
	return after
}

func TestAJobThatWouldBeLateIsRefusedAtOnceAndAcceptedAfterItsRetryAfter(t *testing.T) {
	seats(t, 1, func(t *testing.T, d *daemon) {
		d.boot()
		d.teach("a", 10*time.Second)
		d.queue(10, order{circuit: "a", length: 10 * time.Second})
		job := order{circuit: "a", length: 10 * time.Second, due: time.Minute}
		after := d.prove(job).tooLate("1m40s that it would wait", "10s that it would run")
		lt.Equal(t, "RetryAfter", after, time.Minute)
		lt.Pass(after - time.Second)
		d.prove(job).tooLate()
		lt.Pass(time.Second)
		p := d.prove(job)
		lt.Pass(time.Minute)
		p.Value()
		lt.Equal(t, "jobs counted as too late", d.circuit("a").Jobs.TooLate, 2)
	})
}

func TestWorkThatWasQueuedBeforeItsCostWasKnownCounts(t *testing.T) {
	seats(t, 1, func(_ *testing.T, d *daemon) {
		d.boot()
		d.queue(10, order{circuit: "a", partitions: 3, length: time.Second})
		lt.Pass(2 * time.Second)
		d.prove(order{circuit: "a", due: 20 * time.Second}).tooLate("28s that it would wait")
	})
}

func TestOnlyTheWorkAheadOfAJobCounts(t *testing.T) {
	seats(t, 1, func(_ *testing.T, d *daemon) {
		d.boot()
		d.teach("a", time.Second)
		d.queue(100, order{circuit: "a", length: time.Second})
		d.prove(order{circuit: "a", due: 10 * time.Second, priority: low}).tooLate()
		d.prove(order{circuit: "a", due: 10 * time.Second, priority: high}).startsWithin(time.Second)
		d.prove(order{circuit: "a", due: 10 * time.Second, tenant: "other"}).startsWithin(2 * time.Second)
	})
}

func TestJobsThatWaitForAnotherCircuitsLoadAreNotAhead(t *testing.T) {
	seats(t, 2, func(t *testing.T, d *daemon) {
		d.boot()
		d.teach("a", time.Second)
		d.teach("b", time.Second)
		lt.Is(t, d.Evict("b"), nil)
		d.hangLoads("b SRS")
		d.queue(100, order{circuit: "b"})
		d.prove(order{circuit: "a", length: forever}).startsWithin(0)
		d.prove(order{circuit: "a", due: 10 * time.Second}).startsWithin(0)
	})
}

func TestAJobOfManyPartitionsNeedsTimeForThemAll(t *testing.T) {
	seats(t, 1, func(t *testing.T, d *daemon) {
		d.boot()
		d.teach("a", time.Second)
		d.queue(1, order{circuit: "a", length: time.Second})
		d.prove(order{circuit: "a", partitions: 20, due: 10 * time.Second}).tooLate("20s that it would run")

		// Once it has started, it runs to its end.
		p := d.prove(order{circuit: "a", partitions: 3, length: time.Minute, due: 10 * time.Second})
		lt.Pass(4 * time.Minute)
		p.Value()
		lt.Equal(t, "partitions started", p.started.Load(), 3)
	})
}

func TestAJobWhoseTimeRunsOutInTheQueueIsNotStarted(t *testing.T) {
	seats(t, 1, func(t *testing.T, d *daemon) {
		d.boot()
		d.queue(2, order{circuit: "a", length: time.Minute})
		p := d.prove(order{id: "late", circuit: "a", due: 10 * time.Second})
		lt.Pass(9 * time.Second)
		p.hasNotStarted()
		lt.Pass(time.Second)
		p.tooLate("ran out after 10s")
		lt.Equal(t, "jobs found", len(d.FindJobs("late")), 0)
	})
}

func TestAJobWithTooLittleTimeLeftAtItsTurnIsNotStarted(t *testing.T) {
	seats(t, 2, func(_ *testing.T, d *daemon) {
		d.boot()
		d.teach("a", 10*time.Second)
		d.queue(1, order{circuit: "b", length: forever})
		d.queue(1, order{circuit: "b", length: 25 * time.Second})
		p := d.prove(order{circuit: "a", due: 30 * time.Second})
		p.hasNotStarted()
		lt.Pass(25 * time.Second)
		p.tooLate("ran out")
	})
}

func TestAGrantThatIsNotCollectedByTheDeadlineIsTakenBack(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.withSRS(snap).open()
		h, err := r.Submit(admit.Job{Circuit: snap, Deadline: time.Now().Add(time.Second)})
		lt.Is(t, err, nil)
		lt.Pass(time.Second)
		lt.Equal(t, "partitions", r.Status().Queue.Running, 0)
		lt.Is(t, r.next(h).Err(), admit.ErrTooLate)
	})
}

func TestOnlyADeadlineThatHasPassedRefusesAJobOnAnIdleMachine(t *testing.T) {
	seats(t, 1, func(t *testing.T, d *daemon) {
		d.boot()
		for _, passed := range []time.Time{time.Now(), time.Now().Add(-time.Hour), time.Unix(0, 0)} {
			lt.Is(t, d.Run(t.Context(), admit.Job{Circuit: "a", Deadline: passed}, nothing), admit.ErrTooLate)
		}
		lt.Is(t, d.Run(t.Context(), admit.Job{Circuit: "a", Deadline: time.Now().AddDate(9000, 0, 0)}, nothing), nil)
		d.teach("a", time.Minute)
		d.prove(order{circuit: "a", due: time.Second}).startsWithin(0)
	})
}

func TestOneSlowRunDoesNotRefuseACircuitForEverOnABusyMachine(t *testing.T) {
	seats(t, 2, func(_ *testing.T, d *daemon) {
		d.boot()
		d.teach("a", time.Minute)
		d.queue(1, order{circuit: "b", length: forever})
		job := order{circuit: "a", length: time.Second, due: 10 * time.Second}
		d.prove(job).tooLate()
		lt.Pass(2 * time.Minute)
		for range 3 {
			d.prove(job).startsWithin(0)
			lt.Pass(time.Second)
		}
	})
}

func TestOneSlowRunAmongOthersRefusesNothing(t *testing.T) {
	seats(t, 2, func(_ *testing.T, d *daemon) {
		d.boot()
		d.teach("a", time.Second)
		d.teach("a", time.Minute)
		d.queue(1, order{circuit: "b", length: forever})
		d.prove(order{circuit: "a", due: 10 * time.Second}).startsWithin(0)
	})
}

func TestCriticalWorkIsNeverTooLate(t *testing.T) {
	seats(t, 1, func(_ *testing.T, d *daemon) {
		d.boot()
		d.teach("a", time.Minute)
		d.queue(3, order{circuit: "a", length: time.Hour})
		d.prove(order{circuit: "a", priority: critical, due: -time.Second}).startsWithin(0)
	})
}

func TestAJobThatIsRefusedForItsLoadStartsThatSoThatARetryIsServed(t *testing.T) {
	seats(t, 2, func(t *testing.T, d *daemon) {
		d.slowLoads(time.Minute, "a SRS")
		d.boot()
		d.teach("a", time.Second)
		lt.Is(t, d.Evict("a"), nil)
		d.prove(order{circuit: "b", length: forever}).startsWithin(0)
		job := order{circuit: "a", due: 10 * time.Second}
		after := d.prove(job).tooLate("1m0s that its SRS would load")
		d.prove(job).tooLate()
		lt.Pass(after)
		d.prove(job).startsWithin(9 * time.Second)
		d.saw(2, "+a SRS")
	})
}

func TestAPreemptedJobRunsAgainAfterItsDeadline(t *testing.T) {
	bubble(t, 10, func(t *testing.T, r *rig) {
		r.cfg.Circuits["a"] = admit.Circuit{WorkingSet: 10 * gib, Partitions: 1}
		r.cfg.PreemptAfter = time.Second
		r.open()
		takes := func(length time.Duration) proveFunc {
			return func(ctx context.Context, _ *admit.Grant) error { return pause(ctx, length) }
		}
		r.finish(r.run(t.Context(), admit.Job{Circuit: "a"}, takes(time.Minute)))
		stopped := r.run(t.Context(), admit.Job{Circuit: "a", Preemptible: true, Deadline: time.Now().Add(time.Minute)}, takes(time.Minute))
		stopped.Waits()
		// It would be late behind the other, but need not wait for that.
		urgent := r.run(t.Context(), admit.Job{Circuit: "a", Priority: high, Deadline: time.Now().Add(80 * time.Second)}, takes(time.Minute))
		r.finish(urgent, stopped)
		lt.Equal(t, "preemptions", r.circuit("a").Preemptions.Count, 1)
	})
}

func TestClosingOrRemovingEndsAJobWithADeadlineForItsOwnReason(t *testing.T) {
	seats(t, 1, func(t *testing.T, d *daemon) {
		d.boot()
		running := d.queue(1, order{circuit: "a", length: time.Second})[0]
		ofA, ofB := d.queue(1, order{circuit: "a", due: time.Minute})[0], d.queue(1, order{circuit: "b", due: time.Minute})[0]
		lt.Is(t, d.RemoveCircuit("b"), nil)
		lt.Is(t, ofB.Err(), admit.ErrUnknownCircuit)
		lt.Mentions(t, d.Close(), "still held")
		lt.Is(t, ofA.Err(), budget.ErrClosed)
		lt.Pass(2 * time.Minute)
		running.Value()
		lt.Equal(t, "jobs counted as too late", d.circuit("a").Jobs.TooLate, 0)
	})
}

func TestRetryAfterIsOnlyForRefusalsThatWaitingMends(t *testing.T) {
	for _, err := range []error{nil, errors.New("other"), budget.ErrTooLarge, context.DeadlineExceeded} {
		_, ok := admit.RetryAfter(err)
		lt.Equal(t, fmt.Sprint("RetryAfter of ", err), ok, false)
	}
}

func TestAGrantSaysHowLongItWaitedAndWhoseItIs(t *testing.T) {
	bubble(t, 10, func(t *testing.T, r *rig) {
		r.cfg.Circuits["a"] = admit.Circuit{WorkingSet: 10 * gib, Partitions: 1}
		r.open()
		job := admit.Job{ID: "j", Circuit: "a", Partitions: 2, Tenant: "acme", Deadline: time.Now().Add(time.Hour)}
		r.finish(r.run(t.Context(), job, func(ctx context.Context, g *admit.Grant) error {
			lt.Equal(t, "its job", g.Job(), job)
			err := pause(ctx, time.Second)
			lt.Equal(t, "its wait", g.Waited(), time.Duration(g.Partition())*time.Second)
			return err
		}))
	})
}

func TestALoadGoesOnAfterItsJobsTimeHasRunOutThoughItsMemoryIsWanted(t *testing.T) {
	everyWay(t, 100, func(t *testing.T, d *daemon) {
		d.define("slow", 60, 0, 10)
		d.define("other", 60, 0, 10)
		d.slowLoads(30*time.Second, "slow SRS")
		d.boot()
		late := d.prove(order{circuit: "slow", due: 10 * time.Second})
		other := d.prove(order{circuit: "other"})
		lt.Pass(15 * time.Second)
		lt.Is(t, late.Err(), admit.ErrTooLate)
		d.prove(order{circuit: "slow", due: 20 * time.Second})
		other.startsWithin(time.Minute)
		lt.Equal(t, "jobs done", d.circuit("slow").Jobs.Done, 1)
	})
}
