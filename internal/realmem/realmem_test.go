//go:build linux && !race

package realmem

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/size"
)

const hold = 100 * time.Millisecond

func TestAProcessThatHasOnlyOpenedIsUnder16MiB(t *testing.T) {
	if o := (workload{}).run(t); o.Peak >= 16*size.MiB {
		t.Errorf("peak RSS is %s", size.Format(o.Peak))
	}
}

func TestTwiceTheEstimateStaysWithinTheBudgetOnlyWithAdaptive(t *testing.T) {
	for _, onHeap := range []bool{false, true} {
		w := workload{Jobs: 10, Factors: []float64{2}, OnHeap: onHeap, Hold: hold}
		if r := w.run(t).ratio(); r > 1.05 {
			t.Errorf("on heap %v: peak RSS is %.2f times the budget", onHeap, r)
		}
	}
	control := workload{Jobs: 4, Factors: []float64{2}, Hold: time.Second, Fixed: true}
	if r := control.run(t).ratio(); r < 1.2 {
		t.Errorf("the control reached only %.2f times the budget, so this test shows nothing", r)
	}
}

func TestCreditedHeapIsCollectedBeforeItIsGrantedAgain(t *testing.T) {
	w := workload{Jobs: 20, Factors: []float64{1}, OnHeap: true, Hold: hold, Fixed: true}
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
	for _, factors := range [][]float64{{1}, {1.2}, {1.5}, {2}, {2, 1}, {2, 0.5, 1.5}} {
		for _, onHeap := range []bool{false, true} {
			for _, hold := range []time.Duration{0, hold} {
				b.Run(fmt.Sprintf("factors=%v/heap=%v/hold=%v", factors, onHeap, hold), func(b *testing.B) {
					var worst float64
					for b.Loop() {
						worst = max(worst, workload{Jobs: 36, Factors: factors, OnHeap: onHeap, Hold: hold}.run(b).ratio())
					}
					b.ReportMetric(worst, "rss/budget")
				})
			}
		}
	}
}

// BenchmarkRightEstimates reports the throughput with adaptive over that without.
func BenchmarkRightEstimates(b *testing.B) {
	for _, factors := range [][]float64{{1}, {1, 1}} {
		for _, onHeap := range []bool{false, true} {
			b.Run(fmt.Sprintf("circuits=%d/heap=%v", len(factors), onHeap), func(b *testing.B) {
				var adaptive, fixed time.Duration
				for b.Loop() {
					w := workload{Jobs: 160, Factors: factors, OnHeap: onHeap, Hold: 2 * hold}
					adaptive += w.run(b).Took
					w.Fixed = true
					fixed += w.run(b).Took
				}
				b.ReportMetric(float64(fixed)/float64(adaptive), "throughput")
			})
		}
	}
}

// BenchmarkMonitor reports the whole process's CPU use while four unmeasured partitions sleep.
func BenchmarkMonitor(b *testing.B) {
	var cpu, took time.Duration
	for b.Loop() {
		w := workload{Jobs: 1, Factors: []float64{0.01}, Hold: 20 * time.Second}
		o := w.run(b)
		cpu, took = cpu+o.CPU, took+o.Took
	}
	b.ReportMetric(100*float64(cpu)/float64(took), "%core")
}
