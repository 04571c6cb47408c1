package monitor

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
)

// growing reaches its peak just before it ends.
func growing(tenth int) (_, _ time.Duration) {
	return time.Duration(tenth+1) * 99 * time.Millisecond, time.Second
}

// spike has no memory until its last hundredth.
func spike(int) (_, _ time.Duration) { return 990 * time.Millisecond, time.Second }

// brief grows for 20 ms, which is too short for one trial to be enough.
func brief(tenth int) (_, _ time.Duration) {
	return time.Duration(tenth) * 2 * time.Millisecond, 20 * time.Millisecond
}

// inTrial returns a machine on which a trial of a has just been called, with the other four partitions of its first round running.
func inTrial(t *testing.T) (w *machine, a *kind) {
	w = newMachine(t)
	w.uneven = rand.New(rand.NewPCG(1, 0))
	a = w.plain(1.5)
	a.submit(50)
	w.until(func() bool { return a.done > 0 })
	if !w.m.Trying() || w.s.Stats().Blocked != engine.Trial || a.running != 4 {
		t.Fatalf("no trial: %+v", w.s.Stats())
	}
	w.uneven = nil
	return w, a
}

func (w *machine) untilTheTrialStarts() {
	w.until(func() bool { return w.m.Trying() && w.m.trial.started })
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
	if vacant, _ := w.s.Vacancies(a.Circuit, ledger.High, 1); a.running != 1 || vacant != 1 {
		t.Errorf("%d run in the trial, and %d of high priority could start", a.running, vacant)
	}
	w.clock.Advance(20510 * time.Millisecond)
	a.wantDone(206)
}

