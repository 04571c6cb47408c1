package sim_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/plan"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/simtest"
)

// filling has a job that fills the budget for 10 s of synthesis and 5 s on the GPU, and another that arrives meanwhile.
func filling(header string, preemptible bool, priority string, atSeconds int) string {
	return fmt.Sprintf(`{"type":"header","version":1,"budget_bytes":1000,"reserve_bytes":0,"adaptive":false%s}
{"type":"circuit","id":"c","srs_bytes":0,"working_set_bytes":1000,"partitions":1}
{"type":"job","circuit":"c","at_ms":0,"seq":1,"preemptible":%v}
{"type":"partition","seq":1,"index":0,"admitted_ms":0,"started_ms":0,"synthesized_ms":10000,"prove_started_ms":10000,"ended_ms":15000}
{"type":"job","circuit":"c","at_ms":%d,"priority":%q}
`, header, preemptible, 1000*atSeconds, priority)
}

func TestUrgentWorkStopsPreemptibleWork(t *testing.T) {
	for name, c := range map[string]struct {
		lines string
		lost  float64
	}{
		"in synthesis":         {filling("", true, "critical", 4), 4},
		"on the GPU":           {filling("", true, "critical", 12), 12},
		"not preemptible":      {filling("", false, "critical", 4), 0},
		"high work waits":      {filling("", true, "high", 4), 0},
		"but only so long":     {filling(`,"preempt_after_ms":3000`, true, "high", 4), 7},
		"a recorded zero wait": {filling(`,"origin":"recorded"`, true, "high", 4), 4},
	} {
		r := simtest.Simulate(t, c.lines, scenario.Flags{})
		simtest.WantSeconds(t, name+": lost", r.Preempted.Sum(), c.lost)
		simtest.WantSeconds(t, name+": in all", r.Makespan, 30+c.lost)
		if r.Completed != 2 || r.Partitions != 2 || r.Circuits[0].Preempted != r.Preempted {
			t.Errorf("%s: %+v", name, r)
		}
	}
}

// commands are n that each take 10 s and grow to peak MiB, from an estimate of 10 in a budget of 100.
func commands(n, peak int) string {
	lines := `{"type":"header","version":1,"budget_bytes":104857600}
{"type":"circuit","id":"c","srs_bytes":0,"working_set_bytes":10485760,"partitions":1}
`
	for i := range n {
		lines += fmt.Sprintf(`{"type":"job","circuit":"c","at_ms":%d,"seq":%[1]d,"preemptible":true}
{"type":"partition","seq":%[1]d,"index":0,"admitted_ms":%d,"started_ms":%[2]d,"ended_ms":%d,"peak_bytes":%d}
`, i, 10000*i, 10000*(i+1), peak<<20)
	}
	return lines
}

func TestCommandsThatOutgrowTheBudgetAreStoppedAndRunAgain(t *testing.T) {
	if r := simtest.Simulate(t, commands(4, 40), scenario.Flags{}); r.Completed != 4 || r.Preempted.Count() < 2 || r.RealPeak > 105<<20 {
		t.Errorf("with room for two of four: %+v", r)
	}
	if r := simtest.Simulate(t, commands(4, 40), scenario.Flags{Budget: size.GiB}); r.Preempted.Count() != 0 || r.RealPeak != 160<<20 {
		t.Errorf("with room for all: %+v", r)
	}
	if r := simtest.Simulate(t, commands(1, 200), scenario.Flags{}); r.TooLarge != 1 || r.Preempted.Count() != 1 {
		t.Errorf("with room for none: %+v", r)
	}
}

func TestCommandsOfAnUnknownSizeCanBePlanned(t *testing.T) {
	lines := strings.Replace(commands(4, 40), `"partitions":1`, `"partitions":1,"auto":true`, 1)
	sweep, err := plan.Budgets(simtest.Build(t, lines, nil, scenario.Flags{Sweep: true}), 0, 0, nil)
	simtest.Check(t, err)
	if r := sweep.Chosen; r == nil || r.Budget < 150<<20 || r.Budget > 200<<20 {
		t.Errorf("for four of 40 MiB it chooses %+v", r)
	}
}

func TestARerunThatFitsOnlyWithoutThePCEGoesWithout(t *testing.T) {
	s := simtest.Build(t, `{"type":"job","circuit":"snap-32g","at_ms":0,"partitions":3,"preemptible":true}`, nil, scenario.Flags{Budget: 77 * size.GiB})
	s.Circuits[0].Typical.Peak = 30 * size.GiB
	if r := simtest.Run(t, s); r.Completed != 1 || r.Preempted.Count() == 0 {
		t.Errorf("%+v", r)
	}
}

func TestAStoppedRunShowsHowFastCommandsGrow(t *testing.T) {
	const halfWayIn1s = `{"type":"preemption","seq":1,"index":0,"started_ms":1,"ended_ms":1001,"cause":"memory","peak_bytes":20971520}`
	if got := simtest.Build(t, commands(2, 40)+halfWayIn1s, nil, scenario.Flags{}).Circuits[0].Growth; got != 0.2 {
		t.Errorf("they grow for %v of their time", got)
	}
}

func TestAnyPreemptibleWorkloadDrainsAndAccountsForEveryRun(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var lines string
		for range rapid.IntRange(1, 12).Draw(t, "jobs") {
			lines += fmt.Sprintf(`{"type":"job","circuit":%q,"at_ms":%d,"partitions":3,"priority":%q,"preemptible":%v}`+"\n",
				rapid.SampledFrom([]string{simtest.PoRep, simtest.Snap, simtest.WinningPoSt}).Draw(t, "circuit"), 10000*rapid.IntRange(0, 30).Draw(t, "at"),
				rapid.SampledFrom([]string{"low", "normal", "high", "critical"}).Draw(t, "priority"), rapid.Bool().Draw(t, "preemptible"))
		}
		s := simtest.Build(t, lines, nil, scenario.Flags{Budget: size.GiB * rapid.Int64Range(70, 200).Draw(t, "GiB")})
		for i := range s.Circuits {
			s.Circuits[i].Typical.Peak = size.GiB * rapid.SampledFrom([]int64{0, 0, 5, 30}).Draw(t, "peak")
			s.Circuits[i].Typical.Tail = time.Second * time.Duration(rapid.IntRange(0, 5).Draw(t, "tail"))
		}
		var page report.Run
		r, err := sim.Run(s, sim.Watch{Page: &page})
		simtest.Check(t, err)
		runs := 0
		for _, j := range page.Jobs {
			runs += len(j.Partitions)
		}
		if runs != r.Partitions+r.Preempted.Count() || r.Completed+r.Rejected != len(s.Jobs) || r.Rejected == 0 && r.Partitions != s.Partitions() {
			t.Fatalf("%d runs in %+v", runs, r)
		}
		if again := simtest.Run(t, s); !reflect.DeepEqual(again, r) {
			t.Fatalf("%+v, and then %+v", r, again)
		}
	})
}
