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

func TestGoroutineStacksWithinTheWorkingSetAreCountedOnce(t *testing.T) {
	o := workload{Jobs: 8, Key: 1, WorkingSet: 40 * size.MiB, Factors: []float64{0.8}, Memory: stacks, shape: shape{Hold: 2 * life}}.run(t)
	if t.Log(o); o.LateAtOnce != 6 || o.Measured > 0 || o.Unexplained > 16*size.MiB || o.ratio() > 1.05 {
		t.Errorf("%v\n%s", o, o.Log)
	}
}

func TestAKeyThatIsNotSeenAsResidentHidesNoExcess(t *testing.T) {
	const key = 256 * size.MiB
	o := workload{Budget: 384 * size.MiB, Key: key, QuietStart: 4, Jobs: 5, Factors: []float64{2}, Memory: huge, shape: held}.run(t)
	o.Peak += key // as the kernel would count a mapped file's pages
	if t.Log(o); o.ratio() > 1.05 {
		t.Error(o)
	}
}

func TestPlainChildrenAreMeasuredAndCountedOnce(t *testing.T) {
	w := workload{Budget: 200*size.MiB + 1, Key: 1, WorkingSet: 25 * size.MiB, Jobs: 3, Factors: []float64{4}, Memory: process}
	o := w.run(t)
	if t.Log(o); o.Measured < 50*size.MiB || o.LateAtOnce > 3 {
		t.Errorf("children of four times the estimate: %v", o)
	}
	w.Jobs, w.Factors = 8, []float64{0.8} // a child's runtime takes the rest
	o = w.run(t)
	if t.Log(o); o.Measured > 0 || o.LateAtOnce != 8 {
		t.Errorf("right estimates: %v", o)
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
	for _, factors := range [][]float64{{1.3}, {2}, {2, 1}, {2, 0.5, 1.5}, {1.5, 0.5}} {
		for _, m := range memories {
			for _, s := range shapes {
				b.Run(fmt.Sprintf("factors=%v/memory=%s/shape=%s", factors, m, s.name), func(b *testing.B) {
					var worst float64
					for b.Loop() {
						worst = max(worst, workload{Jobs: 24, Factors: factors, Memory: m, shape: s.shape}.run(b).ratio())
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
	steady, growing := shape{Hold: 2 * life}, shape{Ramp: life, Hold: life, Uneven: true}
	for _, c := range []struct {
		name string
		workload
	}{
		{"held/circuits=1/memory=heap", workload{Factors: []float64{1}, Memory: heap, shape: steady}},
		{"held/circuits=2/memory=pages", workload{Factors: []float64{1, 1}, Memory: pages, shape: steady}},
		{"growing/circuits=1/memory=pages", workload{Factors: []float64{1}, Memory: pages, shape: growing}},
		{"growing/circuits=2/memory=heap", workload{Factors: []float64{1, 1}, Memory: heap, shape: growing}},
	} {
		b.Run("shape="+c.name, func(b *testing.B) {
			var adaptive, fixed time.Duration
			for b.Loop() {
				w := c.workload
				w.Jobs = 160
				adaptive += w.run(b).Took
				w.Fixed = true
				fixed += w.run(b).Took
			}
			b.ReportMetric(float64(fixed)/float64(adaptive), "throughput")
		})
	}
}

// BenchmarkMonitor reports the whole process's CPU use while its partitions sleep, with adaptive and without.
func BenchmarkMonitor(b *testing.B) {
	for _, c := range []struct {
		name string
		jobs int
		hold time.Duration
	}{
		{"one-job", 1, 10 * time.Second},
		{"queue", 17, 2 * time.Second},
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
