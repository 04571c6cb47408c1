package admit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

var errWitness = errors.New("bad witness")

func TestAPreemptedFunctionThatReleasesItsGrantRunsAgain(t *testing.T) {
	preemption(t, func(_ *testing.T, r *rig) {
		job := r.run(r.t.Context(), sized("low", budget.Low, 60), func(ctx context.Context, g *admit.Grant) error {
			defer g.Release()
			r.note("try")
			return pause(ctx, time.Minute)
		})
		lt.Pass(time.Second)
		urgent := r.works(sized("urgent", budget.Critical, 60))
		job.Waits()
		r.finish(urgent, job)
		r.saw(2, "try")
		lt.Equal(r.t, "jobs", r.circuit("a").Jobs, admit.JobCounts{Done: 2})
		lt.Equal(r.t, "preemptions", r.circuit("a").Preemptions.Count, 1)
	})
}

func TestUnderRunTheResultDecidesWheneverTheGrantWasReleased(t *testing.T) {
	for name, c := range map[string]struct {
		prove func(*admit.Grant) error
		want  admit.JobCounts
	}{
		"an error":      {func(*admit.Grant) error { return errWitness }, admit.JobCounts{Failed: 1}},
		"a panic":       {func(*admit.Grant) error { panic(errWitness) }, admit.JobCounts{Failed: 1}},
		"Fail, and nil": {func(g *admit.Grant) error { g.Fail(errWitness); return nil }, admit.JobCounts{Failed: 1}},
		"nil":           {func(*admit.Grant) error { return nil }, admit.JobCounts{Done: 1}},
	} {
		for _, partitions := range []int{1, 3} {
			t.Run(name, func(t *testing.T) {
				preemption(t, func(t *testing.T, r *rig) {
					job := r.run(t.Context(), admit.Job{Circuit: "a", Partitions: partitions}, func(_ context.Context, g *admit.Grant) error {
						g.Release()
						<-time.After(time.Second)
						return c.prove(g)
					})
					r.uses(0)
					lt.Equal(t, "jobs while the function runs", r.circuit("a").Jobs, admit.JobCounts{})
					lt.Pass(time.Second)
					lt.Equal(t, "Run's error", errors.Is(job.Err(), errWitness), c.want.Failed == 1)
					lt.Equal(t, "jobs", r.circuit("a").Jobs, c.want)
				})
			})
		}
	}
}

func TestADeadlineThatPassesWhileAStoppedPartitionWindsDownIsTheError(t *testing.T) {
	preemption(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		job := r.run(ctx, sized("low", budget.Low, 60), func(ctx context.Context, _ *admit.Grant) error {
			<-ctx.Done()
			<-time.After(10 * time.Second)
			return context.Cause(ctx)
		})
		lt.Pass(time.Second)
		r.finish(r.works(sized("urgent", budget.Critical, 60)))
		lt.Is(t, job.Err(), context.DeadlineExceeded)
		lt.Equal(t, "it says preempted", errors.Is(job.Err(), admit.ErrPreempted), false)
		lt.Equal(t, "jobs", r.circuit("a").Jobs, admit.JobCounts{Done: 1, Cancelled: 1})
	})
}

// A nosyError uses the grant to say what went wrong.
type nosyError struct{ g *admit.Grant }

func (e nosyError) Error() string { return fmt.Sprint("no proof; it has a PCE: ", e.g.PCE() != nil) }

func TestAnErrorsTextMayComeFromItsGrant(t *testing.T) {
	preemption(t, func(t *testing.T, r *rig) {
		err := r.Run(t.Context(), sized("a", budget.Normal, 1), func(_ context.Context, g *admit.Grant) error { return nosyError{g} })
		lt.Mentions(t, err, "no proof")
	})
}

// An endingContext ends just after it has first been asked.
type endingContext struct {
	context.Context
	asked *bool
}

func (c endingContext) Err() error {
	if *c.asked {
		return context.DeadlineExceeded
	}
	*c.asked = true
	return nil
}

func TestAJobThatFailsJustAsNextsContextEndsIsCounted(t *testing.T) {
	preemption(t, func(t *testing.T, r *rig) {
		defer r.hold(60 * gib).Value().Release()
		h, err := r.Submit(admit.Job{Circuit: "a", WorkingSet: 80 * gib})
		lt.Is(t, err, nil)
		lt.Is(t, r.Budget().Resize(70*gib), nil)
		_, err = h.Next(endingContext{t.Context(), new(bool)})
		lt.Is(t, err, budget.ErrTooLarge)
		lt.Equal(t, "jobs", r.circuit("a").Jobs, admit.JobCounts{TooLarge: 1})
	})
}

func TestFailEndsASubmittedJobAndTheFirstOutcomeStands(t *testing.T) {
	preemption(t, func(t *testing.T, r *rig) {
		failing, err := r.Submit(admit.Job{Circuit: "a", Partitions: 3, WorkingSet: 50 * gib})
		lt.Is(t, err, nil)
		grants := r.take(failing, 2)
		grants[0].Fail(errWitness)
		grants[0].Release()
		r.uses(50 * gib)
		lt.Is(t, r.next(failing).Err(), errWitness)
		grants[1].Release()
		lt.Equal(t, "jobs", r.circuit("a").Jobs, admit.JobCounts{Failed: 1})

		done := r.grant("a")
		done.Release()
		done.Fail(errWitness)
		r.grant("a").Fail(nil)
		lt.Equal(t, "jobs", r.circuit("a").Jobs, admit.JobCounts{Done: 1, Failed: 2})
	})
}

func TestAFailureThatWrapsEOFIsNotTheEndOfAJob(t *testing.T) {
	preemption(t, func(t *testing.T, r *rig) {
		h := r.submit("a", 1)
		r.next(h).Value().Fail(io.EOF)
		err := r.next(h).Err()
		lt.Mentions(t, err, "EOF")
		lt.Equal(t, "it passes for the end", errors.Is(err, io.EOF), false)
	})
}

func TestAnErrorNamesThePartitionOnlyIfItsJobHasSeveral(t *testing.T) {
	preemption(t, func(t *testing.T, r *rig) {
		for partitions, want := range map[int]string{1: `job "j" of "a": `, 2: `job "j" of "a": partition 0: `} {
			err := r.Run(t.Context(), admit.Job{ID: "j", Circuit: "a", Partitions: partitions}, func(_ context.Context, g *admit.Grant) error {
				if g.Partition() > 0 {
					return nil
				}
				return errWitness
			})
			lt.Equal(t, "the error", err.Error(), want+errWitness.Error())
		}
	})
}

func TestPollingNextLoadsNoMoreThanWaiting(t *testing.T) {
	everyWay(t, 100, func(t *testing.T, d *daemon) {
		d.define("a", 60, 0, 30)
		d.define("b", 60, 0, 30)
		d.slowLoads(5*time.Second, "a SRS", "b SRS")
		d.boot()
		var jobs []*lt.Call[struct{}]
		for i := range 20 {
			h := d.submit([]string{"a", "b"}[i%2], 1)
			jobs = append(jobs, d.do(func() error {
				for {
					ctx, cancel := context.WithTimeout(t.Context(), 7*time.Second)
					g, err := h.Next(ctx)
					cancel()
					if err == nil {
						defer g.Release()
						return pause(t.Context(), 10*time.Second)
					}
				}
			}))
		}
		d.finish(jobs...)
		d.saw(2, "+")
	})
}
