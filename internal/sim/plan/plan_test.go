package plan

import (
	"slices"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/simtest"
)

func sweepOf(t *testing.T, lines string, most int64, target time.Duration) *Sweep {
	t.Helper()
	sweep, err := Budgets(simtest.Build(t, lines, nil, scenario.Flags{Sweep: true}), most, target, nil)
	simtest.Check(t, err)
	return sweep
}

func TestPlanFindsTheSmallestBudgetThatMeetsATarget(t *testing.T) {
	lines := simtest.Batch(3, simtest.PoRep, simtest.Snap)
	for _, target := range []time.Duration{time.Hour, 90 * time.Second, 50 * time.Second} {
		sweep := sweepOf(t, lines, 0, target)
		for budget := int64(50 * size.GiB); budget <= sweep.Chosen.Budget; budget += size.GiB {
			r := simtest.Simulate(t, lines, scenario.Flags{Budget: budget})
			if meets := r.Rejected == 0 && r.PerProof() <= target; meets != (budget == sweep.Chosen.Budget) {
				t.Errorf("%d GiB was chosen for %v, and %d GiB takes %v", sweep.Chosen.Budget/size.GiB, target, budget/size.GiB, r.PerProof())
			}
		}
		if !slices.Contains(sweep.Points, sweep.Chosen) {
			t.Error("the chosen budget is not shown")
		}
	}
}

func TestPlanStopsWhereMoreMemoryBuysNothing(t *testing.T) {
	for _, lines := range []string{simtest.Batch(5, simtest.PoRep), simtest.Batch(1, simtest.WindowPoSt), simtest.Batch(3, simtest.WinningPoSt)} {
		sweep, ample := sweepOf(t, lines, 0, 0), simtest.Simulate(t, lines, scenario.Flags{Budget: 4096 * size.GiB})
		less := simtest.Simulate(t, lines, scenario.Flags{Budget: sweep.Chosen.Budget * 9 / 10})
		if sweep.Capped || sweep.Chosen.PerProof() > within(ample) || runsAll(less) && less.PerProof() <= within(sweep.Fastest) {
			t.Errorf("%d bytes take %v, a tenth less %v and far more %v", sweep.Chosen.Budget, sweep.Chosen.PerProof(), less.PerProof(), ample.PerProof())
		}
	}
}

func TestPlanKeepsToItsUpperEnd(t *testing.T) {
	for most, capped := range map[int64]bool{128 * size.GiB: true, 4096 * size.GiB: false} {
		sweep := sweepOf(t, simtest.Batch(5, simtest.PoRep), most, 0)
		if top := sweep.Points[len(sweep.Points)-1].Budget; top != most || sweep.Capped != capped {
			t.Errorf("up to %d: the last budget is %d, and Capped %v", most, top, sweep.Capped)
		}
	}
}

func TestPlanChoosesNothingIfNoBudgetWillDo(t *testing.T) {
	if sweep := sweepOf(t, simtest.Batch(5, simtest.PoRep), 0, 20*time.Second); sweep.Chosen != nil || sweep.Top.Limit != sim.GPU {
		t.Errorf("beyond the GPU: %+v", sweep)
	}
	if sweep := sweepOf(t, simtest.Batch(5, simtest.PoRep, simtest.Snap), 50*size.GiB, time.Hour); sweep.Chosen != nil || sweep.Fastest != nil {
		t.Errorf("with jobs rejected: %+v", sweep)
	}
}

func TestPlanBisectsBetweenTheBudgetsThatItTried(t *testing.T) {
	const target = 45 * time.Second
	lines := simtest.Batch(20, simtest.PoRep)
	p := planner{s: simtest.Build(t, lines, nil, scenario.Flags{}), results: map[int64]*sim.Result{}}
	simtest.Check(t, p.try(128*size.GiB, 256*size.GiB))
	got, err := p.smallest(func(r *sim.Result) bool { return r.PerProof() <= target }, size.GiB)
	simtest.Check(t, err)
	if below := simtest.Simulate(t, lines, scenario.Flags{Budget: got.Budget - size.GiB}); got.PerProof() > target || below.PerProof() <= target {
		t.Errorf("%d GiB takes %v, and one less %v", got.Budget/size.GiB, got.PerProof(), below.PerProof())
	}
}
