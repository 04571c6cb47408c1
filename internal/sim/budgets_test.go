package sim

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
)

func example(t tester, name string) *ConfigFile {
	t.Helper()
	cfg, err := LoadConfig("../../examples/traces/" + name)
	check(t, err)
	return cfg
}

// steady is n jobs of the circuits in turn, gap seconds apart.
func steady(n int, gap float64, circuits ...string) string {
	var lines strings.Builder
	for i := range n {
		lines.WriteString(jobLine(circuits[i%len(circuits)], float64(i)*gap))
	}
	return lines.String()
}

// worstStep returns how many times as slow as a smaller one any budget from 80 to 260 GiB is, and which.
func worstStep(t tester, s *Scenario, first, step int64) (worst float64, at int64) {
	fastest := time.Duration(math.MaxInt64)
	for budget := first; budget <= 260; budget += step {
		s.Budget = budget * gib
		perProof := runOf(t, s).PerProof()
		if slower := float64(perProof) / float64(fastest); slower > worst {
			worst, at = slower, budget
		}
		fastest = min(fastest, perProof)
	}
	return worst, at
}

var porepAndSnap = [][]string{
	{porep}, {snap}, {porep, snap}, {snap, porep}, {porep, porep, snap}, {porep, snap, snap, snap}, {porep, porep, snap, snap},
	{porep, snap, porep, snap, porep, snap, wpost},
}

// drawWorkload makes the i-th of a series: each mix in turn, all at once and then arriving steadily, with from least to twice as many jobs.
func drawWorkload(t tester, i int, mixes [][]string, least int, warm bool) (s *Scenario, name string) {
	random := rand.New(rand.NewPCG(1, uint64(i)))
	mix, jobs, gap := mixes[i/2%len(mixes)], least+random.IntN(least+1), float64(i%2*(15+random.IntN(120)))
	cfg := []*ConfigFile{nil, example(t, "stated.toml")}[random.IntN(2)]
	s = build(t, steady(jobs, gap, mix...), cfg, Flags{Sweep: true, Warm: warm})
	return s, fmt.Sprintf("%d of %v, %v s apart, adaptive %v", jobs, mix, gap, s.Adaptive)
}

func TestMoreMemoryIsNeverMuchSlower(t *testing.T) {
	for i := range 2 * len(porepAndSnap) {
		s, name := drawWorkload(t, i, porepAndSnap, 20, false)
		worst, at := worstStep(t, s, 80+int64(i%3), 3)
		if t.Logf("%s: %.3f at %d GiB", name, worst, at); worst > 1.05 {
			t.Error("that is over 5% slower than a smaller budget")
		}
	}
}

// BenchmarkMoreMemory is that property at every GiB, and for workloads where it does not always hold.
func BenchmarkMoreMemory(b *testing.B) {
	more := [][]string{{porep, snap, "porep-64g"}, {porep, snap, "snap-64g"}, {porep, snap, "porep-64g", "snap-64g"}}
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
	s := build(t, steady(20, 280, porep, snap), example(t, "stated.toml"), Flags{Budget: 128 * gib})
	below := runOf(t, s).Median
	for ; s.Budget <= 200*gib; s.Budget += 3 * gib {
		if r := runOf(t, s); r.Median > below+below/5 {
			t.Errorf("the median latency is %v in %d GiB, and %v in 128", r.Median, s.Budget/gib, below)
		}
	}
}

func TestALoneJobDoesNotTrickleBesideAMoreUrgentCircuitsIdleFiles(t *testing.T) {
	lines := jobLine(porep, 0) + jobLine(wpost, 200) + jobLine(porep, 400)
	if r := runOf(t, build(t, lines, example(t, "stated.toml"), Flags{Budget: 170 * gib})); r.Makespan > 500*time.Second {
		t.Errorf("the last PoRep ends at %v", r.Makespan)
	}
}

func TestABacklogOfSmallJobsDoesNotTrickleBesideIdleFiles(t *testing.T) {
	small := strings.ReplaceAll(steady(200, 0, snap), `"at_ms":0`, `"at_ms":100000,"partitions":1`)
	took := func(lines string) time.Duration {
		return runOf(t, build(t, lines, example(t, "stated.toml"), Flags{Budget: 150 * gib})).Latency.Max
	}
	if beside, alone := took(batch(1, porep)+small), took(small); beside > alone+alone/20 {
		t.Errorf("the last is done after %v, and after %v with no PoRep before them", beside, alone)
	}
}

func TestCircuitsThatJustFitSideBySideAreStillServedInStretches(t *testing.T) {
	s := build(t, steady(400, 45, porep, snap), example(t, "stated.toml"), Flags{Budget: 172 * gib})
	below := runOf(t, s)
	s.Budget += gib
	if r := runOf(t, s); r.PerProof() > within(below) || r.PCELoads > 50 {
		t.Errorf("%v a proof and %d PCE loads, against %v in a GiB less", r.PerProof(), r.PCELoads, below.PerProof())
	}
}

// leastTime is the lower bound of docs/simulator.md, in seconds, for jobs of one circuit.
func leastTime(c *Circuit, jobs int, budget int64) float64 {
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
		{[]string{porep}, 123, 20 * 98.9}, {[]string{porep}, 170, 20 * 54.7}, {[]string{porep}, 251, 20 * 39.0},
		{[]string{porep, snap}, 123, 1521}, {[]string{porep, snap}, 170, 956}, {[]string{porep, snap}, 251, 784},
	} {
		scenario := func(cfg *ConfigFile) *Scenario {
			return build(t, steady(20, 0, row.circuits...), cfg, Flags{Budget: row.budget * gib})
		}
		s := scenario(example(t, "stated.toml"))
		var bound float64
		for i := range row.circuits {
			bound += leastTime(&s.Circuits[i], 20/len(row.circuits), s.Budget)
		}
		stated, strict := runOf(t, s).Makespan.Seconds(), runOf(t, scenario(example(t, "strict.toml"))).Makespan.Seconds()
		t.Logf("%v in %d GiB: by default %.0f s, stated %.0f s, strict %.0f s, lower bound %.0f s",
			row.circuits, row.budget, runOf(t, scenario(nil)).Makespan.Seconds(), stated, strict, bound)
		if stated < bound || stated > 1.02*min(row.released, strict) {
			t.Errorf("it took %.0f s when released", row.released)
		}
	}
}

func TestAJobThatArrivesDuringASwitchDoesNotUndoIt(t *testing.T) {
	// Each Snap could evict the files that have just been loaded for the oldest PoRep.
	if r := runOf(t, build(t, steady(20, 40, porep, snap), example(t, "stated.toml"), Flags{Budget: 179 * gib})); r.SRSLoads > 5 {
		t.Errorf("%d SRS loads", r.SRSLoads)
	}
}
