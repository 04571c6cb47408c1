package scenario_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/simtest"
	"github.com/headroom-go/headroom/internal/trace"
)

const tiny = `{"type":"header","version":1,"budget_bytes":1000,"slots":3,"pce":"never"}
{"type":"circuit","id":"c","srs_bytes":100,"working_set_bytes":200,"partitions":2}
`

func TestAFlagBeatsTheConfigWhichBeatsTheTrace(t *testing.T) {
	const toml = "[Memory]\nPCE = \"auto\"\n[pipeline]\nmax_parallel_synthesis = 5\n[circuits.c]\nsrs_file = \"x\"\nworking_set = \"1MiB\"\n"
	s := simtest.Build(t, tiny+simtest.JobLine("C", 0), simtest.Config(t, toml), scenario.Flags{Slots: 7})
	want := sim.Origins{Budget: sim.Recorded, Slots: sim.Flag, GPUs: sim.Default, Mode: sim.Config, Adaptive: sim.Default, Contention: sim.Default}
	if s.From != want || s.Budget != 1000 || s.Slots != 7 || s.GPUs != 1 || s.Mode != engine.Auto {
		t.Errorf("got %+v", s)
	}
	if c := s.Circuits[0]; c.WorkingSet != 1<<20 || c.SRSBytes != 100 || c.Partitions != 2 {
		t.Errorf("got %+v", c)
	}
}

// defaultSlots gives 18, which only the record of keys tells from not giving any.
const defaultSlots = "[pipeline]\nmax_parallel_synthesis = 18\n"

// wantOnlySlotsFrom checks that cfg's slots beat the trace's, and that the rest are the trace's.
func wantOnlySlotsFrom(t *testing.T, cfg *scenario.ConfigFile) {
	t.Helper()
	s := simtest.Build(t, tiny+simtest.JobLine("c", 0), cfg, scenario.Flags{})
	if s.Slots != 18 || s.From.Slots != sim.Config || s.Mode != engine.Never || s.Budget != 1000 {
		t.Errorf("got %+v", s)
	}
}

func TestAnUntidyConfigStillGivesItsKeys(t *testing.T) {
	for _, line := range []string{"adaptive = true", "adaptive = True", "adaptive\u00a0= true"} {
		t.Run(line, func(t *testing.T) { wantOnlySlotsFrom(t, simtest.Config(t, defaultSlots+"[memory]\n"+line)) })
	}
}

func TestTheBudgetIsThisMachinesOnlyWithAConfig(t *testing.T) {
	if s := simtest.Build(t, simtest.Batch(1, simtest.PoRep), nil, scenario.Flags{}); s.Budget != scenario.DefaultBudget || s.From.Budget != sim.Default {
		t.Errorf("without: %d from %s", s.Budget, s.From.Budget)
	}
	mem, err := host.Read()
	simtest.Check(t, err)
	if s := simtest.Build(t, simtest.Batch(1, simtest.PoRep), simtest.Config(t, ""), scenario.Flags{}); s.From.Budget != sim.Host || s.Budget >= mem.Limit || s.Budget < mem.Limit*8/10 {
		t.Errorf("with: %d of %d from %s", s.Budget, mem.Limit, s.From.Budget)
	}
}

func TestFilesGiveTheirSizesAndACriticalOneItsReserve(t *testing.T) {
	dir := t.TempDir()
	simtest.Check(t, os.WriteFile(filepath.Join(dir, "a.params"), make([]byte, 1234), 0o600))
	s := simtest.Build(t, simtest.Batch(1, "mine"), simtest.Config(t, fmt.Sprintf(`
[srs]
param_cache = %q
[circuits.mine]
srs_file = "a.params"
srs_size = "1GiB"
working_set = "7GiB"
[circuits.urgent]
srs_file = "a.params"
working_set = "1GiB"
priority = "critical"
`, dir)), scenario.Flags{Budget: 20 * size.GiB})
	c := s.Circuits[0]
	if r := simtest.Run(t, s); c.SRSBytes != 1234 || c.PCE != engine.Nowhere || r.Reserve != size.GiB+1234 {
		t.Errorf("got %+v and a reserve of %d", c, r.Reserve)
	}
	simtest.WantSeconds(t, "synthesis", c.Typical.Synthesis, 29/2.0)
	if !strings.Contains(strings.Join(s.Warnings, "\n"), `"mine" has no measured times`) || len(s.Warnings) != 1 {
		t.Errorf("warnings: %q", s.Warnings)
	}
}