func TestTwoCircuitsThatAreLevelAtTheirEstimatesNeedNoTrial(t *testing.T) {
	w := newMachine(t)
	a, b := w.plain(1), w.circuit("b", 1, ledger.Normal, Use{})
	w.preload(a, b)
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
		if w.clock.Advance(7 * time.Second); w.m.Trying() {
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
	if w.clock.Advance(1100 * time.Millisecond); !a.estimate.Cautious() || a.estimate.found.runs != 0 || a.running != 5 {
		t.Errorf("%d run; cautious %v, %+v", a.running, a.estimate.Cautious(), a.estimate.found)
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
		w.until(func() bool { return w.m.Trying() && a.running == 0 })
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
	w.preload(a, b)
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

// burst submits jobs of one partition to each circuit in turn, and returns how long they take. A pause follows.
func (w *machine) burst(jobs int, kinds ...*kind) time.Duration {
	for range jobs {
		for _, k := range kinds {
			k.submit(1)
		}
	}
	took := w.until(func() bool { s := w.s.Stats(); return s.Waiting+s.Partitions == 0 })
	w.clock.Advance(5 * time.Second)
	return took
}

func TestACircuitThatCannotHaveATrialIsNotDoubtedAfterEveryPause(t *testing.T) {
	w := newMachine(t)
	urgent := w.circuit("urgent", 1, ledger.High, Use{})
	urgent.shape = growing
	w.burst(10, urgent)
	w.burst(10, urgent)
	if took := w.burst(10, urgent); took != time.Second {
		t.Errorf("the third burst took %v", took)
	}

	// In strict alternation, its jobs may never again be first in the queue.
	w = newMachine(t)
	a, b := w.plain(1.5), w.circuit("b", 1, ledger.Normal, Use{})
	a.shape, b.shape = brief, brief
	if w.burst(80, a, b); a.estimate.Cautious() {
		t.Errorf("it is in doubt again: %+v", a.estimate.found)
	}
}

func TestBriefPartitionsOfAlternatingCircuitsAddUpToATrial(t *testing.T) {
	w := newMachine(t)
	a, b := w.plain(1.5), w.circuit("b", 1, ledger.Normal, Use{})
	a.shape, b.shape = brief, brief
	w.uneven = rand.New(rand.NewPCG(1, 0))
	w.burst(80, a, b)
	a.wantMeasured(a.real)
	if b.wantMeasured(ws); !w.learned["a"].Settled || !w.learned["b"].Settled {
		t.Errorf("%+v", w.learned)
	}
}

func TestATrialWaitsByItsOwnCircuitsTimes(t *testing.T) {
	w := newMachine(t)
	slow, a := w.circuit("slow", 1, ledger.Normal, Use{WorkingSet: ws, Measured: ws, Settled: true}), w.plain(1)
	slow.shape, a.shape = func(int) (_, _ time.Duration) { return 0, 10 * time.Minute }, growing
	w.burst(1, slow)
	slow.submit(1)
	a.submit(50)
	if took := w.until(func() bool { return a.done == 50 }); took > 15*time.Second {
		t.Errorf("fifty partitions of a second took %v", took)
	}
}

func TestATrialDoesNotBlameItsCircuitForTheDaemonsOwnMemory(t *testing.T) {
	for name, change := range map[string]func(*machine, ledger.Hold){
		"released": func(_ *machine, h ledger.Hold) { h.Release() },
		"touched":  func(w *machine, _ ledger.Hold) { w.use(8 * gib) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newMachine(t)
			untouched, _ := w.s.TryAcquire(8 * gib)
			a := w.plain(1)
			a.shape = growing
			a.submit(100)
			w.untilTheTrialStarts()
			w.clock.Advance(300 * time.Millisecond)
			change(w, untouched)
			w.clock.Advance(2 * time.Second)
			a.wantMeasured(ws)
		})
	}
}

func TestAnExcessThatOnlyATrialShowsIsMeasuredAgainEverMoreRarely(t *testing.T) {
	w := newMachine(t)
	a := w.plain(1.5)
	a.shape, w.uneven = spike, rand.New(rand.NewPCG(1, 0))
	a.submit(16 * firstStretch)
	trials := 0
	for ; ; trials++ {
		if w.until(func() bool { return w.m.Trying() || a.running == 0 && w.s.Stats().Waiting == 0 }); !w.m.Trying() {
			break
		}
		w.until(func() bool { return !w.m.Trying() })
	}
	if trials < 2 || trials > 5 {
		t.Errorf("%d trials in 16 stretches", trials)
	}
}

func TestEachPassingSpikeIsForgottenAsSoonAsTheFirst(t *testing.T) {
	w := newMachine(t)
	a := w.plain(1)
	a.submit(20 * firstStretch)
	for range 5 {
		w.clock.Advance(5500 * time.Millisecond)
		w.use(20 * gib)
		w.clock.Advance(300 * time.Millisecond)
		w.use(-20 * gib)
		from := a.done
		if w.until(func() bool { return w.s.Fit(a.Circuit).Pad == 0 }); a.done == from || a.done-from > 3*firstStretch {
			t.Fatalf("a spike was charged to %d partitions", a.done-from)
		}
	}
}

func TestWorkGoesOnIfTheMonitorStopsDuringATrial(t *testing.T) {
	w, a := inTrial(t)
	w.stopped = true
	w.clock.Advance(time.Minute)
	a.wantDone(50)
}

func TestAWrongEstimateIsTriedMoreThanOnceIfThatIsQuick(t *testing.T) {
	w := newMachine(t)
	a := w.plain(1.25)
	a.shape = func(int) (_, _ time.Duration) { return 0, 200 * time.Millisecond }
	a.submit(50)
	w.until(func() bool { return a.estimate.found.runs == 1 })
	a.real = 2 * ws
	w.until(func() bool { return !w.m.Trying() })
	if a.wantMeasured(2 * ws); a.estimate.found.runs != 5 {
		t.Errorf("%d partitions ran alone, want a second's worth", a.estimate.found.runs)
	}
}

func TestALevelThatSaysNothingOfThePeakEndsInATrial(t *testing.T) {
	for name, submit := range map[string]func(w *machine){
		"one circuit's thrift nearly cancels another's excess": func(w *machine) {
			w.plain(1.2).submit(2)
			w.circuit("b", 0.7, ledger.Normal, Use{}).submit(20)
		},
		"most of the working set has been given back": func(w *machine) {
			a := w.plain(0.25)
			a.early = ws * 3 / 4
			a.submit(20)
		},
	} {
		w := newMachine(t)
		submit(w)
		if w.clock.Advance(1500 * time.Millisecond); !w.m.Trying() {
			t.Errorf("no trial, though %s", name)
		}
	}
}

func TestNoTrialIsHeldForWorkThatWaitsOnlyForASlot(t *testing.T) {
	w := newMachine(t)
	a := w.sized("a", gib/4, 1, ledger.Normal, Use{})
	a.shape = growing
	a.submit(300)
	if took := w.until(func() bool { return a.done == 300 }); took != 3*time.Second {
		t.Errorf("three rounds of a hundred took %v", took)
	}
}

func TestARationShowsInTheVacanciesUntilItEnds(t *testing.T) {
	w := newMachine(t)
	a := w.plain(1)
	w.s.HoldTrial(1, time.Second)
	for _, want := range []int{1, 5} {
		if got, _ := w.s.Vacancies(a.Circuit, ledger.Normal, 100); got != want {
			t.Errorf("%d could start at %v, want %d", got, w.clock.Now(), want)
		}
		w.clock.Advance(time.Second)
	}
}

func TestTimeAtRestDoesNotCountAgainstALevel(t *testing.T) {
	w := newMachine(t)
	a := w.plain(1)
	a.shape, a.fails = func(int) (_, _ time.Duration) { return 0, 10 * time.Millisecond }, true
	w.burst(1, a) // loads the SRS, and proves nothing
	a.fails = false
	w.stopped = true // an idle monitor samples rarely
	w.clock.Advance(time.Second)
	w.stopped = false
	a.submit(20)
	if w.until(func() bool { return a.done > 1 }); a.estimate.Cautious() {
		t.Error("it is still in doubt")
	}
}

func TestWithoutATrialCautionLastsLongerIfTheEstimateSeemsWrong(t *testing.T) {
	w := newMachine(t)
	a := w.circuit("a", 1.25, ledger.High, Use{})
	a.submit(200)
	if w.until(func() bool { return !a.estimate.Cautious() }); a.done != 4*doubtfulRounds*5 {
		t.Errorf("caution ended after %d partitions", a.done)
	}
}

func TestPartitionsTooBriefToWatchDoNotStayCautiousForEver(t *testing.T) {
	w := newMachine(t)
	a := w.plain(0.5)
	a.shape = func(int) (_, _ time.Duration) { return 0, time.Microsecond }
	w.stopped = true // they are over before the monitor wakes
	for range 2 * doubtfulRounds {
		w.burst(1, a)
		w.m.last = view{}
	}
	if a.estimate.Cautious() {
		t.Error("it is still cautious")
	}
}
