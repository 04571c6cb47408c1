package sim_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/simtest"
)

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
		r := simtest.Simulate(t, simtest.Batch(row.proofs, simtest.PoRep), scenario.Flags{Budget: size.TiB, Slots: row.slots, Warm: true, Mode: engine.Always})
		t.Logf("%d proofs in %d slots: %.1f s", row.proofs, row.slots, r.PerProof().Seconds())
		for _, want := range row.published {
			if got := r.PerProof().Seconds(); math.Abs(got/want-1) > 0.05 {
				t.Errorf("%d proofs in %d slots take %.1f s each; %v was published", row.proofs, row.slots, got, want)
			}
		}
	}
}

func TestAutoPCEIsNeverMuchSlowerThanTheBetterChoice(t *testing.T) {
	for _, circuit := range []string{simtest.PoRep, simtest.Snap} {
		for budget := int64(60); budget <= 260; budget += 3 {
			seconds := func(mode engine.Mode) float64 {
				return simtest.Simulate(t, simtest.Batch(20, circuit), scenario.Flags{Budget: budget * size.GiB, Mode: mode}).Makespan.Seconds()
			}
			if auto, best := seconds(engine.Auto), min(seconds(engine.Always), seconds(engine.Never)); auto > 1.03*best {
				t.Errorf("%s in %d GiB: %.0f s, against %.0f s", circuit, budget, auto, best)
			}
		}
	}
}

func TestUrgentProofsAreOnTimeOnAFullMachine(t *testing.T) {
	lines := simtest.Batch(20, simtest.PoRep)
	for at := 30.0; at < 1800; at += 30 {
		lines += simtest.JobLine(simtest.WinningPoSt, at)
	}
	var slowest [2]time.Duration
	defer func() { t.Logf("the slowest WinningPoSt takes %v, and WindowPoSt %v", slowest[0], slowest[1]) }()
	for at := 1.0; at < 400; at += 13 {
		s := simtest.Build(t, lines+simtest.JobLine(simtest.WindowPoSt, at), nil, scenario.Flags{Budget: 123 * size.GiB})
		r := simtest.Run(t, s)
		of := func(id string) sim.CircuitResult {
			return r.Circuits[slices.IndexFunc(s.Circuits, func(c sim.Circuit) bool { return c.ID == id })]
		}
		if c := of(simtest.WinningPoSt); r.Completed != len(s.Jobs) || c.Wait.Max > 0 || c.Latency.Max > 6*time.Second {
			t.Errorf("%d jobs completed; a WinningPoSt waits %v and takes %v", r.Completed, c.Wait.Max, c.Latency.Max)
		}
		slowest = [2]time.Duration{max(slowest[0], of(simtest.WinningPoSt).Latency.Max), max(slowest[1], of(simtest.WindowPoSt).Latency.Max)}
		if took := of(simtest.WindowPoSt).Latency.Max; took > 150*time.Second {
			t.Errorf("a WindowPoSt that arrives at %v s takes %v", at, took)
		}
	}
}

func TestTimesFollowFromTheModel(t *testing.T) {
	const loads, together = (57 + 26) / 3.0, 29 * (1 + 9*engine.Contention)
	for name, c := range map[string]struct {
		lines string
		flags scenario.Flags
		want  float64
	}{
		"loads share the disk":                 {simtest.Batch(1, simtest.WindowPoSt), scenario.Flags{}, loads + 28 + 3.5},
		"a warm start loads nothing":           {simtest.Batch(1, simtest.WindowPoSt), scenario.Flags{Warm: true}, 28 + 3.5},
		"no PCE is slower":                     {simtest.Batch(1, simtest.WindowPoSt), scenario.Flags{Warm: true, Mode: engine.Never}, 28*1.42 + 3.5},
		"no one waits for extraction":          {simtest.Batch(1, simtest.WindowPoSt), scenario.Flags{Extract: true}, 57/3.0 + 28*1.42 + 3.5},
		"syntheses slow each other":            {simtest.Batch(1, simtest.PoRep), scenario.Flags{Warm: true}, together + 10*3.6},
		"GPUs work side by side":               {simtest.Batch(1, simtest.PoRep), scenario.Flags{Warm: true, GPUs: 5}, together + 2*3.6},
		"the slot ends with synthesis":         {simtest.Batch(1, simtest.PoRep), scenario.Flags{Warm: true, Slots: 1}, 10*29 + 3.6},
		"memory is held until the kernels end": {simtest.Batch(1, simtest.PoRep), scenario.Flags{Warm: true, Budget: 90 * size.GiB, Mode: engine.Always}, 10 * (29 + 3.6)},
		"time counts from an arrival":          {simtest.JobLine(simtest.WindowPoSt, 500), scenario.Flags{Warm: true}, 28 + 3.5},
	} {
		simtest.WantSeconds(t, name+": the makespan", simtest.Simulate(t, c.lines, c.flags).Makespan, c.want)
	}
}

