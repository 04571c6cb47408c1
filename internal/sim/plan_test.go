package sim

import (
	"slices"
	"testing"
	"time"
)

func plan(t *testing.T, lines string, most int64, target time.Duration) *Sweep {
	t.Helper()
	sweep, err := Plan(build(t, lines, nil, Flags{Sweep: true}), most, target, nil)
	check(t, err)
	return sweep
}

func TestPlanFindsTheSmallestBudgetThatMeetsATarget(t *testing.T) {
	lines := batch(3, porep, snap)
	for _, target := range []time.Duration{time.Hour, 90 * time.Second, 50 * time.Second} {
		sweep := plan(t, lines, 0, target)
		for budget := int64(50 * gib); budget <= sweep.Chosen.Budget; budget += gib {
			r := simulate(t, lines, Flags{Budget: budget})
			if meets := r.Rejected == 0 && r.PerProof() <= target; meets != (budget == sweep.Chosen.Budget) {
				t.Errorf("%d GiB was chosen for %v, and %d GiB takes %v", sweep.Chosen.Budget/gib, target, budget/gib, r.PerProof())
			}
		}
		if !slices.Contains(sweep.Points, sweep.Chosen) {
			t.Error("the chosen budget is not shown")
		}
	}
}

func TestPlanStopsWhereMoreMemoryBuysNothing(t *testing.T) {
	for _, lines := range []string{batch(5, porep), batch(1, wpost), batch(3, winning)} {
		sweep, ample := plan(t, lines, 0, 0), simulate(t, lines, Flags{Budget: 4096 * gib})
		less := simulate(t, lines, Flags{Budget: sweep.Chosen.Budget * 9 / 10})
		if sweep.Capped || sweep.Chosen.PerProof() > within(ample) || less.runsAll() && less.PerProof() <= within(sweep.Fastest) {
			t.Errorf("%d bytes take %v, a tenth less %v and far more %v", sweep.Chosen.Budget, sweep.Chosen.PerProof(), less.PerProof(), ample.PerProof())
		}
	}
}

func TestPlanKeepsToItsUpperEnd(t *testing.T) {
	for most, capped := range map[int64]bool{128 * gib: true, 4096 * gib: false} {
		sweep := plan(t, batch(5, porep), most, 0)
		if top := sweep.Points[len(sweep.Points)-1].Budget; top != most || sweep.Capped != capped {
			t.Errorf("up to %d: the last budget is %d, and Capped %v", most, top, sweep.Capped)
		}
	}
}

func TestPlanChoosesNothingIfNoBudgetWillDo(t *testing.T) {
	if sweep := plan(t, batch(5, porep), 0, 20*time.Second); sweep.Chosen != nil || sweep.Top.Limit != GPU {
		t.Errorf("beyond the GPU: %+v", sweep)
	}
	if sweep := plan(t, batch(5, porep, snap), 50*gib, time.Hour); sweep.Chosen != nil || sweep.Fastest != nil {
		t.Errorf("with jobs rejected: %+v", sweep)
	}
}

func TestPlanBisectsBetweenTheBudgetsThatItTried(t *testing.T) {
	const target = 45 * time.Second
	lines := batch(20, porep)
	p := planner{s: build(t, lines, nil, Flags{}), results: map[int64]*Result{}}
	check(t, p.try(128*gib, 256*gib))
	got, err := p.smallest(func(r *Result) bool { return r.PerProof() <= target }, gib)
	check(t, err)
	if below := simulate(t, lines, Flags{Budget: got.Budget - gib}); got.PerProof() > target || below.PerProof() <= target {
		t.Errorf("%d GiB takes %v, and one less %v", got.Budget/gib, got.PerProof(), below.PerProof())
	}
}
