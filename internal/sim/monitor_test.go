package sim_test

import (
	"strings"
	"testing"

	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/simtest"
)

func TestAdaptiveKeepsRealUseWithinTheBudget(t *testing.T) {
	for toml, overrun := range map[string]int64{
		"":                           0,
		"[memory]\nadaptive = false": 7 * 3 * size.GiB / 2, // seven partitions fill 168 GiB, and each uses 1.5 more
		"[memory]\nadaptive = false\n[circuits.porep-32g]\nworking_set = \"14GiB\"": 0,
	} {
		if r := simtest.Run(t, simtest.Build(t, simtest.Batch(5, simtest.PoRep), simtest.Config(t, toml), scenario.Flags{Budget: 168 * size.GiB})); r.Overrun != overrun {
			t.Errorf("%q: real use passes the budget by %d, want %d", toml, r.Overrun, overrun)
		}
	}
}

// atFirst counts the partitions that start with the first.
func atFirst(t *testing.T, s *sim.Scenario) (n int) {
	t.Helper()
	var page report.Run
	_, err := sim.Run(s, sim.Watch{Page: &page})
	simtest.Check(t, err)
	for _, p := range page.Jobs[0].Partitions {
		if p.Started == page.Jobs[0].Partitions[0].Started {
			n++
		}
	}
	return n
}

func TestAReplayStartsKnowingWhatItsDaemonKnew(t *testing.T) {
	const lines = `{"type":"header","version":1,"budget_bytes":1000000000 HEADER}
{"type":"circuit","id":"c","srs_bytes":0,"working_set_bytes":100000000,"partitions":20 CIRCUIT}
{"type":"job","circuit":"c","at_ms":0 JOB}`
	for name, c := range map[string]struct {
		header, circuit, job string
		warm                 bool
		want                 int
	}{
		"unmeasured, so padded": {want: 5},
		"warm":                  {warm: true, want: 10},
		"adaptive off":          {header: `,"adaptive":false`, want: 10},
		"settled":               {circuit: `,"settled":true`, want: 10},
		"measured at more":      {circuit: `,"settled":true,"measured_bytes":150000000`, want: 6},
		"auto, so alone":        {circuit: `,"auto":true`, want: 1},
		"auto and remembered":   {circuit: `,"auto":true,"settled":true`, want: 10},
		"a job's own size":      {job: `,"working_set_bytes":250000000`, warm: true, want: 4},
	} {
		s := simtest.Build(t, strings.NewReplacer("HEADER", c.header, "CIRCUIT", c.circuit, "JOB", c.job).Replace(lines), nil, scenario.Flags{Warm: c.warm})
		if got, r := atFirst(t, s), simtest.Run(t, s); got != c.want || r.Completed != 1 || r.SRSLoads != 0 || r.Peak < 9e8 {
			t.Errorf("%s: %d start at once, want %d; %+v", name, got, c.want, r)
		}
	}
}

func TestAReplaysFirstMeasurementEvictsNothing(t *testing.T) {
	const lines = `{"type":"header","version":1,"budget_bytes":125000000}
{"type":"circuit","id":"idle","srs_bytes":40000000,"working_set_bytes":1000000,"partitions":1}
{"type":"circuit","id":"c","srs_bytes":0,"working_set_bytes":42000000,"partitions":9,"auto":true}
{"type":"job","circuit":"idle","at_ms":0}
{"type":"job","circuit":"c","at_ms":60000}
{"type":"job","circuit":"c","at_ms":60000}`
	if r := simtest.Simulate(t, lines, scenario.Flags{}); r.Evictions != 0 || r.Peak != 124e6 {
		t.Errorf("%d evictions, and a peak of %d", r.Evictions, r.Peak)
	}
}

func TestAReplayKeepsTheReserveThatItsDaemonCameToHave(t *testing.T) {
	const lines = `{"type":"header","version":1,"budget_bytes":1000,HEADER}
{"type":"circuit","id":"c","srs_bytes":20,"working_set_bytes":100,"partitions":1,"priority":"critical"}
{"type":"job","circuit":"c","at_ms":0}`
	for header, want := range map[string]int64{
		`"reserve_bytes":0`: 0, `"reserve_bytes":20,"auto_reserve":true`: 120, `"reserve_bytes":300,"auto_reserve":true`: 300,
	} {
		if r := simtest.Simulate(t, strings.Replace(lines, "HEADER", header, 1), scenario.Flags{}); r.Reserve != want {
			t.Errorf("%s: the reserve is %d, want %d", header, r.Reserve, want)
		}
	}
}

func TestTheConfigGivesTimesAndSharesAGPU(t *testing.T) {
	const circuit = "[circuits.c]\nworking_set = \"1GiB\"\npartitions = 2\nsynthesis_time = \"10s\"\ngpu_time = \"4s\"\ngpu_memory = \"8GiB\"\n"
	for gpus, turns := range map[string]float64{"": 2, "[gpus]\nmemory = \"16GiB\"": 1} {
		s := simtest.Build(t, simtest.Batch(1, "c"), simtest.Config(t, circuit+gpus), scenario.Flags{Budget: 100 * size.GiB})
		if simtest.WantSeconds(t, "the makespan", simtest.Run(t, s).Makespan, 10*sim.Slowdown(s.Contention, 2)+4*turns); len(s.Warnings) > 0 {
			t.Errorf("warnings: %q", s.Warnings)
		}
	}
	if r := simtest.Run(t, simtest.Build(t, simtest.Batch(1, "c"), simtest.Config(t, circuit+"[gpus]\nmemory = \"4GiB\""), scenario.Flags{Budget: 100 * size.GiB})); r.TooLarge != 1 || r.Limit != sim.GPU {
		t.Errorf("on too small a GPU: %+v", r)
	}
}
