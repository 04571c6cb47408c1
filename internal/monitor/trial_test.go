package monitor

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
)

// growing reaches its peak just before it ends.
func growing(tenth int) (_, _ time.Duration) {
	return time.Duration(tenth+1) * 99 * time.Millisecond, time.Second
}

// spike has no memory until its last hundredth.
func spike(int) (_, _ time.Duration) { return 990 * time.Millisecond, time.Second }

// inTrial returns a machine on which a trial of a has just been called, with the other four partitions of its first round running.
func inTrial(t *testing.T) (w *machine, a *kind) {
	w = newMachine(t)
	w.uneven = rand.New(rand.NewPCG(1, 0))
	a = w.plain(1.5)
	a.submit(50)
	for a.done == 0 {
		w.clock.Advance(time.Millisecond)
	}
	if !w.m.Trying() || w.s.Stats().Blocked != ledger.Rationed || a.running != 4 {
		t.Fatalf("no trial: %+v", w.s.Stats())
	}
	w.uneven = nil
	return w, a
}

func (w *machine) untilTheTrialStarts() {
	for !w.m.trial.started {
		w.clock.Advance(time.Millisecond)
	}
}

func TestPeaksThatDidNotCoincideWhileMeasuredMayLater(t *testing.T) {
	for name, shape := range map[string]shape{"growing": growing, "spike": spike} {
		for _, factor := range []float64{0.5, 1, 1.125, 1.5, 2} {
			t.Run(fmt.Sprint(name, factor), func(t *testing.T) {
				for seed := range uint64(5) {
					onAndOffHeap(t, func(w *machine) {
						a := w.plain(factor)
						a.shape, w.uneven = shape, rand.New(rand.NewPCG(seed, 0))
						a.submit(30)
						w.clock.Advance(20 * time.Second)
						w.uneven = nil
						a.submit(30)
						w.clock.Advance(10 * time.Second)
						a.wantDone(60)
						a.wantMeasured(max(a.real, ws))
						if w.wantWithinBudget(); factor <= 1 && a.most != 10 {
							w.t.Errorf("at most %d ran at once, want 10", a.most)
						}
					})
				}
			})
		}
	}
}

func TestATrialCostsOneRoundMore(t *testing.T) {
	w := newMachine(t)
	a := w.plain(1)
	a.shape = growing
	a.submit(5 + 1 + 200)
	w.clock.Advance(1500 * time.Millisecond)
	if vacant := w.s.Vacancies(&a.Class, ledger.High, 1); a.running != 1 || vacant != 1 {
		t.Errorf("%d run in the trial, and %d of high priority could start", a.running, vacant)
	}
	w.clock.Advance(20510 * time.Millisecond)
	a.wantDone(206)
}

func TestTwoCircuitsThatAreLevelAtTheirEstimatesNeedNoTrial(t *testing.T) {
	w := newMachine(t)
	a, b := w.plain(1), w.circuit("b", 1, ledger.Normal, Use{})
	for range 20 {
		a.submit(2)
		b.submit(2)
	}
	w.clock.Advance(1050 * time.Millisecond)
	if n := a.running + b.running; n != 9 {
		t.Errorf("%d run in the second round, want 9", n)
	}
}

func TestTrialsTellTheCircuitsOfAMixApart(t *testing.T) {
	w := newMachine(t)
	a, b := w.plain(1.5), w.circuit("b", 0.1, ledger.Normal, Use{})
	for range 100 {
		b.submit(3)
		a.submit(1)
	}
	w.clock.Advance(20 * time.Second)
	a.wantMeasured(a.real)
	b.wantMeasured(ws)
}

func TestNoTrialIsHeldWhileCautionDelaysNoOneOrForUrgentWork(t *testing.T) {
	for priority, partitions := range map[ledger.Priority]int{ledger.Normal: 5, ledger.High: 10, ledger.Critical: 10} {
		w := newMachine(t)
		a := w.circuit("a", 1, priority, Use{})
		a.shape = growing
		for range doubtfulRounds {
			a.submit(partitions)
			for range 10 {
				if w.clock.Advance(100 * time.Millisecond); w.m.Trying() {
					t.Fatalf("a trial at priority %d", priority)
				}
			}
		}
		if a.estimate.Cautious() {
			t.Errorf("caution does not end at priority %d", priority)
		}
	}
}

