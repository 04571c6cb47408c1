package main

import (
	"fmt"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
)

func TestPlansConfigGivesTheTimeThatItPromises(t *testing.T) {
	const workload = "--workload porep-32g:4,snap-32g:2"
	odd := scratchFile(t, "[Memory]\nTotal_Budget = '1GiB'\nmax_bypass = 0\n[circuits.porep-32g]\nworking_set = '20GiB'\ngpu_time = '5s'\n[gpus]\ndevices = [4, 5, 6]")
	trace := scratchFile(t, `{"type":"header","version":1,"slots":3,"gpus":2,"pce":"never"}`+"\n"+strings.Repeat(oneJob, 4))
	for _, c := range []struct{ jobs, settings string }{
		{workload, "--target 45s --gpus 2"},
		{workload, "--slots 12 --pce never"},
		{workload, "--config " + odd},
		{workload, "--gpus 1 --config " + odd},
		{trace, "--slots 18 --gpus 1 --pce auto"},
	} {
		plan := resultOf[planJSON](t, strings.Fields("plan "+c.jobs+" "+c.settings)...)
		got := resultOf[simulationJSON](t, strings.Fields("simulate "+c.jobs+" --config "+scratchFile(t, plan.Config))...)
		if !plan.Found || got.PerProof != plan.PerProof || got.Budget != plan.Budget || !maps.Equal(got.Circuits, plan.Circuits) {
			t.Errorf("%s: planned %+v, simulated %+v", c.settings, plan, got)
		}
	}
}

func TestPlansConfigHasTheSettingsOfItsTrace(t *testing.T) {
	const header = `{"type":"header","version":1,"slots":3,"gpus":2,"pce":"never","adaptive":false,"reserve_bytes":1048576,"concurrent_loads":1,` +
		`"min_idle_ms":1000,"max_bypass_ms":0,"preempt_after_ms":1500,"unload_after_ms":60000,"max_queued_jobs":9,` +
		`"gpu_memory_bytes":1048576,"gpu_queue_depth":4,"gpu_workers":2}` + "\n"
	plan := resultOf[planJSON](t, "plan", scratchFile(t, header+strings.Replace(oneJob, "}", `,"preemptible":true}`, 1)))
	got, err := admit.ParseConfig(plan.Config)
	want := admit.DefaultConfig()
	want.TotalBudget, want.UrgentReserve, want.PCE, want.Adaptive = plan.Budget, 1<<20, admit.PCENever, false
	want.SynthesisSlots, want.MaxConcurrentLoads, want.MaxQueuedJobs = 3, 1, 9
	want.EvictionMinIdle, want.MaxBypass, want.PreemptAfter, want.UnloadAfter = time.Second, 0, 1500*time.Millisecond, time.Minute
	want.GPUs, want.GPUMemory, want.MaxGPUQueueDepth, want.GPUWorkers = 2, 1<<20, 4, 2
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%v:\n%s", err, plan.Config)
	}
}

func TestPlanGivesTheMachineAndTheCostOfAFifthLess(t *testing.T) {
	const jobs = " --workload porep-32g:5"
	for margin, config := range map[int64]string{5 << 30: "", 32 << 30: "memory.safety_margin = '32GiB'"} {
		plan := resultOf[planJSON](t, strings.Fields("plan --target 1m"+jobs+" --config "+scratchFile(t, config))...)
		less := resultOf[simulationJSON](t, strings.Fields(fmt.Sprintf("simulate%s --budget %dGiB", jobs, plan.Budget>>30*4/5))...)
		if plan.Machine != plan.Budget+margin || plan.Less.Budget != less.Budget || plan.Less.PerProof != less.PerProof {
			t.Errorf("planned %+v, with %+v; simulated %+v", plan, plan.Less, less)
		}
	}
	invoke(strings.Fields("plan --target 1h"+jobs)...).wantOutput(t, "46 GiB (rejects 5 jobs)")
}

func TestMemoryLimitsTheBudgetsBelowThePlansAndNoOthers(t *testing.T) {
	for _, jobs := range []string{
		"--workload porep-32g:5", "--workload porep-32g:4/h,wpost-32g:6/h --for 1h",
		"../../examples/traces/prover.jsonl", "../../examples/traces/dispatcher.jsonl",
	} {
		plan := resultOf[planJSON](t, strings.Fields("plan "+jobs)...)
		for _, point := range plan.Sweep {
			if memory := point.Limit == "memory" || point.Limit == "reloading"; memory != (point.Budget < plan.Budget) {
				t.Errorf("%s: %d bytes are enough, and %d are limited by %s", jobs, plan.Budget, point.Budget, point.Limit)
			}
		}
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
