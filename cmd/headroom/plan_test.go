package main

import (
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
