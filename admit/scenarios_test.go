package admit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestRecentlyUsedSRSIsEvictedRatherThanIdleTheMachine(t *testing.T) {
	bubble(t, 80, func(_ *testing.T, r *rig) {
		r.withSRS(porep, snap).open()
		r.grant(porep).Release()
		lt.Pass(time.Second)
		r.grant(snap).Release()
		r.saw(1, "-porep-32g SRS")
	})
}

// sparing leaves PoRep's SRS just used, two Snap partitions running, and a third that is 4 GiB short.
func sparing(r *rig) (running []*admit.Grant, third *lt.Call[*admit.Grant]) {
	r.withSRS(porep, snap).open()
	r.grant(porep).Release()
	lt.Pass(time.Second)
	h := r.submit(snap, 3)
	running, third = r.take(h, 2), r.next(h)
	third.Waits()
	lt.Equal(r.t, "reason", r.Status().Queue.Head.Reason, "spared")
	return running, third
}

func TestRecentlyUsedSRSIsSparedUntilItComesOfAge(t *testing.T) {
	bubble(t, 100, func(_ *testing.T, r *rig) {
		running, third := sparing(r)
		lt.Pass(5*time.Minute - 2*time.Second)
		third.Waits()
		lt.Pass(time.Second)
		releaseAll(append(running, third.Value()))
		r.saw(1, "-porep-32g SRS")
	})
}

func TestSparedSRSStaysWhenRunningWorkFreesEnough(t *testing.T) {
	bubble(t, 100, func(_ *testing.T, r *rig) {
		running, third := sparing(r)
		running[0].ProveStarted()
		releaseAll(append(running, third.Value()))
		r.saw(0, "-")
	})
}

func TestSparingServesOneJobButDoesNotThrottleABacklog(t *testing.T) {
	bubble(t, 100, func(_ *testing.T, r *rig) {
		r.withSRS(porep, snap).open()
		r.grant(porep).Release()
		first := r.submit(snap, 16)
		running := r.take(first, 2)
		r.saw(0, "-")
		second := r.submit(snap, 16)
		running = append(running, r.take(first, 5)...)
		r.saw(1, "-porep-32g SRS")
		second.Cancel()
		first.Cancel()
		releaseAll(running)
	})
}

func TestSparingNeverMakesHighPriorityWait(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		running, third := sparing(r)
		h, err := r.Submit(admit.Job{Circuit: snap, Partitions: 1, Priority: high})
		lt.Is(t, err, nil)
		releaseAll(append(running, r.next(h).Value(), third.Value()))
	})
}

func TestCircuitsThatDoNotFitTogetherAllFinish(t *testing.T) {
	for _, bypass := range []time.Duration{0, 10 * time.Minute} {
		bubble(t, 100, func(_ *testing.T, r *rig) {
			r.cfg.MaxBypass = bypass
			r.withBoth(porep, snap).open()
			r.finish(r.start("a", porep), r.start("b", snap), r.start("c", porep), r.start("d", snap))
			r.saw(2*10+2*16, "ran")
		})
	}
}

func TestDaemonsOwnRequestAndPartitionsShareOneQueue(t *testing.T) {
	bubble(t, 100, func(_ *testing.T, r *rig) {
		r.withBoth(porep).open()
		first, daemon, second := r.start("a", porep), r.hold(80*gib), r.start("b", porep)
		daemon.Waits()
		r.finish(first)
		r.saw(0, "ran b")
		daemon.Value().Release()
		r.finish(second)
	})
}

func TestMissingPCEIsExtractedOnceWhileJobsGoOn(t *testing.T) {
	bubble(t, 200, func(t *testing.T, r *rig) {
		gate := make(chan struct{})
		r.withSRS(porep).open(admit.WithExtractor(func(_ context.Context, id string, w io.Writer) error {
			r.note("extract " + id)
			_, first := w.Write(make([]byte, 4<<20))
			<-gate
			_, second := w.Write([]byte("end"))
			return errors.Join(first, second)
		}))
		var jobs []*lt.Call[struct{}]
		for i := range 10 {
			jobs = append(jobs, r.start(fmt.Sprint(i), porep))
		}
		r.finish(jobs...)
		r.uses((44 + 26 + 14) * gib)
		_, err := os.Stat(r.pcePath(porep))
		lt.Is(t, err, fs.ErrNotExist)

		close(gate)
		r.uses((44 + 26) * gib)
		data, err := os.ReadFile(r.pcePath(porep))
		lt.Is(t, err, nil)
		lt.Equal(t, "file size", len(data), 4<<20+3)
		g := r.grant(porep)
		defer g.Release()
		lt.Equal(t, "has PCE", r.hasPCE(g), true)
		r.saw(1, "extract porep-32g")
	})
}

