package admit_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestHandleGivesEachPartitionOnceThenEOF(t *testing.T) {
	bubble(t, 60, func(t *testing.T, r *rig) {
		r.withSRS(porep).open()
		h := r.submit(" PoRep-32G", 2)
		first := r.next(h).Value()
		lt.Equal(t, "job", first.Job(), admit.Job{ID: "j", Circuit: porep, Partitions: 2})

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := h.Next(ctx)
		lt.Is(t, err, context.DeadlineExceeded)
		lt.Mentions(t, err, `job "j" of "porep-32g" (14 GiB)`)

		second, third := r.next(h), r.next(h)
		first.Release()
		first.Release()
		if second.Err() != nil {
			second, third = third, second
		}
		lt.Equal(t, "partition", second.Value().Partition(), 1)
		lt.Equal(t, "after the last", third.Err(), io.EOF)
		h.Cancel()
		second.Value().Release()
		lt.Equal(t, "counts", r.circuit(porep).Jobs, admit.JobCounts{Done: 1})
	})
}

func TestCancelCreditsGrantsThatWereNeverCollected(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.withSRS(porep).open()
		h := r.submit(porep, 0)
		g := r.next(h).Value()
		r.uses(100 * gib)
		h.Cancel()
		r.uses(58 * gib)
		lt.Is(t, r.next(h).Err(), context.Canceled)
		g.Release()
		lt.Equal(t, "counts", r.circuit(porep).Jobs, admit.JobCounts{Cancelled: 1})
	})
}

func TestBadJobsAreRefusedWithTheCause(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.withSRS(porep).open()
		for text, job := range map[string]admit.Job{
			`did you mean "porep-32g"`:   {Circuit: "porep-23g"},
			"-1 partitions":              {Circuit: porep, Partitions: -1},
			"100001 partitions":          {Circuit: porep, Partitions: 100_001},
			"unknown priority 7":         {Circuit: porep, Priority: priority(7)},
			r.cfg.Circuits[snap].SRSFile: {Circuit: snap},
		} {
			_, err := r.Submit(job)
			lt.Mentions(t, err, text)
		}
		r.uses(0)
	})
}

func TestSynthesizedFreesASlot(t *testing.T) {
	bubble(t, 200, func(t *testing.T, r *rig) {
		r.cfg.SynthesisSlots = 1
		r.withSRS(porep).open()
		h := r.submit(porep, 3)
		first, second := r.next(h).Value(), r.next(h)
		lt.Equal(t, "reason", r.Status().Queue.Head.Reason, "slot")
		first.Synthesized()
		first.ProveStarted() // it has no second slot to free
		running := second.Value()
		third := r.next(h)
		third.Waits()
		running.Release()
		releaseAll([]*admit.Grant{first, third.Value()})
	})
}

func TestFullQueueRefusesAllButCriticalJobs(t *testing.T) {
	bubble(t, 60, func(t *testing.T, r *rig) {
		r.cfg.MaxQueuedJobs = 2
		r.withSRS(porep, winning).open()
		first, second := r.submit(porep, 0), r.submit(porep, 0)
		_, err := r.Submit(admit.Job{Circuit: porep})
		lt.Is(t, err, admit.ErrQueueFull)
		r.grant(winning).Release()
		second.Cancel()
		r.submit(porep, 0).Cancel()
		first.Cancel()
		lt.Equal(t, "counts", r.circuit(porep).Jobs, admit.JobCounts{Cancelled: 3, QueueFull: 1})
	})
}

func TestResizeRefusesQueuedJobsThatNoLongerFit(t *testing.T) {
	bubble(t, 60, func(t *testing.T, r *rig) {
		r.withSRS(porep, snap).open()
		large, small := r.start("a", porep), r.start("b", snap)
		lt.Is(t, r.Budget().Resize(50*gib), nil)
		lt.Pass(time.Hour)
		lt.Is(t, large.Err(), budget.ErrTooLarge)
		small.Value()
	})
}