func TestLoadsWaitTheirTurnUnlessTheyAreCritical(t *testing.T) {
	s := simtest.Build(t, simtest.Batch(1, simtest.WindowPoSt, simtest.Snap, simtest.WinningPoSt), simtest.Config(t, "[srs]\nmax_concurrent_loads = 1"), scenario.Flags{Budget: size.TiB, Mode: engine.Never})
	var page report.Run
	_, err := sim.Run(s, sim.Watch{Page: &page})
	simtest.Check(t, err)
	const small = 184.0 / 1024
	for i, gibRead := range []float64{57 + small, 57 + small + 33, 2 * small} {
		simtest.WantSeconds(t, page.Jobs[i].Circuit+"'s start", page.Jobs[i].Partitions[0].Started, gibRead/3)
	}
}

func TestAPCEIsExtractedOnceAndThenLoadedFromItsFile(t *testing.T) {
	const restart = `{"type":"header","version":1}` + "\n"
	r := simtest.Simulate(t, restart+simtest.Batch(10, simtest.PoRep)+simtest.JobLine(simtest.PoRep, 5)+restart+simtest.JobLine(simtest.PoRep, 0), scenario.Flags{Budget: 200 * size.GiB, Extract: true})
	if r.Extractions != 1 || r.PCELoads != 1 || r.SRSLoads != 2 || r.Completed != 12 {
		t.Errorf("got %+v", r)
	}
}

func TestJobsThatCannotFitAreExplainedAndTheRestRun(t *testing.T) {
	r := simtest.Simulate(t, simtest.Batch(3, simtest.PoRep, simtest.Snap), scenario.Flags{Budget: 50 * size.GiB})
	if err := r.Circuits[0].Refusal; r.Rejected != 3 || r.Completed != 3 || r.Partitions != 48 || !errors.Is(err, ledger.ErrTooLarge) {
		t.Errorf("got %+v", r)
	}
}

func TestARunTooLongForTheClockIsAnError(t *testing.T) {
	s := simtest.Build(t, simtest.Batch(5, simtest.PoRep), nil, scenario.Flags{})
	s.Circuits[0].Typical.Proving = workload.MaxTime
	if _, err := sim.Run(s, sim.Watch{}); err == nil || !strings.Contains(err.Error(), "100 years") {
		t.Errorf("got %v", err)
	}
}

func charged(m report.MemorySample) int64 { return m.SRS + m.PCE + m.Working }

func TestAnyWorkloadDrainsWithinItsBudgetAndAlwaysAlike(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var lines string
		for range rapid.IntRange(1, 25).Draw(t, "jobs") {
			lines += simtest.JobLine(rapid.SampledFrom([]string{simtest.PoRep, simtest.Snap, simtest.WindowPoSt, simtest.WinningPoSt}).Draw(t, "circuit"), float64(rapid.IntRange(0, 900).Draw(t, "at")))
		}
		flags := scenario.Flags{
			Budget: rapid.Int64Range(1, 400).Draw(t, "GiB") * size.GiB,
			Slots:  rapid.IntRange(1, 20).Draw(t, "slots"), GPUs: rapid.IntRange(1, 3).Draw(t, "GPUs"),
			Mode: rapid.SampledFrom([]engine.Mode{engine.Auto, engine.Always, engine.Never}).Draw(t, "mode"),
			Warm: rapid.Bool().Draw(t, "warm"),
		}
		flags.Extract = !flags.Warm && rapid.Bool().Draw(t, "extract")
		s := simtest.Build(t, lines, nil, flags)
		var page report.Run
		r, err := sim.Run(s, sim.Watch{Page: &page})
		simtest.Check(t, err)
		if r.Completed+r.Rejected != len(s.Jobs) || r.Peak > s.Budget || !reflect.DeepEqual(r, simtest.Run(t, s)) {
			t.Fatalf("got %+v", r)
		}
		for _, m := range page.Memory {
			if m.Working < 0 || charged(m) > r.Peak {
				t.Fatalf("a sample is %+v, and the peak %d", m, r.Peak)
			}
		}
		if drawn := slices.MaxFunc(page.Memory, func(a, b report.MemorySample) int { return cmp.Compare(charged(a), charged(b)) }); charged(drawn) != r.Peak {
			t.Fatalf("the highest sample is %+v, and the peak %d", drawn, r.Peak)
		}
		change := map[time.Duration]int{} // in the number of partitions on a GPU
		for _, j := range page.Jobs {
			for _, p := range j.Partitions {
				if !slices.IsSorted([]time.Duration{j.Arrived, p.Admitted, p.Started, p.Synthesized, p.GPUStarted, p.GPUEnded, p.Ended}) {
					t.Fatalf("a partition's times are %+v", p)
				}
				change[p.GPUStarted]++
				change[p.Ended]--
			}
		}
		busy := 0
		for _, at := range slices.Sorted(maps.Keys(change)) {
			busy += change[at]
			if busy > s.GPUs {
				t.Fatalf("%d partitions are on %d GPUs at %v", busy, s.GPUs, at)
			}
		}
	})
}

func BenchmarkRun(b *testing.B) {
	for _, jobs := range []int{10_000, 100_000} {
		b.Run(fmt.Sprintf("jobs=%d", jobs), func(b *testing.B) {
			lines := simtest.Batch(jobs, simtest.PoRep)
			b.ReportAllocs()
			for b.Loop() {
				if r := simtest.Simulate(b, lines, scenario.Flags{}); r.Partitions != 10*jobs {
					b.Fatalf("%d partitions ran", r.Partitions)
				}
			}
		})
	}
}
