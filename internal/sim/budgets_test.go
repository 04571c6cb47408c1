package sim

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
)

func example(t *testing.T, name string) *ConfigFile {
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
func worstStep(t *testing.T, s *Scenario, first, step int64) (worst float64, at int64) {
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

func TestMoreMemoryIsNeverMuchSlower(t *testing.T) {
	mixes := [][]string{{porep}, {snap}, {porep, snap}, {snap, porep}, {porep, porep, snap}, {porep, snap, snap, snap}}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 2 * len(mixes) {
		mix, jobs, gap := mixes[i/2], 20+random.IntN(30), float64(i%2*(30+random.IntN(50)))
		cfg := []*ConfigFile{nil, example(t, "stated.toml")}[random.IntN(2)]
		s := build(t, steady(jobs, gap, mix...), cfg, Flags{Sweep: true})
		worst, at := worstStep(t, s, 80+random.Int64N(3), 3)
		if t.Logf("%d of %v, %v s apart, adaptive %v: %.3f at %d GiB", jobs, mix, gap, s.Adaptive, worst, at); worst > 1.05 {
			t.Error("that is over 5% slower than a smaller budget")
		}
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
