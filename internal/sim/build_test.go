package sim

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
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/trace"
)

const tiny = `{"type":"header","version":1,"budget_bytes":1000,"slots":3,"pce":"never"}
{"type":"circuit","id":"c","srs_bytes":100,"working_set_bytes":200,"partitions":2}
`

func TestAFlagBeatsTheConfigWhichBeatsTheTrace(t *testing.T) {
	const toml = "[Memory]\nPCE = \"auto\"\n[pipeline]\nmax_parallel_synthesis = 5\n[circuits.c]\nsrs_file = \"x\"\nworking_set = \"1MiB\"\n"
	s := build(t, tiny+jobLine("C", 0), config(t, toml), Flags{Slots: 7})
	want := Origins{Budget: Recorded, Slots: Flag, GPUs: Default, Mode: Config, Adaptive: Default, Contention: Default}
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
func wantOnlySlotsFrom(t *testing.T, cfg *ConfigFile) {
	t.Helper()
	s := build(t, tiny+jobLine("c", 0), cfg, Flags{})
	if s.Slots != 18 || s.From.Slots != Config || s.Mode != engine.Never || s.Budget != 1000 {
		t.Errorf("got %+v", s)
	}
}

func TestAnUntidyConfigStillGivesItsKeys(t *testing.T) {
	for _, line := range []string{"adaptive = true", "adaptive = True", "adaptive\u00a0= true"} {
		t.Run(line, func(t *testing.T) { wantOnlySlotsFrom(t, config(t, defaultSlots+"[memory]\n"+line)) })
	}
}

func TestTheBudgetIsThisMachinesOnlyWithAConfig(t *testing.T) {
	if s := build(t, batch(1, porep), nil, Flags{}); s.Budget != DefaultBudget || s.From.Budget != Default {
		t.Errorf("without: %d from %s", s.Budget, s.From.Budget)
	}
	mem, err := host.Read()
	check(t, err)
	if s := build(t, batch(1, porep), config(t, ""), Flags{}); s.From.Budget != Host || s.Budget >= mem.Limit || s.Budget < mem.Limit*8/10 {
		t.Errorf("with: %d of %d from %s", s.Budget, mem.Limit, s.From.Budget)
	}
}

func TestFilesGiveTheirSizesAndACriticalOneItsReserve(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "a.params"), make([]byte, 1234), 0o600))
	s := build(t, batch(1, "mine"), config(t, fmt.Sprintf(`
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
`, dir)), Flags{Budget: 20 * gib})
	c := s.Circuits[0]
	if r := runOf(t, s); c.SRSBytes != 1234 || c.PCE != engine.Nowhere || r.Reserve != gib+1234 {
		t.Errorf("got %+v and a reserve of %d", c, r.Reserve)
	}
	wantSeconds(t, "synthesis", c.Typical.Synthesis, 29/2.0)
	if !strings.Contains(strings.Join(s.Warnings, "\n"), `"mine" has no measured times`) || len(s.Warnings) != 1 {
		t.Errorf("warnings: %q", s.Warnings)
	}
}

