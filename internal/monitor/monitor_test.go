package monitor

import (
	"errors"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
)

func TestARightEstimateCostsOneCautiousRound(t *testing.T) {
	onAndOffHeap(t, func(w *machine) {
		a := w.plain(1)
		a.submit(205)
		w.clock.Advance(900 * time.Millisecond)
		if a.running != 5 {
			w.t.Errorf("%d unmeasured partitions run where 10 would fit, want 5", a.running)
		}
		w.clock.Advance(150 * time.Millisecond)
		if a.running != 10 {
			w.t.Errorf("%d run in the second round, want 10", a.running)
		}
		w.clock.Advance(20 * time.Second)
		a.wantDone(205)
		if fit := w.s.Fit(a.Circuit); a.most != 10 || fit.Pad != 0 {
			w.t.Errorf("at most %d ran at once, charged %d extra", a.most, fit.Pad)
		}
		w.wantWithinBudget()
	})
}

func TestUseOfUpToTwiceTheEstimateStaysWithinTheBudget(t *testing.T) {
	for _, factor := range []float64{1.125, 1.5, 2} {
		onAndOffHeap(t, func(w *machine) {
			a := w.plain(factor)
			a.submit(100)
			w.clock.Advance(time.Minute)
			a.wantDone(100)
			a.wantMeasured(a.real)
			w.wantWithinBudget()
		})
	}
}

func TestAnOveruserThatWasOnlySeenBesideOthersIsSafeAlone(t *testing.T) {
	w := newMachine(t)
	a, b := w.plain(2), w.circuit("b", 1, ledger.Normal, Use{})
	for range 100 {
		a.submit(1)
		b.submit(1)
	}
	w.clock.Advance(2 * time.Minute)
	a.submit(50)
	w.clock.Advance(time.Minute)
	b.submit(100)
	w.clock.Advance(time.Minute)
	a.wantDone(150)
	a.wantMeasured(2 * ws)
	b.wantMeasured(ws) // the blame that it shared is lifted once it has run alone
	w.wantWithinBudget()
}

func TestExcessThatANeighbourHidIsMetWithCautionAfterAPause(t *testing.T) {
	w := newMachine(t)
	w.s.TryAcquire(10 * gib) // an even number fit, so that the two always cancel out
	w.use(10 * gib)
	a, b := w.plain(1.5), w.circuit("b", 0.5, ledger.Normal, Use{})
	w.preload(a, b)
	for range 100 {
		b.submit(1)
		a.submit(1)
	}
	w.clock.Advance(2 * time.Minute)
	if seen := w.s.Fit(a.Circuit).Measured; seen != 0 {
		t.Fatalf("the neighbour did not hide %s", size.Format(seen))
	}
	a.submit(50)
	w.clock.Advance(time.Minute)
	a.wantMeasured(a.real)
	w.wantWithinBudget()
}

func TestUseFarAboveTheBudgetStillRunsOneAtATime(t *testing.T) {
	w := newMachine(t)
	a := w.plain(12)
	a.submit(5)
	w.clock.Advance(5 * time.Second)
	a.most = 0
	a.submit(5)
	w.clock.Advance(10 * time.Second)
	a.wantDone(10)
	if a.most != 1 {
		t.Errorf("%d ran at once", a.most)
	}
}

func TestGrowthThatOutlivesThePartitionsIsNotBlamedOnThem(t *testing.T) {
	w := newMachine(t)
	a := w.plain(1)
	a.submit(20)
	w.clock.Advance(500 * time.Millisecond)
	w.use(30 * gib)
	w.clock.Advance(time.Minute)
	a.wantMeasured(ws)
	if got := w.m.Unexplained(); got != 30*gib {
		t.Errorf("%s is unexplained", size.Format(got))
	}
	a.most = 0
	a.submit(50)
	w.clock.Advance(time.Minute)
	if a.most != 7 {
		t.Errorf("%d ran beside 30 GiB of growth, want 7", a.most)
	}
}

func TestAPassingSpikeIsForgottenButARealExcessIsNot(t *testing.T) {
	for factor, most := range map[float64]int{1: 10, 1.5: 6} {
		w := newMachine(t)
		a := w.plain(factor)
		a.submit(1)
		w.clock.Advance(300 * time.Millisecond)
		w.use(90 * gib)
		w.clock.Advance(300 * time.Millisecond)
		w.use(-90 * gib)
		a.submit(2 * firstStretch)
		w.clock.Advance(10 * time.Minute)
		a.most, w.peak = 0, 0
		a.submit(5 * firstStretch)
		w.clock.Advance(10 * time.Minute)
		a.wantMeasured(a.real)
		if w.wantWithinBudget(); a.most != most {
			t.Errorf("at %v times the estimate, %d ran at once, want %d", factor, a.most, most)
		}
	}
}

