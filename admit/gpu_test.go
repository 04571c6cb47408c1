package admit_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func (r *rig) turn(g *admit.Grant) *lt.Call[admit.Turn] {
	return lt.Start(r.t, func() (admit.Turn, error) { return g.GPU(r.t.Context()) })
}

func TestTurnsGoByPriorityThenJobArrivalThenPartition(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.open()
		r.add("a", admit.Circuit{WorkingSet: mib})
		r.add("high", admit.Circuit{WorkingSet: mib, Priority: budget.High})
		older, newer, high := r.take(r.submit("a", 2), 2), r.take(r.submit("a", 2), 2), r.grant("high")
		inOrder := []*admit.Grant{newer[1], high, older[0], older[1], newer[0]}
		turns := make([]*lt.Call[admit.Turn], len(inOrder))
		for _, i := range []int{0, 4, 3, 2, 1} {
			turns[i] = r.turn(inOrder[i])
		}
		q := r.Status().Queue
		lt.Equal(t, "waiting and synthesizing", [2]int{q.AwaitingGPU, q.Synthesizing}, [2]int{4, 0})
		for i, turn := range turns {
			for _, later := range turns[i+1:] {
				later.Waits()
			}
			if lt.Pass(time.Second); i%2 == 0 {
				turn.Value().Release()
			} else {
				inOrder[i].Release()
			}
		}
		lt.Equal(t, "the GPU", r.Status().GPUs[0], admit.GPUStatus{TurnsEnded: 5, BusySecs: 5})
		lt.Equal(t, "the waits", r.circuit("a").GPUWaits.SumSecs, 2+3+4)
		releaseAll(inOrder)
	})
}

func TestTurnsShareADeviceOnlyWhereBothSizesSayThatTheyFit(t *testing.T) {
	for _, c := range []struct{ device, need, atOnce int64 }{{0, 0, 2}, {0, 9, 2}, {32, 0, 2}, {32, 9, 6}, {32, 16, 4}, {32, 32, 2}} {
		plain(t, 100, func(t *testing.T, r *rig) {
			r.cfg.GPUs, r.cfg.GPUDevices, r.cfg.GPUMemory = 2, []int{3, 7}, c.device*gib
			r.open()
			r.add("a", admit.Circuit{WorkingSet: mib, GPUMemory: c.need * gib})
			grants, on := r.take(r.submit("a", 8), 8), map[int]int64{}
			for _, g := range grants {
				if turn := r.turn(g); turn.Done() {
					on[turn.Value().Device()]++
				}
			}
			lt.Equal(t, "turns on each", [2]int64{on[3], on[7]}, [2]int64{c.atOnce / 2, c.atOnce / 2})
			releaseAll(grants)
		})
	}
}

func TestSmallTurnsDoNotStarveALargeOneAndOneThatCanNeverFitIsRefused(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.cfg.GPUMemory = 32 * gib
		r.open()
		for id, need := range map[string]int64{"small": 4, "large": 30, "huge": 33} {
			r.add(id, admit.Circuit{WorkingSet: mib, GPUMemory: need * gib})
		}
		err := r.job("huge").Err()
		lt.Is(t, err, budget.ErrTooLarge)
		lt.Mentions(t, err, "gpu_memory", "33 GiB", "32 GiB")
		grants := []*admit.Grant{r.grant("small"), r.grant("large"), r.grant("small")}
		first, large, last := r.turn(grants[0]), r.turn(grants[1]), r.turn(grants[2])
		last.Waits()
		first.Value().Release()
		last.Waits()
		large.Value().Release()
		last.Value()
		releaseAll(grants)
	})
}