func TestEarlyReleaseAdmitsTheNextPartition(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.cfg.PCE = admit.PCEAlways
		r.withBoth(porep).open()
		h := r.submit(porep, 0)
		defer h.Cancel()
		running, third := r.take(h, 2), r.next(h)
		running[0].Synthesized()
		third.Waits()
		running[0].ProveStarted()
		running[0].ProveStarted()
		lt.Equal(t, "partition", third.Value().Partition(), 2)
		lt.Equal(t, "has PCE", r.hasPCE(third.Value()), true)
		r.uses(99 * gib)
		releaseAll(append(running, third.Value()))
	})
}

func TestJobRunsWithoutAPCEThatDoesNotFit(t *testing.T) {
	bubble(t, 65, func(_ *testing.T, r *rig) {
		r.cfg.PCE = admit.PCEAlways
		r.withBoth(porep).open()
		r.finish(r.start("a", porep))
		r.saw(0, "+porep-32g PCE")
	})
}

func TestJobThatCanNeverFitNamesTheSmallestBudget(t *testing.T) {
	bubble(t, 50, func(t *testing.T, r *rig) {
		r.withBoth(porep).open()
		err := r.start("a", porep).Err()
		lt.Is(t, err, budget.ErrTooLarge)
		lt.Mentions(t, err, "smallest budget that would do is 58GiB")
		r.saw(0, "+")
		lt.Equal(t, "counts", r.circuit(porep).Jobs, admit.JobCounts{TooLarge: 1})
	})
}

func TestCriticalJobStartsAtOnceOnAFullMachine(t *testing.T) {
	bubble(t, 101, func(t *testing.T, r *rig) {
		r.cfg.SynthesisSlots = 3
		r.withSRS(porep).withBoth(winning).open()
		h := r.submit(porep, 0)
		running := r.take(h, 3)
		m := r.Status().Memory
		lt.Equal(t, "grew into the reserve", running[0].TryGrow(m.AvailableBytes-m.ReserveBytes+1), false)
		lt.Equal(t, "grew up to it", running[0].TryGrow(m.AvailableBytes-m.ReserveBytes), true)
		g := r.grant(winning)
		lt.Equal(t, "has PCE", r.hasPCE(g), true)
		r.uses(101 * gib)
		h.Cancel()
		releaseAll(append(running, g))
	})
}

func TestStoppedJobStartsNothingMoreAndOthersGoOn(t *testing.T) {
	stops := map[string]func(cancel func()) error{
		"context canceled": func(cancel func()) error { cancel(); return nil },
		"bad witness":      func(func()) error { return errors.New("bad witness") },
		"panicked: boom":   func(func()) error { panic("boom") },
	}
	for text, stop := range stops {
		bubble(t, 100, func(t *testing.T, r *rig) {
			r.withSRS(porep).open()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			stopped := r.run(ctx, admit.Job{ID: "a", Circuit: porep}, func(ctx context.Context, g *admit.Grant) error {
				r.note("ran a")
				if g.Partition() == 1 {
					<-time.After(time.Second)
					return stop(cancel)
				}
				<-ctx.Done()
				return nil
			})
			r.finish(r.start("b", porep))
			lt.Mentions(t, stopped.Err(), text, `job "a"`)
			r.saw(4, "ran a")
			r.saw(10, "ran b")
			r.uses(44 * gib)
		})
	}
}

func TestJobsWithTheSameIDBothRun(t *testing.T) {
	bubble(t, 100, func(_ *testing.T, r *rig) {
		r.withSRS(porep).open()
		r.finish(r.start("twin", porep), r.start("twin", porep))
		r.saw(20, "ran twin")
		r.saw(2, "ran twin 9")
	})
}

func TestEvictedPCEIsReloadedNotExtractedAgain(t *testing.T) {
	bubble(t, 200, func(t *testing.T, r *rig) {
		r.withSRS(porep).open(admit.WithExtractor(func(context.Context, string, io.Writer) error {
			r.note("extract")
			return nil
		}))
		r.grant(porep).Release()
		r.hold(150 * gib).Value().Release()
		r.hold(200 * gib).Value().Release()
		r.saw(1, "-porep-32g PCE")
		g := r.grant(porep)
		defer g.Release()
		lt.Equal(t, "has PCE", r.hasPCE(g), true)
		r.saw(2, "+porep-32g PCE")
		r.saw(1, "extract")
	})
}

func TestTryGrowOnAFullMachineAnswersAtOnce(t *testing.T) {
	bubble(t, 102, func(t *testing.T, r *rig) {
		r.withSRS(porep).open()
		h := r.submit(porep, 0)
		running := r.take(h, 4)
		for i, g := range running {
			lt.Equal(t, "grew", g.TryGrow(gib), i < 2)
		}
		releaseAll(running)
		running = r.take(h, 4)
		h.Cancel()
		releaseAll(running)
	})
}

func TestOnlyPartitionsCountAsRunningWork(t *testing.T) {
	bubble(t, 100, func(_ *testing.T, r *rig) {
		r.withBoth(porep, snap).open()
		defer r.hold(30 * gib).Value().Release()
		r.grant(porep).Release()
		r.grant(snap).Release()
		r.saw(1, "-porep-32g SRS")
	})
}