func TestStacksOfWaitingJobsCountAgainstTheBudgetButNotAgainstACircuit(t *testing.T) {
	w := newMachine(t)
	a := w.plain(1)
	a.submit(50)
	w.clock.Advance(3500 * time.Millisecond)
	w.stacks = 30 * gib
	w.use(w.stacks)
	w.clock.Advance(2 * time.Second)
	if a.wantMeasured(ws); a.running != 7 {
		t.Errorf("%d are running, want 7", a.running)
	}
}

func TestUnexplainedGrowthDoesNotStopADaemonThatHoldsMemoryForGood(t *testing.T) {
	w := newMachine(t)
	a := w.plain(1)
	w.s.TryAcquire(gib)
	w.use(2 * total)
	w.clock.Advance(time.Second)
	tx := w.s.Lock()
	err := tx.Submit(&ledger.Waiter{Bytes: gib, Notify: func() {}})
	if tx.Unlock(); err != nil {
		t.Fatal(err)
	}
	a.submit(1)
	w.clock.Advance(2 * time.Second)
	a.wantDone(1)
}

func TestUnexplainedGrowthLeavesOnePartitionIfTheHostHasRoom(t *testing.T) {
	w := newMachine(t)
	a := w.plain(1)
	w.use(2 * total)
	w.cotenant = w.limit - w.resident - srs - ws + 1
	w.clock.Advance(time.Second)
	a.submit(3)
	w.clock.Advance(time.Minute)
	a.wantDone(0)
	w.cotenant--
	w.clock.Advance(time.Minute)
	a.wantDone(3)
	if a.most != 1 {
		t.Errorf("%d ran at once", a.most)
	}
}

func TestASqueezeEvictsAndDelaysButLetsCriticalWorkThrough(t *testing.T) {
	for name, squeeze := range map[string]func(w *machine){
		"a co-tenant":   func(w *machine) { w.cotenant = w.limit - w.resident },
		"a lower limit": func(w *machine) { w.limit = w.resident },
	} {
		t.Run(name, func(t *testing.T) {
			w := newMachine(t)
			a, urgent := w.plain(1), w.circuit("urgent", 1, ledger.Critical, Use{})
			a.submit(1)
			w.clock.Advance(2 * time.Second)
			squeeze(w)
			w.clock.Advance(time.Second)
			if state := a.entry.State(); state != ledger.Absent {
				t.Errorf("the idle SRS is in state %d", state)
			}
			a.submit(4)
			urgent.submit(1)
			w.clock.Advance(time.Minute)
			a.wantDone(1)
			urgent.wantDone(1)
			if got := w.s.Stats().Blocked; got != ledger.Ceiling {
				t.Errorf("the head waits for reason %q", got)
			}
			w.cotenant, w.limit = 0, 1000*gib
			w.clock.Advance(3 * time.Second)
			a.wantDone(5)
		})
	}
}

func TestACotenantThatGrowsGraduallyNeverMeetsTheLimit(t *testing.T) {
	w := newMachine(t)
	w.limit = idle + total + margin
	a := w.plain(1)
	a.submit(400)
	for range 1200 {
		w.clock.Advance(50 * time.Millisecond)
		w.cotenant = min(w.cotenant+gib/10, w.limit/3)
		if w.resident+w.cotenant > w.limit {
			t.Fatalf("killed at %v", w.clock.Now())
		}
	}
	w.cotenant = 0
	w.clock.Advance(time.Minute)
	a.wantDone(400)
}

func TestWhatWasRememberedCountsOnlyForTheSameEstimate(t *testing.T) {
	for remembered, want := range map[Use]int{
		{WorkingSet: ws, Measured: ws, Settled: true}:         10,
		{WorkingSet: ws, Measured: 3 * ws, Settled: true}:     3,
		{WorkingSet: ws, Measured: 3 * ws}:                    3,
		{WorkingSet: ws / 2, Measured: 3 * ws, Settled: true}: 5,
	} {
		w := newMachine(t)
		a := w.circuit("a", 1, ledger.Normal, remembered)
		a.submit(20)
		w.clock.Advance(time.Millisecond)
		if a.running != want {
			t.Errorf("%+v: %d start, want %d", remembered, a.running, want)
		}
	}
}

func TestTheLastReadingStandsWhileTheHostCannotBeRead(t *testing.T) {
	w := newMachine(t)
	w.limit = 50 * gib
	w.clock.Advance(time.Second)
	w.hostErr, w.limit = errors.New("no meminfo"), 0
	w.clock.Advance(time.Second)
	if got := w.s.Stats().Limit; got != 50*gib-idle-margin || !errors.Is(w.m.Err(), w.hostErr) {
		t.Errorf("limit %s, error %v", size.Format(got), w.m.Err())
	}
}

func TestAdviceIsARoundSizeALittleAboveTheMeasurement(t *testing.T) {
	for _, measured := range []int64{5000, 83 * size.MiB, 17*gib + 12345} {
		got, err := size.Parse(Advice(measured))
		if err != nil || got < measured || got > measured+max(measured/25, size.KiB) || len(Advice(measured)) > 10 {
			t.Errorf("%d gives %q: %v", measured, Advice(measured), err)
		}
	}
}