func TestResidentCircuitPassesUntilMaxBypass(t *testing.T) {
	bubble(t, 60, func(t *testing.T, r *rig) {
		r.withSRS(porep, snap).open()
		g := r.grant(porep)
		passed, passer := r.next(r.submit(snap, 1)), r.submit(porep, 100)
		defer passer.Cancel()
		lt.Equal(t, "reason", r.Status().Queue.Head.Reason, "passed")
		for range 9 {
			lt.Pass(time.Minute)
			g.Release()
			g = r.next(passer).Value()
		}
		passed.Waits()
		lt.Pass(time.Minute)
		g.Release()
		passed.Value().Release()
		r.saw(1, "-porep-32g SRS")
	})
}

func TestUrgentJobsAndDirectRequestsAreNeverPassed(t *testing.T) {
	bubble(t, 80, func(_ *testing.T, r *rig) {
		r.withSRS(porep, wpost).open()
		g := r.grant(porep)
		urgent, daemon, later := r.next(r.submit(wpost, 1)), r.hold(70*gib), r.next(r.submit(porep, 1))
		later.Waits()
		g.Release()
		urgent.Value().Release()
		later.Waits()
		daemon.Value().Release()
		later.Value().Release()
	})
}

func TestReserveCoversOnlyCriticalCircuitsThatCanBeServed(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.open()
		lt.Equal(t, "reserve with no file", r.Status().Memory.ReserveBytes, 0)
		r.withBoth(winning)
		lt.Pass(2 * time.Second)
		c := r.cfg.Circuits[winning]
		lt.Equal(t, "reserve", r.Status().Memory.ReserveBytes, c.SRSSize+c.PCESize+c.WorkingSet)
		lt.Mentions(t, r.hold(100*gib).Err(), "reserved for critical work")
	})
}

func TestCloseWithWorkRunningFreesNothingInUse(t *testing.T) {
	bubble(t, 60, func(t *testing.T, r *rig) {
		r.withSRS(porep).open()
		g, queued := r.grant(porep), r.start("queued", porep)
		lt.Mentions(t, r.Close(), `job "j" of "porep-32g"`)
		lt.Is(t, queued.Err(), budget.ErrClosed)
		lt.Is(t, r.start("late", porep).Err(), budget.ErrClosed)
		r.saw(0, "-")
		g.Release()
		r.saw(1, "-porep-32g SRS")
	})
}

func TestReleaseWaitsForNoLoadOrUnmap(t *testing.T) {
	bubble(t, 130, func(t *testing.T, r *rig) {
		gate := make(chan struct{})
		r.withSRS(porep, snap, wpost).open()
		r.grant(snap).Release()
		g := r.grant(porep)
		r.onLoad = func(context.Context, string) error { <-gate; return nil }
		r.onClose = func(string) { <-gate }
		urgent := r.next(r.submit(wpost, 1))
		r.saw(1, "-snap-32g SRS")
		g.ProveStarted()
		r.saw(0, "+wpost-32g SRS")
		lt.Equal(t, "reason", r.Status().Queue.Head.Reason, "eviction")
		gate <- struct{}{}
		r.saw(1, "+wpost-32g SRS")
		g.Release()
		urgent.Waits()
		close(gate)
		urgent.Value().Release()
	})
}

func TestRunReturnsThePartitionsErrorNotTheCancellationItCauses(t *testing.T) {
	bubble(t, 60, func(t *testing.T, r *rig) {
		r.withSRS(porep).open()
		fault := errors.New("bad witness")
		for range 1000 {
			lt.Is(t, r.Run(t.Context(), admit.Job{Circuit: porep}, func(context.Context, *admit.Grant) error {
				<-time.After(time.Second)
				return fault
			}), fault)
		}
	})
}

func TestJobWhoseLoadCloseInterruptsGetsErrClosed(t *testing.T) {
	for range 200 {
		bubble(t, 60, func(t *testing.T, r *rig) {
			r.onLoad = func(ctx context.Context, _ string) error { <-ctx.Done(); return ctx.Err() }
			r.withSRS(porep).open()
			job := r.start("a", porep)
			lt.Is(t, r.Close(), nil)
			lt.Is(t, job.Err(), budget.ErrClosed)
		})
	}
}
