package sim

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
)

const (
	porep, snap, wpost, winning = "porep-32g", "snap-32g", "wpost-32g", "winning-32g"

	gib = size.GiB
)

// A tester is a test, a benchmark or a property.
type tester interface {
	Helper()
	Fatal(args ...any)
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func jobLine(circuit string, atSeconds float64) string {
	return fmt.Sprintf(`{"type":"job","circuit":%q,"at_ms":%v}`+"\n", circuit, 1000*atSeconds)
}

// batch is n rounds of the circuits, all at 0.
func batch(n int, circuits ...string) string {
	var round string
	for _, c := range circuits {
		round += jobLine(c, 0)
	}
	return strings.Repeat(round, n)
}

func build(t tester, lines string, cfg *ConfigFile, flags Flags) *Scenario {
	t.Helper()
	tr, err := workload.Read(strings.NewReader(lines), "test")
	check(t, err)
	s, err := Build(tr, cfg, flags)
	check(t, err)
	return s
}

func runOf(t tester, s *Scenario) *Result {
	t.Helper()
	r, err := Run(s, Watch{})
	check(t, err)
	return r
}

func simulate(t tester, lines string, flags Flags) *Result {
	t.Helper()
	return runOf(t, build(t, lines, nil, flags))
}

func config(t *testing.T, toml string) *ConfigFile {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cuzk.toml")
	check(t, os.WriteFile(path, []byte(toml), 0o600))
	cfg, err := LoadConfig(path)
	check(t, err)
	return cfg
}

func wantSeconds(t *testing.T, what string, got time.Duration, want float64) {
	t.Helper()
	if math.Abs(got.Seconds()-want) > 1e-3 {
		t.Errorf("%s is %v, want %.3f s", what, got, want)
	}
}

// The rows are from extern/cuzk/cuzk-project.md in filecoin-project/curio. Where it has several
// measurements of one row, the result must be near each.
func TestPublishedTimesAreMetWithin5Percent(t *testing.T) {
	for _, row := range []struct {
		proofs, slots int
		published     []float64
	}{
		{5, 1, []float64{290}},
		{5, 2, []float64{152}},
		{5, 7, []float64{51.2, 53.3}},
		{5, 10, []float64{42.5, 43.5, 45.4}},
		{20, 12, []float64{37.7}},
		// These played no part in the fit.
		{5, 5, []float64{68.4, 68.6}},
		{5, 12, []float64{42.5, 43.5}},
		{5, 15, []float64{44.8}},
		{5, 18, []float64{43.8}},
		{5, 20, []float64{44.9}},
		{20, 10, []float64{38.5}},
		{20, 14, []float64{37.8}},
		{20, 16, []float64{38.4}},
		{1, 20, []float64{69.3}},
	} {
		r := simulate(t, batch(row.proofs, porep), Flags{Budget: size.TiB, Slots: row.slots, Warm: true, Mode: engine.Always})
		t.Logf("%d proofs in %d slots: %.1f s", row.proofs, row.slots, r.PerProof().Seconds())
		for _, want := range row.published {
			if got := r.PerProof().Seconds(); math.Abs(got/want-1) > 0.05 {
				t.Errorf("%d proofs in %d slots take %.1f s each; %v was published", row.proofs, row.slots, got, want)
			}
		}
	}
}

func TestAutoPCEIsNeverMuchSlowerThanTheBetterChoice(t *testing.T) {
	for _, circuit := range []string{porep, snap} {
		for budget := int64(60); budget <= 260; budget += 3 {
			seconds := func(mode engine.Mode) float64 {
				return simulate(t, batch(20, circuit), Flags{Budget: budget * gib, Mode: mode}).Makespan.Seconds()
			}
			if auto, best := seconds(engine.Auto), min(seconds(engine.Always), seconds(engine.Never)); auto > 1.03*best {
				t.Errorf("%s in %d GiB: %.0f s, against %.0f s", circuit, budget, auto, best)
			}
		}
	}
}

func TestUrgentProofsAreOnTimeOnAFullMachine(t *testing.T) {
	lines := batch(20, porep)
	for at := 30.0; at < 1800; at += 30 {
		lines += jobLine(winning, at)
	}
	var slowest [2]time.Duration
	defer func() { t.Logf("the slowest WinningPoSt takes %v, and WindowPoSt %v", slowest[0], slowest[1]) }()
	for at := 1.0; at < 400; at += 13 {
		s := build(t, lines+jobLine(wpost, at), nil, Flags{Budget: 123 * gib})
		r := runOf(t, s)
		of := func(id string) CircuitResult {
			return r.Circuits[slices.IndexFunc(s.Circuits, func(c Circuit) bool { return c.ID == id })]
		}
		if c := of(winning); r.Completed != len(s.Jobs) || c.Wait.Max > 0 || c.Latency.Max > 6*time.Second {
			t.Errorf("%d jobs completed; a WinningPoSt waits %v and takes %v", r.Completed, c.Wait.Max, c.Latency.Max)
		}
		slowest = [2]time.Duration{max(slowest[0], of(winning).Latency.Max), max(slowest[1], of(wpost).Latency.Max)}
		if took := of(wpost).Latency.Max; took > 150*time.Second {
			t.Errorf("a WindowPoSt that arrives at %v s takes %v", at, took)
		}
	}
}

func TestTimesFollowFromTheModel(t *testing.T) {
	const loads, together = (57 + 26) / 3.0, 29 * (1 + 9*engine.Contention)
	for name, c := range map[string]struct {
		lines string
		flags Flags
		want  float64
	}{
		"loads share the disk":                 {batch(1, wpost), Flags{}, loads + 28 + 3.5},
		"a warm start loads nothing":           {batch(1, wpost), Flags{Warm: true}, 28 + 3.5},
		"no PCE is slower":                     {batch(1, wpost), Flags{Warm: true, Mode: engine.Never}, 28*1.42 + 3.5},
		"no one waits for extraction":          {batch(1, wpost), Flags{Extract: true}, 57/3.0 + 28*1.42 + 3.5},
		"syntheses slow each other":            {batch(1, porep), Flags{Warm: true}, together + 10*3.6},
		"GPUs work side by side":               {batch(1, porep), Flags{Warm: true, GPUs: 5}, together + 2*3.6},
		"the slot ends with synthesis":         {batch(1, porep), Flags{Warm: true, Slots: 1}, 10*29 + 3.6},
		"memory is held until the kernels end": {batch(1, porep), Flags{Warm: true, Budget: 90 * gib, Mode: engine.Always}, 10 * (29 + 3.6)},
		"time counts from an arrival":          {jobLine(wpost, 500), Flags{Warm: true}, 28 + 3.5},
	} {
		wantSeconds(t, name+": the makespan", simulate(t, c.lines, c.flags).Makespan, c.want)
	}
}

func TestLoadsWaitTheirTurnUnlessTheyAreCritical(t *testing.T) {
	s := build(t, batch(1, wpost, snap, winning), config(t, "[srs]\nmax_concurrent_loads = 1"), Flags{Budget: size.TiB, Mode: engine.Never})
	var page report.Run
	_, err := Run(s, Watch{Page: &page})
	check(t, err)
	const small = 184.0 / 1024
	for i, gibRead := range []float64{57 + small, 57 + small + 33, 2 * small} {
		wantSeconds(t, page.Jobs[i].Circuit+"'s start", page.Jobs[i].Partitions[0].Started, gibRead/3)
	}
}

func TestAPCEIsExtractedOnceAndThenLoadedFromItsFile(t *testing.T) {
	const restart = `{"type":"header","version":1}` + "\n"
	r := simulate(t, restart+batch(10, porep)+jobLine(porep, 5)+restart+jobLine(porep, 0), Flags{Budget: 200 * gib, Extract: true})
	if r.Extractions != 1 || r.PCELoads != 1 || r.SRSLoads != 2 || r.Completed != 12 {
		t.Errorf("got %+v", r)
	}
}

func TestJobsThatCannotFitAreExplainedAndTheRestRun(t *testing.T) {
	r := simulate(t, batch(3, porep, snap), Flags{Budget: 50 * gib})
	if err := r.Circuits[0].Refusal; r.Rejected != 3 || r.Completed != 3 || r.Partitions != 48 || !errors.Is(err, ledger.ErrTooLarge) {
		t.Errorf("got %+v", r)
	}
}

func TestARunTooLongForTheClockIsAnError(t *testing.T) {
	s := build(t, batch(5, porep), nil, Flags{})
	s.Circuits[0].Typical.Proving = workload.MaxTime
	if _, err := Run(s, Watch{}); err == nil || !strings.Contains(err.Error(), "100 years") {
		t.Errorf("got %v", err)
	}
}

func TestTheDiagnosisNamesWhatWouldHelp(t *testing.T) {
	for name, c := range map[string]struct {
		lines      string
		flags      Flags
		contention float64
		want       Limit
		both       bool
	}{
		"a small budget":         {lines: batch(20, porep), flags: Flags{Budget: 123 * gib}, want: Memory},
		"few slots":              {lines: batch(20, porep), flags: Flags{Slots: 4}, want: Slots},
		"few of both":            {lines: batch(20, porep), flags: Flags{Slots: 7, Budget: 190 * gib, Warm: true}, want: Memory, both: true},
		"plenty":                 {lines: batch(20, porep), want: GPU},
		"one core":               {lines: batch(20, porep), contention: 1, want: CPU},
		"one core, all admitted": {lines: jobLine(porep, 0) + jobLine(porep, 330), contention: 1, want: CPU},
		"rare jobs":              {lines: jobLine(porep, 0) + jobLine(porep, 9000), flags: Flags{Budget: 200 * gib}, want: Arrivals},
		"no room for two SRSs": {
			lines: `{"type":"header","version":1,"max_bypass_ms":0}` + "\n" + strings.ReplaceAll(batch(9, porep, snap), "}", `,"partitions":1}`),
			flags: Flags{Budget: 70 * gib}, want: Reloading,
		},
	} {
		s := build(t, c.lines, nil, c.flags)
		s.Contention = max(s.Contention, c.contention)
		got, err := Diagnose(s, runOf(t, s))
		check(t, err)
		if got.Limit != c.want || got.Both != c.both {
			t.Errorf("%s: got %+v, want %v", name, got, c.want)
		}
	}
}

func TestAnyWorkloadDrainsWithinItsBudgetAndAlwaysAlike(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var lines string
		for range rapid.IntRange(1, 25).Draw(t, "jobs") {
			lines += jobLine(rapid.SampledFrom([]string{porep, snap, wpost, winning}).Draw(t, "circuit"), float64(rapid.IntRange(0, 900).Draw(t, "at")))
		}
		flags := Flags{
			Budget: rapid.Int64Range(1, 400).Draw(t, "GiB") * gib,
			Slots:  rapid.IntRange(1, 20).Draw(t, "slots"), GPUs: rapid.IntRange(1, 3).Draw(t, "GPUs"),
			Mode: rapid.SampledFrom([]engine.Mode{engine.Auto, engine.Always, engine.Never}).Draw(t, "mode"),
			Warm: rapid.Bool().Draw(t, "warm"),
		}
		flags.Extract = !flags.Warm && rapid.Bool().Draw(t, "extract")
		s := build(t, lines, nil, flags)
		var page report.Run
		r, err := Run(s, Watch{Page: &page})
		check(t, err)
		if r.Completed+r.Rejected != len(s.Jobs) || r.Peak > s.Budget || !reflect.DeepEqual(r, runOf(t, s)) {
			t.Fatalf("got %+v", r)
		}
		for _, m := range page.Memory {
			if m.Working < 0 || m.SRS+m.PCE+m.Working > r.Peak {
				t.Fatalf("a sample is %+v, and the peak %d", m, r.Peak)
			}
		}
		var proofs []span
		for _, j := range page.Jobs {
			for _, p := range j.Partitions {
				if !slices.IsSorted([]time.Duration{j.Arrived, p.Admitted, p.Started, p.Synthesized, p.GPUStarted, p.Ended}) {
					t.Fatalf("a partition's times are %+v", p)
				}
				proofs = append(proofs, span{p.GPUStarted, p.Ended})
			}
		}
		busy := 0
		for _, e := range edgesOf(proofs) {
			if busy += int(e.delta); busy > s.GPUs {
				t.Fatalf("%d partitions are on %d GPUs at %v", busy, s.GPUs, e.at)
			}
		}
	})
}

func BenchmarkRun(b *testing.B) {
	for _, jobs := range []int{10_000, 100_000} {
		b.Run(fmt.Sprintf("jobs=%d", jobs), func(b *testing.B) {
			lines := batch(jobs, porep)
			b.ReportAllocs()
			for b.Loop() {
				if r := simulate(b, lines, Flags{}); r.Partitions != 10*jobs {
					b.Fatalf("%d partitions ran", r.Partitions)
				}
			}
		})
	}
}
