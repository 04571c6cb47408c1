package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestPlansConfigGivesTheTimeThatItPromises(t *testing.T) {
	plan := resultOf[planJSON](t, "plan", "--workload", "porep-32g:20", "--target", "1m", "--slots", "12", "--pce", "never")
	got := resultOf[simulationJSON](t, "simulate", "--workload", "porep-32g:20", "--config", scratchFile(t, plan.Config))
	if !plan.Found || plan.PerProof > 60 || len(plan.Sweep) < 5 || got.PerProof != plan.PerProof || got.Budget != plan.Budget || got.Slots != 12 {
		t.Errorf("planned %+v, simulated %+v", plan, got)
	}
}

func TestPlanMentionsWinningPoStUnlessItIsReservedFor(t *testing.T) {
	invoke("plan", "--workload", "porep-32g:5").wantOutput(t, "more memory buys nothing", "Add 1.08 GiB if the daemon also serves WinningPoSt")
	if got := invoke("plan", "--workload", "porep-32g:5,winning-32g:1"); got.status != 0 || strings.Contains(got.stdout, "WinningPoSt") {
		t.Errorf("got %+v", got)
	}
}

func TestPlanSaysWhenNoBudgetWillDo(t *testing.T) {
	for args, want := range map[string][2]string{
		"--target 20s":                 {"no budget meets the target of 20.0 s", "add a GPU"},
		"--target 50s --budget 128GiB": {"no budget up to 128 GiB meets", "Memory limits"},
		"--budget 40GiB":               {"no budget up to 40 GiB runs every job", "58GiB"},
	} {
		got := invoke(strings.Fields("plan --workload porep-32g:5 " + args)...)
		got.wantFailure(t, 1, want[0])
		if got.wantOutput(t, want[1]); strings.Contains(got.stdout, "total_budget") {
			t.Errorf("%s printed a config", args)
		}
	}
}

func TestPlanChoosesByLatencyWhenArrivalsSetThePace(t *testing.T) {
	args := strings.Fields("plan --workload snap-32g:4/h,wpost-32g:6/h --for 2h")
	plan := resultOf[planJSON](t, append(args, scratchFile(t, strings.Repeat(oneJob, 12)))...)
	least, top := plan.Sweep[0], plan.Sweep[len(plan.Sweep)-1]
	if wait := plan.Circuits["porep-32g"].MaxWait; plan.Budget < 200<<30 || wait > 1.1*top.MaxWait || least.MaxWait < 5*wait {
		t.Errorf("got %+v", plan)
	}
}

func TestPlanNeverRecommendsABudgetThatMissesADeadline(t *testing.T) {
	args := strings.Fields("plan --workload wpost-32g:48 --target 1h")
	plan, careless := resultOf[planJSON](t, args...), resultOf[planJSON](t, append(args, "--deadline", "wpost-32g=0")...)
	if slowest := plan.Circuits["wpost-32g"].MaxLatency; slowest > 1800 || slowest == 0 || careless.Circuits["wpost-32g"].MaxLatency < 1800 || plan.Sweep[0].Missed == 0 {
		t.Errorf("got %+v, and with no deadline %+v", plan, careless)
	}
	invoke(append(args, "--deadline", "wpost-32g=1m")...).wantFailure(t, 1, "no budget meets every deadline")
}

func TestPlanFindsHowManyProofsADayFit(t *testing.T) {
	const beside = " --for 4h --budget 251GiB --deadline porep-32g=5m --workload wpost-32g:6/h"
	fill := resultOf[fillJSON](t, strings.Fields("plan --fill porep-32g"+beside)...)
	for factor, misses := range map[float64]bool{1: false, 1.05: true} {
		got := resultOf[simulationJSON](t, strings.Fields(fmt.Sprintf("simulate%s,porep-32g:%g/d", beside, factor*fill.PerDay))...)
		if got.Missed > 0 != misses {
			t.Errorf("%v times %v a day: %d missed", factor, fill.PerDay, got.Missed)
		}
	}
	invoke(strings.Fields("plan --fill porep-32g --budget 50GiB --for 1h --workload winning-32g:1")...).wantFailure(t, 1, "no room")
}