func TestUrgentWorkDoesNotWaitForATrialAndIsNotMeasuredInIt(t *testing.T) {
	w, a := inTrial(t)
	w.untilTheTrialStarts()
	w.clock.Advance(10 * time.Millisecond)
	urgent := w.circuit("urgent", 2, ledger.High, Use{})
	urgent.submit(1)
	if w.clock.Advance(50 * time.Millisecond); urgent.running != 1 || w.m.Trying() || !a.estimate.Cautious() {
		t.Errorf("%d urgent partitions run; trying %v, cautious %v", urgent.running, w.m.Trying(), a.estimate.Cautious())
	}
	w.clock.Advance(time.Minute)
	a.wantDone(50)
	w.wantWithinBudget()
}

func TestATrialDoesNotWaitForEverForAPartitionThatDoesNotEnd(t *testing.T) {
	for _, stage := range []string{"before", "during"} {
		w, a := inTrial(t)
		forever := func(int) (_, _ time.Duration) { return 0, time.Hour }
		want := 50
		if stage == "before" {
			urgent := w.circuit("urgent", 1, ledger.High, Use{})
			urgent.shape = forever
			urgent.submit(1)
		} else {
			a.shape, want = forever, 49
			w.untilTheTrialStarts()
			w.clock.Advance(time.Millisecond)
			a.shape = held
		}
		if w.clock.Advance(4 * time.Second); w.m.Trying() {
			t.Errorf("stuck %s the trial", stage)
		}
		w.clock.Advance(time.Minute)
		a.wantDone(want)
	}
}

func TestAPartitionThatFailsInItsTrialProvesNothing(t *testing.T) {
	w, a := inTrial(t)
	w.untilTheTrialStarts()
	a.fails = true
	if w.clock.Advance(1100 * time.Millisecond); w.m.Trying() || !a.estimate.Cautious() || a.running != 5 {
		t.Errorf("%d run; trying %v, cautious %v", a.running, w.m.Trying(), a.estimate.Cautious())
	}
}

func TestATrialIsNotMisledByWhatTheProcessHoldsAtRest(t *testing.T) {
	for name, prepare := range map[string]func(w *machine){
		"an SRS that is smaller than its charge": func(w *machine) { w.use(-2 * gib) },
		"memory of its own":                      func(w *machine) { w.use(gib) },
		"free heap that is used again":           func(w *machine) { w.use(2 * gib); w.free = 2 * gib },
	} {
		w := newMachine(t)
		w.uneven = rand.New(rand.NewPCG(1, 0))
		a := w.plain(1.25)
		a.shape = spike
		a.submit(20)
		for !w.m.Trying() || a.running > 0 {
			w.clock.Step()
		}
		prepare(w)
		w.clock.Advance(2 * time.Second)
		if got := ws + w.s.Fit(a.Circuit).Measured; got != a.real {
			t.Errorf("beside %s, it is measured at %s", name, size.Format(got))
		}
	}
}

func TestASmallCircuitIsNotSettledByALargeOnesLevel(t *testing.T) {
	w := newMachine(t)
	large := w.circuit("large", 1, ledger.Normal, Use{})
	small := w.sized("small", gib, 2, ledger.Normal, Use{})
	large.submit(4)
	small.submit(1)
	w.clock.Advance(900 * time.Millisecond)
	small.submit(500)
	w.clock.Advance(time.Minute)
	small.wantDone(501)
	w.wantWithinBudget()
}

func TestExcessThatAppearsInASettledMixIsTracedToItsCircuit(t *testing.T) {
	w := newMachine(t)
	a, b := w.plain(1), w.circuit("b", 1, ledger.Normal, Use{})
	for range 100 {
		a.submit(1)
		b.submit(1)
	}
	w.clock.Advance(2500 * time.Millisecond)
	a.real = ws + ws/8
	w.clock.Advance(15 * time.Second)
	a.wantMeasured(a.real)
	b.wantMeasured(ws)
}

func TestAPeakBetweenTwoSamplesIsNotTakenForALevel(t *testing.T) {
	w := newMachine(t)
	a := w.plain(1)
	a.submit(50)
	w.clock.Advance(500 * time.Millisecond)
	w.use(5 * gib)
	w.use(-5 * gib)
	w.clock.Advance(600 * time.Millisecond)
	if a.wantMeasured(ws + gib); !w.m.Trying() {
		t.Error("no trial follows")
	}
}
