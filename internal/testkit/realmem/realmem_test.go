//go:build linux && !race

package realmem

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/size"
)

const life = 100 * time.Millisecond

var (
	held   = shape{Hold: life}
	shapes = []struct {
		name string
		shape
	}{
		{"held", held},
		{"held-unevenly", shape{Hold: 2 * life, Uneven: true}},
		{"growing", shape{Ramp: life, Hold: life}},
		{"growing-unevenly", shape{Ramp: 2 * life, Hold: life, Uneven: true}},
		{"early-part", shape{Hold: life, Early: true}},
		{"late", shape{Before: 3 * life, Hold: life, Uneven: true}},
	}
)

func TestAProcessThatHasOnlyOpenedIsUnder16MiB(t *testing.T) {
	if o := (workload{}).run(t); o.Peak >= 16*size.MiB {
		t.Errorf("peak RSS is %s", size.Format(o.Peak))
	}
}

func TestTwiceTheEstimateStaysWithinTheBudgetOnlyWithAdaptive(t *testing.T) {
	for _, m := range memories {
		w := workload{Jobs: 10, Factors: []float64{2}, Memory: m, shape: held}
		if r := w.run(t).ratio(); r > 1.05 {
			t.Errorf("%s: peak RSS is %.2f times the budget", m, r)
		}
	}
	uneven := workload{Jobs: 10, Factors: []float64{2}, Memory: pages, shape: shape{Ramp: life, Hold: 2 * life, Uneven: true}}
	if r := uneven.run(t).ratio(); r > 1.05 {
		t.Errorf("partitions that grow unevenly: peak RSS is %.2f times the budget", r)
	}
	control := workload{Jobs: 4, Factors: []float64{2}, Memory: huge, shape: shape{Hold: time.Second}, Fixed: true}
	if r := control.run(t).ratio(); r < 1.2 {
		t.Errorf("the control reached only %.2f times the budget, so this test shows nothing", r)
	}
}

func TestCreditedHeapIsCollectedBeforeItIsGrantedAgain(t *testing.T) {
	w := workload{Jobs: 20, Factors: []float64{1}, Memory: heap, shape: held, Fixed: true}
	if r := w.run(t).ratio(); r > 1.05 {
		t.Errorf("peak RSS is %.2f times the budget", r)
	}
}

func TestAKilledDaemonComesBackWithATenthLess(t *testing.T) {
	w := workload{Jobs: 1, Factors: []float64{1}, StateFile: filepath.Join(t.TempDir(), "state"), Die: true}
	if _, err := w.start(t); err == nil {
		t.Fatal("the child was not killed")
	}
	w.Die = false
	if got, want := w.run(t).Total, int64(budget)*9/10; got != want {
		t.Errorf("the budget is %d, want %d", got, want)
	}
}

// BenchmarkOveruse reports peak RSS, less the idle process, over the budget.
func BenchmarkOveruse(b *testing.B) {
	for _, factors := range [][]float64{{1}, {1.3}, {2}, {2, 1}, {2, 0.5, 1.5}, {1.5, 0.5}} {
		for _, m := range memories {
			for _, s := range shapes {
				b.Run(fmt.Sprintf("factors=%v/memory=%s/shape=%s", factors, m, s.name), func(b *testing.B) {
					var worst float64
					for b.Loop() {
						worst = max(worst, workload{Jobs: 36, Factors: factors, Memory: m, shape: s.shape}.run(b).ratio())
					}
					b.ReportMetric(worst, "rss/budget")
				})
			}
		}
	}
}

// BenchmarkOveruseWithHandles is the same for grants that are released by hand. A stale
// pointer on a reused stack shows only in a run this long.
func BenchmarkOveruseWithHandles(b *testing.B) {
	var worst float64
	for b.Loop() {
		w := workload{Jobs: 100, Factors: []float64{1}, Memory: heap, shape: shape{Hold: 2 * life}, Handles: true}
		worst = max(worst, w.run(b).ratio())
	}
	b.ReportMetric(worst, "rss/budget")
}

// BenchmarkRightEstimates reports the throughput with adaptive over that without.
func BenchmarkRightEstimates(b *testing.B) {
	for _, c := range []struct {
		name string
		jobs int
		shape
	}{
		{"held", 160, shape{Hold: 2 * life}},
		{"growing", 160, shape{Ramp: life, Hold: life, Uneven: true}},
	} {
		for _, factors := range [][]float64{{1}, {1, 1}} {
			for _, m := range []memory{heap, pages} {
				b.Run(fmt.Sprintf("shape=%s/circuits=%d/memory=%s", c.name, len(factors), m), func(b *testing.B) {
					var adaptive, fixed time.Duration
					for b.Loop() {
						w := workload{Jobs: c.jobs, Factors: factors, Memory: m, shape: c.shape}
						adaptive += w.run(b).Took
						w.Fixed = true
						fixed += w.run(b).Took
					}
					b.ReportMetric(float64(fixed)/float64(adaptive), "throughput")
				})
			}
		}
	}
}

// BenchmarkMonitor reports the whole process's CPU use while its partitions sleep, with adaptive and without.
func BenchmarkMonitor(b *testing.B) {
	for _, c := range []struct {
		name string
		jobs int
		hold time.Duration
	}{
		{"one-job", 1, 20 * time.Second},
		{"queue", 17, 5 * time.Second},
	} {
		b.Run(c.name, func(b *testing.B) {
			var with, without outcome
			for b.Loop() {
				w := workload{Jobs: c.jobs, Factors: []float64{0.001}, Memory: pages, shape: shape{Hold: c.hold}}
				with.add(w.run(b))
				w.Fixed = true
				without.add(w.run(b))
			}
			b.ReportMetric(with.percentOfCore(), "%core")
			b.ReportMetric(without.percentOfCore(), "%core-without")
		})
	}
}