func TestAWaitForATurnEndsWithItsContextOrItsGrant(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.open()
		r.add("a", admit.Circuit{WorkingSet: mib})
		grants := r.take(r.submit("a", 3), 3)
		first := r.turn(grants[0]).Value()
		lt.Mentions(t, r.turn(grants[0]).Err(), "already has")
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := lt.Start(t, func() (admit.Turn, error) { return grants[1].GPU(ctx) })
		released := r.turn(grants[2])
		cancel()
		lt.Is(t, cancelled.Err(), context.Canceled)
		cancelled = lt.Start(t, func() (admit.Turn, error) { return grants[1].GPU(ctx) })
		lt.Is(t, cancelled.Err(), context.Canceled)
		grants[2].Release()
		lt.Mentions(t, released.Err(), "released")
		lt.Mentions(t, r.turn(grants[2]).Err(), "released")
		lt.Equal(t, "waiting", r.Status().Queue.AwaitingGPU, 0)

		first.Release()
		second, other := r.turn(grants[0]).Value(), r.turn(grants[1])
		first.Release()
		admit.Turn{}.Release()
		other.Waits()
		second.Release()
		other.Value()
		releaseAll(grants)
	})
}

func TestADeepGPUQueueHoldsBackOrdinarySynthesisOnly(t *testing.T) {
	plain(t, 100, func(_ *testing.T, r *rig) {
		r.cfg.MaxGPUQueueDepth, r.cfg.SynthesisSlots = 1, 1
		r.open()
		r.add("a", admit.Circuit{WorkingSet: mib})
		r.add("high", admit.Circuit{WorkingSet: mib, Priority: budget.High})
		h := r.submit("a", 3)
		first := r.next(h).Value()
		r.turn(first).Value()
		second := r.next(h).Value()
		r.turn(second).Waits()
		third := r.next(h)
		third.Waits()
		r.headWaitsFor("gpu")
		r.job("high").Value()
		first.Release()
		releaseAll([]*admit.Grant{second, third.Value()})
	})
}

func TestATraceHasEachPartitionsTurn(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		var trace strings.Builder
		r.cfg.GPUs = 2
		r.open(admit.WithTrace(&trace))
		r.add("a", admit.Circuit{WorkingSet: mib, Partitions: 3})
		r.finish(r.run(t.Context(), admit.Job{Circuit: "a"}, func(ctx context.Context, g *admit.Grant) error {
			time.Sleep(time.Second)
			_, err := g.GPU(ctx)
			time.Sleep(2 * time.Second)
			return err
		}))
		lt.Is(t, r.Close(), nil)
		lt.Mentions(t, errors.New(trace.String()), `"turn_began_ms":1000,"turn_ended_ms":3000,"device":1`, `"turn_began_ms":3000,"turn_ended_ms":5000`)
	})
}

func TestEachGPUTakesAsManyTurnsAsItHasWorkers(t *testing.T) {
	for _, memory := range []string{"", "memory = '32GiB'"} {
		plain(t, 100, func(t *testing.T, r *rig) {
			cfg, err := admit.ParseConfig("[gpus]\ndevices = [3, 7]\ngpu_workers_per_device = 3\n" + memory)
			lt.Is(t, err, nil)
			r.cfg.GPUs = cfg.GPUs
			r.cfg.GPUDevices = cfg.GPUDevices
			r.cfg.GPUMemory = cfg.GPUMemory
			r.cfg.GPUWorkers = cfg.GPUWorkers
			r.open()
			r.add("a", admit.Circuit{WorkingSet: mib})
			grants := r.take(r.submit("a", 8), 8)
			on := map[int]int{}
			for _, g := range grants {
				if turn := r.turn(g); turn.Done() {
					on[turn.Value().Device()]++
				}
			}
			lt.Equal(t, "turns on each", [2]int{on[3], on[7]}, [2]int{3, 3})
			releaseAll(grants)
		})
	}
}

func TestAListOfDevicesAloneGivesThatManyGPUs(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.cfg.GPUDevices = []int{0, 1, 5, 3}
		r.open()
		r.add("a", admit.Circuit{WorkingSet: mib})
		for _, want := range r.cfg.GPUDevices {
			g := r.grant("a")
			defer g.Release()
			turn, err := g.GPU(t.Context())
			lt.Is(t, err, nil)
			lt.Equal(t, "the device", turn.Device(), want)
		}
	})
}