func TestABadCircuitIsAnErrorThatNamesItsLine(t *testing.T) {
	for lines, want := range map[string]string{
		simtest.Batch(1, simtest.PoRep, "porep32g"):                    `line 2: unknown circuit "porep32g": did you mean "porep-32g"?`,
		simtest.Batch(1, "zzz"):                                        "define it in a --config",
		strings.Replace(tiny, "200", "0", 1) + simtest.JobLine("c", 0): "at least 1 byte",
	} {
		tr, err := workload.Read(strings.NewReader(lines), "test")
		simtest.Check(t, err)
		if _, err := scenario.Build(tr, nil, scenario.Flags{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func numbered(seq, atMillis int) string {
	return fmt.Sprintf(`{"type":"job","circuit":"c","at_ms":%d,"seq":%d}`+"\n", atMillis, seq)
}

// timed is a partition that takes 1 s of synthesis and 1 s on a GPU.
func timed(seq, index, at int) string {
	return fmt.Sprintf(`{"type":"partition","seq":%d,"index":%d,"admitted_ms":%[3]d,"started_ms":%[3]d,"synthesized_ms":%[4]d,"prove_started_ms":%[4]d,"ended_ms":%d}`+"\n",
		seq, index, at, at+1000, at+2000)
}

func ended(seq int, outcome string) string {
	return fmt.Sprintf(`{"type":"job_end","seq":%d,"at_ms":9000,"outcome":%q}`+"\n", seq, outcome)
}

func TestAbandonedJobsStopWhereTheyDidAndOthersRunInFull(t *testing.T) {
	r := simtest.Simulate(t, tiny+
		numbered(1, 0)+timed(1, 0, 0)+ended(1, "failed")+
		numbered(2, 0)+ended(2, "cancelled")+
		numbered(3, 0)+ended(3, "refused")+
		numbered(4, 0)+timed(4, 1, 5000), // its first partition was dropped, and the daemon killed
		scenario.Flags{Slots: 1})
	if r.Abandoned != 2 || r.Completed != 2 || r.Partitions != 5 {
		t.Errorf("got %+v", r)
	}
	simtest.WantSeconds(t, "the makespan", r.Makespan, 5+1)
}

func TestAnUnmeasuredCircuitIsScaledFromAMeasuredOne(t *testing.T) {
	const model = `{"type":"circuit","id":"snap-32g","srs_bytes":100,"working_set_bytes":600,"partitions":2}` + "\n"
	c := simtest.Build(t, tiny+model+numbered(1, 0)+timed(1, 0, 0)+simtest.JobLine(simtest.Snap, 1), nil, scenario.Flags{}).Circuits[1]
	if c.TimesFrom != sim.Scaled || c.Typical.Proving != 3*time.Second {
		t.Errorf("got %+v", c)
	}
}

func TestARestartEmptiesTheCachesOnceTheJobsBeforeItAreDone(t *testing.T) {
	life := tiny + numbered(1, 0) + timed(1, 0, 0) // two partitions, of which the second was cut off
	r := simtest.Simulate(t, life+life, scenario.Flags{Slots: 1})
	if r.SRSLoads != 2 || r.Evictions != 0 || r.Circuits[0].Wait.Max != 0 {
		t.Errorf("got %+v", r)
	}
	simtest.WantSeconds(t, "the makespan", r.Makespan, 2*3)
}

func TestResizesApplyOnlyToTheRecordedBudget(t *testing.T) {
	lines := tiny + numbered(1, 0) + timed(1, 0, 0) + `{"type":"resize","budget_bytes":250,"at_ms":5000}` + "\n" + numbered(2, 6000)
	if r := simtest.Simulate(t, lines, scenario.Flags{}); r.Completed != 1 || r.Rejected != 1 {
		t.Errorf("at the recorded budget: %+v", r)
	}
	s := simtest.Build(t, lines, nil, scenario.Flags{Budget: 1000})
	if r := simtest.Run(t, s); r.Completed != 2 || len(s.Warnings) != 1 {
		t.Errorf("at another: %+v, %q", r, s.Warnings)
	}
}

// BenchmarkBuild has one job for each circuit, all of them both configured and recorded.
func BenchmarkBuild(b *testing.B) {
	for _, circuits := range []int{300, 3000, 10_000} {
		cfg, tr := &scenario.ConfigFile{Config: admit.DefaultConfig()}, &workload.Trace{Source: workload.Recording}
		for i := range circuits {
			id := fmt.Sprint("Circuit-", i)
			cfg.Circuits[id] = admit.Circuit{SRSFile: id, WorkingSet: size.GiB, Partitions: 1}
			tr.Circuits = append(tr.Circuits, trace.Circuit{ID: id, WorkingSet: size.GiB, Partitions: 1})
			tr.Jobs = append(tr.Jobs, workload.Arrival{Circuit: id})
		}
		b.Run(fmt.Sprint("circuits=", circuits), func(b *testing.B) {
			for b.Loop() {
				_, err := scenario.Build(tr, cfg, scenario.Flags{})
				simtest.Check(b, err)
			}
		})
	}
}