func TestABadCircuitIsAnErrorThatNamesItsLine(t *testing.T) {
	for lines, want := range map[string]string{
		batch(1, porep, "porep32g"): `line 2: unknown circuit "porep32g": did you mean "porep-32g"?`,
		batch(1, "zzz"):             "define it in a --config",
		strings.Replace(tiny, "200", "0", 1) + jobLine("c", 0): "at least 1 byte",
	} {
		tr, err := workload.Read(strings.NewReader(lines), "test")
		check(t, err)
		if _, err := Build(tr, nil, Flags{}); err == nil || !strings.Contains(err.Error(), want) {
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
	r := simulate(t, tiny+
		numbered(1, 0)+timed(1, 0, 0)+ended(1, "failed")+
		numbered(2, 0)+ended(2, "cancelled")+
		numbered(3, 0)+ended(3, "refused")+
		numbered(4, 0)+timed(4, 1, 5000), // its first partition was dropped, and the daemon killed
		Flags{Slots: 1})
	if r.Abandoned != 2 || r.Completed != 2 || r.Partitions != 5 {
		t.Errorf("got %+v", r)
	}
	wantSeconds(t, "the makespan", r.Makespan, 5+1)
}

func TestAnUnmeasuredCircuitIsScaledFromAMeasuredOne(t *testing.T) {
	const model = `{"type":"circuit","id":"snap-32g","srs_bytes":100,"working_set_bytes":600,"partitions":2}` + "\n"
	c := build(t, tiny+model+numbered(1, 0)+timed(1, 0, 0)+jobLine(snap, 1), nil, Flags{}).Circuits[1]
	if c.TimesFrom != Scaled || c.Typical.Proving != 3*time.Second {
		t.Errorf("got %+v", c)
	}
}

func TestARestartEmptiesTheCachesOnceTheJobsBeforeItAreDone(t *testing.T) {
	life := tiny + numbered(1, 0) + timed(1, 0, 0) // two partitions, of which the second was cut off
	r := simulate(t, life+life, Flags{Slots: 1})
	if r.SRSLoads != 2 || r.Evictions != 0 || r.Circuits[0].Wait.Max != 0 {
		t.Errorf("got %+v", r)
	}
	wantSeconds(t, "the makespan", r.Makespan, 2*3)
}

func TestResizesApplyOnlyToTheRecordedBudget(t *testing.T) {
	lines := tiny + numbered(1, 0) + timed(1, 0, 0) + `{"type":"resize","budget_bytes":250,"at_ms":5000}` + "\n" + numbered(2, 6000)
	if r := simulate(t, lines, Flags{}); r.Completed != 1 || r.Rejected != 1 {
		t.Errorf("at the recorded budget: %+v", r)
	}
	s := build(t, lines, nil, Flags{Budget: 1000})
	if r := runOf(t, s); r.Completed != 2 || len(s.Warnings) != 1 {
		t.Errorf("at another: %+v, %q", r, s.Warnings)
	}
}

func TestGPUsAreCountedByOverlapButNotByHandovers(t *testing.T) {
	for want, step := range map[int]time.Duration{1: 98, 2: 50, 4: 25} {
		var spans []span
		for i := range time.Duration(50) {
			spans = append(spans, span{i * step, i*step + 100})
		}
		if got := devices(spans, nil); got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	}
}

func TestStalledReleasesAreNoSecondGPUWhilePartitionsQueue(t *testing.T) {
	var proofs, waits []span
	for i := range time.Duration(50) {
		proofs, waits = append(proofs, span{i * 100, i*100 + 100}), append(waits, span{0, i * 100})
		if i%10 == 0 {
			proofs[i].to += 90
		}
	}
	if queued, free := devices(proofs, waits), devices(proofs, nil); queued != 1 || free != 2 {
		t.Errorf("got %d with a queue and %d without, want 1 and 2", queued, free)
	}
}

func TestContentionIsNotFittedToNoise(t *testing.T) {
	// Pairs and single ones take the same time on average, but vary far more than any contention would explain.
	var spans []span
	for i := range time.Duration(30) {
		from, length := i*1000, 100+i*37%200
		if spans = append(spans, span{from, from + length}); i%2 == 0 {
			spans = append(spans, span{from, from + 400 - length})
		}
	}
	if got, ok := fitContention(spans, make([]int, len(spans)), engine.Contention); ok || got != engine.Contention {
		t.Errorf("got %v", got)
	}
}

// BenchmarkBuild has one job for each circuit, all of them both configured and recorded.
func BenchmarkBuild(b *testing.B) {
	for _, circuits := range []int{300, 3000, 10_000} {
		cfg, tr := &ConfigFile{Config: admit.DefaultConfig()}, &workload.Trace{Source: workload.Recording}
		for i := range circuits {
			id := fmt.Sprint("Circuit-", i)
			cfg.Circuits[id] = admit.Circuit{SRSFile: id, WorkingSet: gib, Partitions: 1}
			tr.Circuits = append(tr.Circuits, trace.Circuit{ID: id, WorkingSet: gib, Partitions: 1})
			tr.Jobs = append(tr.Jobs, workload.Arrival{Circuit: id})
		}
		b.Run(fmt.Sprint("circuits=", circuits), func(b *testing.B) {
			for b.Loop() {
				_, err := Build(tr, cfg, Flags{})
				check(b, err)
			}
		})
	}
}
