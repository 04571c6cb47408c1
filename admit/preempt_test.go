package admit_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/sim/workload"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// preemption opens a budget of 100 GiB with one circuit, which has no key.
func preemption(t *testing.T, f func(*testing.T, *rig), opts ...admit.Option) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.cfg.Circuits = map[string]admit.Circuit{"a": {WorkingSet: gib, Partitions: 1}}
		r.open(opts...)
		f(t, r)
	})
}

func sized(id string, p budget.Priority, n int64) admit.Job {
	return admit.Job{ID: id, Circuit: "a", Priority: &p, WorkingSet: n * gib, Preemptible: true}
}

// works starts a job whose partitions take ten minutes unless they are stopped, and lets a second pass.
func (r *rig) works(job admit.Job) *lt.Call[struct{}] {
	defer lt.Pass(time.Second)
	return r.run(r.t.Context(), job, func(ctx context.Context, g *admit.Grant) error {
		name := fmt.Sprint(job.ID, g.Partition())
		r.note("start " + name)
		select {
		case <-time.After(10 * time.Minute):
			r.note("done " + name)
			return nil
		case <-ctx.Done():
			if errors.Is(context.Cause(ctx), admit.ErrPreempted) {
				r.note("stop " + name)
			}
			return errors.New("the prover's own words")
		}
	})
}

func TestCriticalWorkStopsTheLowestThenTheYoungestAndNoMore(t *testing.T) {
	var recorded bytes.Buffer
	preemption(t, func(t *testing.T, r *rig) {
		jobs := []*lt.Call[struct{}]{
			r.works(sized("old", budget.Low, 30)), r.works(sized("young", budget.Low, 30)),
			r.works(sized("tiny", budget.Low, 5)), r.works(sized("normal", budget.Normal, 35)),
			r.works(sized("later", budget.Low, 30)), r.works(sized("urgent", budget.Critical, 30)),
		}
		r.saw(1, "stop")
		r.saw(1, "stop young0")
		r.saw(1, "start urgent0")
		lt.Pass(10*time.Minute - 5500*time.Millisecond)
		r.saw(2, "start young0") // in the place of old, and before later
		r.saw(0, "start later")
		r.finish(jobs...)
		r.saw(6, "done")
		s := r.circuit("a").Preemptions
		lt.Equal(t, "preemptions and seconds lost", fmt.Sprint(s.Count, s.SumSecs), "1 4")
		lt.Equal(t, "logged", strings.Count(r.logged(), "job=young circuit=a partition=0 cause=urgent lost=4s"), 1)
	}, admit.WithTrace(&recorded))
	lt.Equal(t, "records", strings.Count(recorded.String(), `{"type":"preemption","seq":2,"index":0,"started_ms":1000,"ended_ms":5000,"cause":"urgent"}`), 1)
	trace, err := workload.Read(&recorded, "trace")
	lt.Is(t, err, nil)
	lt.Equal(t, "warnings", len(trace.Warnings), 0)
}

func TestNothingIsStoppedUnlessThatIsEnough(t *testing.T) {
	preemption(t, func(_ *testing.T, r *rig) {
		firm := sized("firm", budget.Low, 40)
		firm.Preemptible = false
		r.finish(r.works(firm), r.works(sized("peer", budget.Critical, 30)), r.works(sized("low", budget.Low, 30)), r.works(sized("urgent", budget.Critical, 31)))
		r.saw(0, "stop")
	})
}

func TestHighWorkWaitsBeforeItPreemptsAndNormalWorkNeverDoes(t *testing.T) {
	preemption(t, func(_ *testing.T, r *rig) {
		low := sized("low", budget.Low, 50)
		low.Partitions = 2
		jobs := []*lt.Call[struct{}]{r.works(low), r.works(sized("normal", budget.Normal, 50))}
		lt.Pass(2 * time.Minute)
		jobs = append(jobs, r.works(sized("high", budget.High, 50)))
		lt.Pass(58 * time.Second)
		r.saw(0, "stop")
		lt.Pass(time.Second)
		r.saw(1, "stop low1")
		r.finish(jobs...)
		r.saw(1, "stop")
		r.saw(1, "done low0")
		r.saw(1, "done low1")
	})
}

func TestACriticalReservationPreempts(t *testing.T) {
	preemption(t, func(t *testing.T, r *rig) {
		job := r.works(sized("low", budget.Low, 60))
		held, err := r.Budget().Reserve(t.Context(), budget.Request{Bytes: 60 * gib, Priority: budget.Critical})
		lt.Is(t, err, nil)
		r.saw(1, "stop")
		held.Release()
		r.finish(job)
	})
}

func TestACallThatReturnsNilIsDoneAndOneThatHangsShieldsNoOther(t *testing.T) {
	preemption(t, func(t *testing.T, r *rig) {
		old := r.works(sized("old", budget.Low, 50))
		deaf := r.run(t.Context(), sized("deaf", budget.Low, 50), func(context.Context, *admit.Grant) error {
			r.note("deaf")
			<-time.After(5 * time.Minute)
			return nil
		})
		lt.Pass(time.Second)
		urgent := r.works(sized("urgent", budget.Critical, 50))
		r.saw(0, "stop")
		lt.Pass(time.Minute)
		r.saw(1, "start urgent")
		r.finish(old, deaf, urgent)
		r.saw(1, "deaf")
	})
}

func TestAStreamOfUrgentWorkDoesNotStopAPartitionForEver(t *testing.T) {
	preemption(t, func(t *testing.T, r *rig) {
		job := r.works(sized("low", budget.Low, 60))
		for range 30 {
			lt.Is(t, r.Run(t.Context(), sized("urgent", budget.Critical, 60), func(context.Context, *admit.Grant) error { return nil }), nil)
			lt.Pass(time.Second)
		}
		job.Value()
		r.saw(16, "stop")
	})
}

func TestAPreemptedJobEndsWithItsContextOrItsController(t *testing.T) {
	preemption(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		wait := func(ctx context.Context, _ *admit.Grant) error { <-ctx.Done(); return ctx.Err() }
		cancelled, closed := r.run(ctx, sized("a", budget.Low, 50), wait), r.run(t.Context(), sized("b", budget.Low, 50), wait)
		lt.Pass(time.Second)
		urgent := r.works(sized("urgent", budget.Critical, 100))
		cancel()
		lt.Is(t, cancelled.Err(), context.Canceled)
		closed.Waits()
		_ = r.Close() // it names the urgent job
		lt.Is(t, closed.Err(), budget.ErrClosed)
		r.finish(urgent)
	})
}

func TestAPanicIsNoPreemption(t *testing.T) {
	preemption(t, func(t *testing.T, r *rig) {
		job := r.run(t.Context(), sized("a", budget.Low, 60), func(ctx context.Context, _ *admit.Grant) error { <-ctx.Done(); panic("boom") })
		lt.Pass(time.Second)
		r.finish(r.works(sized("urgent", budget.Critical, 60)))
		lt.Mentions(t, job.Err(), "boom")
	})
}

func TestSubmitRefusesAPreemptibleJob(t *testing.T) {
	preemption(t, func(t *testing.T, r *rig) {
		_, err := r.Submit(sized("a", budget.Low, 1))
		lt.Mentions(t, err, "needs Run")
	})
}
