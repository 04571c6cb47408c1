package sim_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/plan"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/simtest"
)

func example(t simtest.T, name string) *scenario.ConfigFile {
	t.Helper()
	cfg, err := scenario.LoadConfig("../../examples/traces/" + name)
	simtest.Check(t, err)
	return cfg
}

// steady is n jobs of the circuits in turn, gap seconds apart.
func steady(n int, gap float64, circuits ...string) string {
	var lines strings.Builder
	for i := range n {
		lines.WriteString(simtest.JobLine(circuits[i%len(circuits)], float64(i)*gap))
	}
	return lines.String()
}

// worstStep returns how many times as slow as a smaller one any budget from 80 to 260 GiB is, and which.
func worstStep(t simtest.T, s *sim.Scenario, first, step int64) (worst float64, at int64) {
	fastest := time.Duration(math.MaxInt64)
	for budget := first; budget <= 260; budget += step {
		s.Budget = budget * size.GiB
		perProof := simtest.Run(t, s).PerProof()
		if slower := float64(perProof) / float64(fastest); slower > worst {
			worst, at = slower, budget
		}
		fastest = min(fastest, perProof)
	}
	return worst, at
}

var porepAndSnap = [][]string{
	{simtest.PoRep}, {simtest.Snap}, {simtest.PoRep, simtest.Snap}, {simtest.Snap, simtest.PoRep},
	{simtest.PoRep, simtest.PoRep, simtest.Snap},
	{simtest.PoRep, simtest.Snap, simtest.Snap, simtest.Snap},
	{simtest.PoRep, simtest.PoRep, simtest.Snap, simtest.Snap},
}

// drawWorkload makes the i-th of a series: each mix in turn, all at once and then arriving steadily, with from least to twice as many jobs.
func drawWorkload(t simtest.T, i int, mixes [][]string, least int, warm bool) (s *sim.Scenario, name string) {
	random := rand.New(rand.NewPCG(1, uint64(i)))
	mix, jobs, gap := mixes[i/2%len(mixes)], least+random.IntN(least+1), float64(i%2*(15+random.IntN(120)))
	cfg := []*scenario.ConfigFile{nil, example(t, "stated.toml")}[random.IntN(2)]
	s = simtest.Build(t, steady(jobs, gap, mix...), cfg, scenario.Flags{Sweep: true, Warm: warm})
	return s, fmt.Sprintf("%d of %v, %v s apart, adaptive %v", jobs, mix, gap, s.Adaptive)
}

func TestWithTwoCircuitsMoreMemoryIsNeverMuchSlower(t *testing.T) {
	for i := range 2 * len(porepAndSnap) {
		s, name := drawWorkload(t, i, porepAndSnap, 20, false)
		worst, at := worstStep(t, s, 80+int64(i%3), 3)
		t.Logf("%s: %.3f at %d GiB", name, worst, at)
		if worst > 1.05 {
			t.Error("that is over 5% slower than a smaller budget")
		}
	}
}

// BenchmarkMoreMemory is that property at every GiB, and for workloads where it does not always hold.
func BenchmarkMoreMemory(b *testing.B) {
	more := [][]string{{simtest.PoRep, simtest.Snap, "porep-64g"}, {simtest.PoRep, simtest.Snap, "snap-64g"}, {simtest.PoRep, simtest.Snap, "porep-64g", "snap-64g"}}
	for _, c := range []struct {
		name      string
		mixes     [][]string
		least     int
		warm      bool
		maxBypass time.Duration // 0 for the default
	}{
		{name: "two", mixes: porepAndSnap, least: 20},
		{name: "two,short", mixes: porepAndSnap, least: 8},
		{name: "two,short,warm", mixes: porepAndSnap, least: 8, warm: true},
		{name: "more", mixes: more, least: 20},
		{name: "more,patient", mixes: more, least: 20, maxBypass: time.Hour},
	} {
		b.Run(c.name, func(b *testing.B) {
			var worst, over float64
			for i := 0; b.Loop(); i++ {
				s, _ := drawWorkload(b, i, c.mixes, c.least, c.warm)
				s.MaxBypass = cmp.Or(c.maxBypass, s.MaxBypass)
				step, _ := worstStep(b, s, 80, 1)
				if worst = max(worst, step); step > 1.05 {
					over++
				}
			}
			b.ReportMetric(worst, "worst")
			b.ReportMetric(over, "over-5%")
		})
	}
}

func TestJobsInTurnDoNotTrickleBesideEachOthersIdleFiles(t *testing.T) {
	// From 129 GiB all four files fit beside one partition, and a job that spared them would take several times as long.
	s := simtest.Build(t, steady(20, 280, simtest.PoRep, simtest.Snap), example(t, "stated.toml"), scenario.Flags{Budget: 128 * size.GiB})
	below := simtest.Run(t, s).Median
	for ; s.Budget <= 200*size.GiB; s.Budget += 3 * size.GiB {
		if r := simtest.Run(t, s); r.Median > below+below/5 {
			t.Errorf("the median latency is %v in %d GiB, and %v in 128", r.Median, s.Budget/size.GiB, below)
		}
	}
}

