package sim_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/simtest"
)

// A spread turns a number from 0 to 1 into a circuit's share of the budget, in percent.
type spread func(float64) float64

func even(x float64) float64 { return 1 + 44*x }

// mostlySmall has so many proofs run at once that the whole run is only a few dozen rounds.
func mostlySmall(x float64) float64 { return math.Pow(45, x) }

// fullQueue has 3,000 proofs waiting, with true stated sizes. Its six circuits take from 1% to 45% of the budget,
// and come into the queue one after another. The cores are no limit, so all that a size wastes is lost.
func fullQueue(seed uint64, percent spread) *sim.Scenario {
	const budget, circuits, proofs = 100 * size.GiB, 6, 3000
	random := rand.New(rand.NewPCG(seed, 22))
	s := &sim.Scenario{
		Budget: budget, Slots: 1000, GPUs: 1, Loads: 2, MaxJobs: proofs, Mode: engine.Never, Adaptive: true,
		MinIdle: 5 * time.Minute, MaxBypass: 10 * time.Minute,
	}
	for i := range circuits {
		uses := int64(float64(budget) / 100 * percent(random.Float64()))
		s.Circuits = append(s.Circuits, sim.Circuit{
			Spec: engine.Spec{ID: fmt.Sprint(i), WorkingSet: uses, Keyless: true}, Uses: uses, Speedup: 1,
			Typical: sim.Work{Synthesis: time.Duration(1+random.IntN(20)) * time.Second, Shape: sim.Shape{NoGPU: true, Frees: sim.AtRelease}},
		})
	}
	for i := range proofs {
		job := sim.Job{Circuit: random.IntN(1 + i*circuits/proofs), Partitions: 1}
		work := s.Circuits[job.Circuit].Typical
		work.Synthesis = sim.Scale(work.Synthesis, 900+random.Int64N(200), 1000)
		job.Work = []sim.Work{work}
		s.Jobs = append(s.Jobs, job)
	}
	return s
}

// withoutSizes returns the throughput of a full queue with no size stated, over that with true ones, and its peak in budgets.
// With spike, 40% of the budget is taken elsewhere in the process during one circuit's first run.
func withoutSizes(t simtest.T, seed uint64, percent spread, spike bool) (throughput, peak float64) {
	s := fullQueue(seed, percent)
	s.Adaptive = false
	stated := simtest.Run(t, s)
	s.Adaptive = true
	for i := range s.Circuits {
		s.Circuits[i].Auto = true
	}
	var page report.Run
	measured, err := sim.Run(s, sim.Watch{Page: &page})
	simtest.Check(t, err)
	for i := 0; spike && s.Spikes == nil; i++ {
		if s.Jobs[i].Circuit == int(seed)%len(s.Circuits) {
			first := page.Jobs[i].Partitions[0]
			quarter := (first.Ended - first.Started) / 4
			s.Spikes = []sim.Spike{{At: first.Started + quarter, Lasts: 2 * quarter, Bytes: s.Budget * 40 / 100}}
			measured = simtest.Run(t, s)
		}
	}
	if measured.Completed != len(s.Jobs) {
		t.Fatal("jobs were refused:", measured.Rejected)
	}
	return float64(stated.Makespan) / float64(measured.Makespan), float64(measured.RealPeak) / float64(s.Budget)
}

func TestWithNoSizesAFullQueueKeepsMostOfItsThroughputWithinTheBudget(t *testing.T) {
	const workloads = 10
	for _, spike := range []bool{false, true} {
		var mean float64
		for seed := range uint64(workloads) {
			throughput, peak := withoutSizes(t, seed, even, spike)
			mean += throughput / workloads
			if peak > 1.05 {
				t.Errorf("seed %d, spike %t: a peak of %.3f budgets", seed, spike, peak)
			}
		}
		if mean < 0.85 {
			t.Errorf("spike %t: %.3f of the throughput on average", spike, mean)
		}
	}
}

// BenchmarkUnknownSizes has a workload for each iteration, and counts those that miss either figure.
func BenchmarkUnknownSizes(b *testing.B) {
	for _, c := range []struct {
		name    string
		percent spread
		spike   bool
	}{{"even", even, false}, {"even,spike", even, true}, {"small", mostlySmall, false}, {"small,spike", mostlySmall, true}} {
		b.Run(c.name, func(b *testing.B) {
			least, sum, highest, misses := math.Inf(1), 0.0, 0.0, 0.0
			for seed := uint64(0); b.Loop(); seed++ {
				throughput, peak := withoutSizes(b, seed, c.percent, c.spike)
				least = min(least, throughput)
				sum += throughput
				highest = max(highest, peak)
				if throughput < 0.85 || peak > 1.05 {
					misses++
					b.Logf("seed %d: %.3f, %.3f", seed, throughput, peak)
				}
			}
			b.ReportMetric(sum/float64(b.N), "mean")
			b.ReportMetric(least, "least")
			b.ReportMetric(highest, "peak")
			b.ReportMetric(misses, "misses")
		})
	}
}