func TestALoneJobDoesNotTrickleBesideAMoreUrgentCircuitsIdleFiles(t *testing.T) {
	lines := simtest.JobLine(simtest.PoRep, 0) + simtest.JobLine(simtest.WindowPoSt, 200) + simtest.JobLine(simtest.PoRep, 400)
	if r := simtest.Run(t, simtest.Build(t, lines, example(t, "stated.toml"), scenario.Flags{Budget: 170 * size.GiB})); r.Makespan > 500*time.Second {
		t.Errorf("the last PoRep ends at %v", r.Makespan)
	}
}

func TestABacklogOfSmallJobsDoesNotTrickleBesideIdleFiles(t *testing.T) {
	small := strings.ReplaceAll(steady(200, 0, simtest.Snap), `"at_ms":0`, `"at_ms":100000,"partitions":1`)
	took := func(lines string) time.Duration {
		return simtest.Run(t, simtest.Build(t, lines, example(t, "stated.toml"), scenario.Flags{Budget: 150 * size.GiB})).Latency.Max
	}
	if beside, alone := took(simtest.Batch(1, simtest.PoRep)+small), took(small); beside > alone+alone/20 {
		t.Errorf("the last is done after %v, and after %v with no PoRep before them", beside, alone)
	}
}

func TestCircuitsThatJustFitSideBySideAreStillServedInStretches(t *testing.T) {
	s := simtest.Build(t, steady(400, 45, simtest.PoRep, simtest.Snap), example(t, "stated.toml"), scenario.Flags{Budget: 172 * size.GiB})
	below := simtest.Run(t, s)
	s.Budget += size.GiB
	if r := simtest.Run(t, s); r.PerProof() > sim.Clamp(float64(below.PerProof())*(1+plan.Tolerance)) || r.PCELoads > 50 {
		t.Errorf("%v a proof and %d PCE loads, against %v in a GiB less", r.PerProof(), r.PCELoads, below.PerProof())
	}
}

// leastTime is the lower bound of docs/simulator.md, in seconds, for jobs of one circuit.
func leastTime(c *sim.Circuit, jobs int, budget int64) float64 {
	least, gpu := math.Inf(1), c.Typical.Proving.Seconds()
	for files, synthesis := range map[int64]float64{c.SRSBytes: engine.Speedup, c.SRSBytes + c.PCEBytes: 1} {
		synthesis *= c.Typical.Synthesis.Seconds()
		n, shared := float64((budget-files)/c.WorkingSet), synthesis*engine.Contention
		b := gpu + synthesis + shared*(n-1)
		least = min(least, (b+math.Sqrt(b*b-4*n*shared*gpu))/(2*n))
	}
	return max(least, gpu) * float64(jobs*c.Partitions)
}

func TestProofsPerGiBLieBetweenTheLowerBoundAndStrictOrder(t *testing.T) {
	for _, row := range []struct {
		circuits []string
		budget   int64
		released float64 // seconds in all, in the first release
	}{
		{[]string{simtest.PoRep}, 123, 20 * 98.9}, {[]string{simtest.PoRep}, 170, 20 * 54.7}, {[]string{simtest.PoRep}, 251, 20 * 39.0},
		{[]string{simtest.PoRep, simtest.Snap}, 123, 1521}, {[]string{simtest.PoRep, simtest.Snap}, 170, 956}, {[]string{simtest.PoRep, simtest.Snap}, 251, 784},
	} {
		scenario := func(cfg *scenario.ConfigFile) *sim.Scenario {
			return simtest.Build(t, steady(20, 0, row.circuits...), cfg, scenario.Flags{Budget: row.budget * size.GiB})
		}
		s := scenario(example(t, "stated.toml"))
		var bound float64
		for i := range row.circuits {
			bound += leastTime(&s.Circuits[i], 20/len(row.circuits), s.Budget)
		}
		stated, strict := simtest.Run(t, s).Makespan.Seconds(), simtest.Run(t, scenario(example(t, "strict.toml"))).Makespan.Seconds()
		t.Logf("%v in %d GiB: by default %.0f s, stated %.0f s, strict %.0f s, lower bound %.0f s",
			row.circuits, row.budget, simtest.Run(t, scenario(nil)).Makespan.Seconds(), stated, strict, bound)
		if stated < bound || stated > 1.02*min(row.released, strict) {
			t.Errorf("it took %.0f s when released", row.released)
		}
	}
}

func TestAJobThatArrivesDuringASwitchDoesNotUndoIt(t *testing.T) {
	// Each Snap could evict the files that have just been loaded for the oldest PoRep.
	if r := simtest.Run(t, simtest.Build(t, steady(20, 40, simtest.PoRep, simtest.Snap), example(t, "stated.toml"), scenario.Flags{Budget: 179 * size.GiB})); r.SRSLoads > 5 {
		t.Errorf("%d SRS loads", r.SRSLoads)
	}
}
