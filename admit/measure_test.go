package admit_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/size"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// A process is a rig with adaptive on, and a resident size that its loads and partitions move. Sizes are in MiB.
type process struct {
	*rig
	keys      map[string]int64 // what each circuit's key keeps resident; its load takes half as much again
	keepsFree bool             // its allocator gives nothing back until trim

	mem                  sync.Mutex
	inUse, kept, peak    int64
	running, mostRunning int
}

func measured(t *testing.T, total int64, f func(*testing.T, *process)) {
	plain(t, total, func(t *testing.T, r *rig) {
		p := &process{rig: r, keys: map[string]int64{}}
		r.cfg.Adaptive, r.cfg.StateFile = true, filepath.Join(t.TempDir(), "state")
		key := func(name string) int64 { return p.keys[strings.TrimSuffix(name, " SRS")] }
		r.onLoad = func(_ context.Context, name string) error {
			p.grow(key(name)*3/2, 0)
			time.Sleep(200 * time.Millisecond)
			p.grow(-key(name)/2, 0)
			return nil
		}
		r.onClose = func(name string) { p.grow(-key(name), 0) }
		f(t, p)
	})
}

func (p *process) open(opts ...admit.Option) {
	p.t.Helper()
	p.rig.open(append(opts, admit.OnHost(100*gib, func() int64 {
		p.mem.Lock()
		defer p.mem.Unlock()
		return (10 + p.inUse + p.kept) * mib
	}, func() int64 { return 0 }))...)
}

func (p *process) restart() {
	p.t.Helper()
	lt.Is(p.t, p.Close(), nil)
	p.open()
}

func (p *process) grow(n int64, partitions int) {
	p.mem.Lock()
	defer p.mem.Unlock()
	if p.inUse += n; n < 0 && p.keepsFree {
		p.kept -= n
	}
	p.running += partitions
	p.peak, p.mostRunning = max(p.peak, p.inUse+p.kept), max(p.mostRunning, p.running)
}

func (p *process) trim() {
	p.note("trim")
	p.mem.Lock()
	defer p.mem.Unlock()
	p.kept = 0
}

// takes is a partition that really uses n MiB for 200 ms.
func (p *process) takes(n int64) proveFunc {
	return func(context.Context, *admit.Grant) error {
		p.grow(n, 1)
		time.Sleep(200 * time.Millisecond)
		p.grow(-n, -1)
		return nil
	}
}

// work runs one job whose partitions each take n MiB. It returns the time, and the most that ran at once.
func (p *process) work(circuit string, partitions int, n int64) (time.Duration, int) {
	p.t.Helper()
	start := time.Now()
	p.mem.Lock()
	p.mostRunning = 0
	p.mem.Unlock()
	lt.Is(p.t, p.Run(p.t.Context(), admit.Job{Circuit: circuit, Partitions: partitions}, p.takes(n)), nil)
	p.mem.Lock()
	defer p.mem.Unlock()
	return time.Since(start), p.mostRunning
}

func (p *process) staysWithinTheBudget() {
	p.t.Helper()
	if ratio := float64(p.peak*mib) / float64(p.cfg.TotalBudget); ratio > 1.05 {
		p.t.Fatalf("the peak is %.2f times the budget", ratio)
	}
}

func near(t *testing.T, what string, got, wantMiB int64) {
	t.Helper()
	if want := wantMiB * mib; got < want || got > want+want/10 {
		t.Fatalf("%s is %s, want %d MiB or a little more", what, size.Format(got), wantMiB)
	}
}

func TestAutoMeasuresTheKeyAndTheFirstPartitionAndRemembersBoth(t *testing.T) {
	measured(t, 256, func(t *testing.T, p *process) {
		a := admit.Circuit{SRSFile: p.file("a.key", 20), WorkingSet: admit.Auto}
		p.keys["a"] = 54
		p.open()
		p.add("a", a)
		p.add("other", admit.Circuit{WorkingSet: 40 * mib})
		other := p.grant("other")
		job := p.run(t.Context(), admit.Job{Circuit: "a", Partitions: 20}, p.takes(30))
		p.headWaitsFor("trial")
		p.saw(0, "+")
		other.Release()
		lt.Pass(399 * time.Millisecond)
		lt.Equal(t, "partitions so far", p.Status().Queue.Running, 1)
		p.finish(job)
		lt.Equal(t, "partitions at once", p.mostRunning, 6)
		p.staysWithinTheBudget()
		near(t, "the working set", p.circuit("a").WorkingSetBytes, 30)
		p.uses(54 * mib)

		p.restart()
		p.add("a", a)
		p.add("other", admit.Circuit{WorkingSet: mib})
		defer p.grant("other").Release()
		took, _ := p.work("a", 5, 30)
		lt.Equal(t, "the time for a load and one round", took, 400*time.Millisecond)
		p.uses(55 * mib)
	})
}

func TestAFirstMeasurementLeavesNoLowCeilingOrUnreclaimedMemoryBehind(t *testing.T) {
	for _, keepsFree := range []bool{false, true} {
		measured(t, 125, func(t *testing.T, p *process) {
			p.keys["idle"] = 40
			p.open(admit.WithReclaim(p.trim))
			p.add("idle", admit.Circuit{SRSFile: p.file("idle.key", 40), WorkingSet: mib})
			p.add("a", admit.Circuit{WorkingSet: admit.Auto})
			p.work("idle", 1, 1)
			p.trim()
			p.keepsFree = keepsFree
			other := p.grant("idle")
			job := p.run(t.Context(), admit.Job{Circuit: "a", Partitions: 9}, p.takes(40))
			other.Release()
			p.finish(job)
			lt.Equal(t, "partitions at once", p.mostRunning, 2)
			p.saw(0, "-")
			p.staysWithinTheBudget()
		})
	}
}

func TestAMeasuredLoadsPeakIsChargedWhenTheKeyIsLoadedAgain(t *testing.T) {
	measured(t, 256, func(t *testing.T, p *process) {
		p.keys["a"] = 100
		p.open()
		p.add("a", admit.Circuit{SRSFile: p.file("a.key", 20), WorkingSet: admit.Auto})
		p.work("a", 1, 10)
		lt.Is(t, p.Evict("a"), nil)
		job := p.job("a")
		p.uses(150 * mib)
		p.finish(job)
	})
}

func TestANewCircuitIsGivenRoomByItsKeysSizeAndEvictsNoMore(t *testing.T) {
	measured(t, 256, func(_ *testing.T, p *process) {
		p.open()
		add := func(id string, key, workingSet int64) {
			p.keys[id] = key
			p.add(id, admit.Circuit{SRSFile: p.file(id, key), WorkingSet: admit.Auto})
			p.work(id, 1, workingSet)
		}
		add("a", 40, 40)
		add("tiny", 1, 10)
		add("b", 40, 40)
		p.saw(0, "-")
		add("large", 100, 100)
		p.saw(1, "-a")
		p.staysWithinTheBudget()
	})
}

func TestAutoTakesALoadersWordForTheKeysSize(t *testing.T) {
	measured(t, 256, func(t *testing.T, p *process) {
		p.keys["a"], p.srs.Size = 40, func(admit.File) int64 { return 60 * mib }
		p.open()
		p.add("a", admit.Circuit{SRSFile: p.file("a.key", 20), WorkingSet: admit.Auto})
		p.work("a", 1, 30)
		p.uses(60 * mib)
		near(t, "the working set", p.circuit("a").WorkingSetBytes, 30)
	})
}

func TestAutoMeasuresAgainWhenTheKeyIsAnother(t *testing.T) {
	measured(t, 256, func(t *testing.T, p *process) {
		a := admit.Circuit{SRSFile: p.file("a.key", 2), WorkingSet: admit.Auto}
		p.open()
		p.add("a", a)
		p.work("a", 1, 5)
		p.restart()
		p.file("a.key", 20)
		p.add("a", a)
		p.work("a", 20, 50)
		p.staysWithinTheBudget()
		near(t, "the working set", p.circuit("a").WorkingSetBytes, 50)
	})
}

func TestAutoMeasuresAgainWhenTheKeyIsGone(t *testing.T) {
	measured(t, 256, func(_ *testing.T, p *process) {
		p.open()
		p.add("a", admit.Circuit{SRSFile: p.file("a.key", 2), WorkingSet: admit.Auto})
		p.work("a", 1, 5)
		p.restart()
		p.add("a", admit.Circuit{WorkingSet: admit.Auto})
		p.work("a", 20, 50)
		p.staysWithinTheBudget()
	})
}

func TestAutoBelievesNoPartitionThatFailedOrWasRemovedHalfway(t *testing.T) {
	measured(t, 256, func(t *testing.T, p *process) {
		a := admit.Circuit{WorkingSet: admit.Auto}
		p.open()
		p.add("a", a)
		lt.Is(t, p.Run(t.Context(), admit.Job{Circuit: "a"}, func(context.Context, *admit.Grant) error { return errOffline }), errOffline)
		lt.Equal(t, "the working set", p.circuit("a").WorkingSetBytes, 0)
		lt.Is(t, p.Run(t.Context(), admit.Job{Circuit: "a"}, func(ctx context.Context, g *admit.Grant) error {
			return errors.Join(p.takes(5)(ctx, g), p.RemoveCircuit("a"), p.takes(50)(ctx, g))
		}), nil)
		p.add("a", a)
		p.work("a", 20, 50)
		p.staysWithinTheBudget()
	})
}

func TestCriticalWorkDoesNotWaitForAMeasurementAndIsSoonNoPartOfIt(t *testing.T) {
	measured(t, 256, func(t *testing.T, p *process) {
		p.open()
		p.add("a", admit.Circuit{WorkingSet: admit.Auto})
		p.add("urgent", admit.Circuit{WorkingSet: 50 * mib, Priority: budget.Critical})
		job := p.run(t.Context(), admit.Job{Circuit: "a", Partitions: 12}, p.takes(30))
		took, _ := p.work("urgent", 1, 50)
		lt.Equal(t, "the critical job's time", took, 200*time.Millisecond)
		p.finish(job)
		near(t, "the working set", p.circuit("a").WorkingSetBytes, 30)
	})
}

func TestAMeasuredCorrectionScalesWithAJobsOwnWorkingSet(t *testing.T) {
	measured(t, 256, func(t *testing.T, p *process) {
		p.open()
		p.add("a", admit.Circuit{WorkingSet: 20 * mib})
		p.work("a", 60, 30)
		h, err := p.Submit(admit.Job{Circuit: "a", WorkingSet: 100 * mib})
		lt.Is(t, err, nil)
		defer p.next(h).Value().Release()
		near(t, "the charge", p.Status().Memory.WorkingSetBytes, 150)
	})
}

func TestAPadEvictsNoKey(t *testing.T) {
	measured(t, 100, func(_ *testing.T, p *process) {
		p.keys["a"], p.keys["b"] = 25, 25
		p.open()
		for id := range p.keys {
			p.add(id, admit.Circuit{SRSFile: p.file(id, 25), WorkingSet: 45 * mib})
		}
		for range 15 {
			p.work("a", 1, 36)
			p.work("b", 1, 36)
		}
		p.saw(2, "+")
	})
}

func TestWithRightEstimatesALongRunKeeps95PercentOfItsThroughput(t *testing.T) {
	took := map[bool]time.Duration{}
	for _, adaptive := range []bool{false, true} {
		measured(t, 240, func(_ *testing.T, p *process) {
			p.cfg.Adaptive = adaptive
			p.open()
			p.add("a", admit.Circuit{WorkingSet: 16 * mib})
			took[adaptive], _ = p.work("a", 640, 16)
		})
	}
	if t.Log(took); float64(took[false]) < 0.95*float64(took[true]) {
		t.Errorf("it took %v, and %v without adaptive", took[true], took[false])
	}
}

func TestOneSpikeElsewhereSlowsLittleAndNothingAfterARestart(t *testing.T) {
	for _, at := range []time.Duration{0, 100 * time.Millisecond, 3 * time.Second} {
		measured(t, 256, func(t *testing.T, p *process) {
			a := admit.Circuit{WorkingSet: 16 * mib}
			p.open()
			p.add("a", a)
			job := p.run(t.Context(), admit.Job{Circuit: "a", Partitions: 1 + int(at/(15*time.Millisecond))}, p.takes(16))
			time.Sleep(at)
			p.grow(128, 0)
			time.Sleep(300 * time.Millisecond)
			p.grow(-128, 0)
			for !job.Done() {
				lt.Pass(time.Millisecond)
			}
			const undisturbed = 2 * time.Second // ten rounds of sixteen
			for range 2 {
				if took, _ := p.work("a", 150, 16); took > undisturbed*3/2 {
					t.Errorf("after a spike at %v, 150 partitions take %v", at, took)
				}
				p.restart()
				p.add("a", a)
			}
		})
	}
}

func TestAKeyThatIsNotSeenAsResidentHidesNoExcess(t *testing.T) {
	measured(t, 384, func(_ *testing.T, p *process) {
		p.open()
		p.add("a", admit.Circuit{SRSFile: p.file("a.key", 256), WorkingSet: 16 * mib})
		for range 10 {
			p.work("a", 1, 32)
		}
		p.work("a", 60, 32)
		p.peak += 256
		p.staysWithinTheBudget()
	})
}

func TestWithReclaimWhatMallocKeepsIsGivenBackAndWithoutItTheLogSaysSo(t *testing.T) {
	measured(t, 256, func(t *testing.T, p *process) {
		p.keepsFree = true
		p.open(admit.WithReclaim(p.trim))
		p.add("a", admit.Circuit{WorkingSet: 48 * mib})
		_, most := p.work("a", 60, 48)
		lt.Equal(t, "partitions at once", most, 5)
		p.staysWithinTheBudget()
		lt.Pass(time.Minute)
		lt.Equal(t, "a warning", strings.Contains(p.logged(), "WARN"), false)
	})
	measured(t, 256, func(t *testing.T, p *process) {
		p.keepsFree = true
		p.open()
		p.add("a", admit.Circuit{WorkingSet: 48 * mib})
		p.work("a", 4, 48)
		lt.Pass(2 * time.Second)
		lt.Mentions(t, errors.New(p.logged()), "WARN", "admit.WithReclaim")
	})
}

func TestWithReclaimAnExcessIsStillFound(t *testing.T) {
	measured(t, 512, func(_ *testing.T, p *process) {
		p.open(admit.WithReclaim(p.trim))
		p.add("a", admit.Circuit{WorkingSet: 16 * mib})
		p.add("b", admit.Circuit{WorkingSet: 32 * mib})
		p.work("a", 1, 16)
		p.work("b", 3, 64)
		p.work("b", 60, 64)
		p.staysWithinTheBudget()
	})
}

func TestReclaimIsCalledOnlyWhenMemoryIsWantedAndMayCallBackIn(t *testing.T) {
	for _, adaptive := range []bool{false, true} {
		measured(t, 256, func(_ *testing.T, p *process) {
			p.cfg.Adaptive = adaptive
			p.open(admit.WithReclaim(func() { p.Status(); p.trim() }))
			p.add("a", admit.Circuit{WorkingSet: 16 * mib})
			p.work("a", 3, 16)
			lt.Pass(time.Minute)
			p.saw(0, "trim")
			p.hold(250 * mib).Value().Release()
			p.saw(1, "trim")
		})
	}
}

func TestAReclaimThatHangsOrPanicsStopsNoWork(t *testing.T) {
	for _, hangs := range []bool{false, true} {
		measured(t, 100, func(t *testing.T, p *process) {
			var calls atomic.Int64
			p.open(admit.WithReclaim(func() {
				if calls.Add(1); !hangs {
					panic("boom")
				}
				<-t.Context().Done()
			}))
			p.add("a", admit.Circuit{WorkingSet: 60 * mib})
			if took, _ := p.work("a", 20, 60); took > 15*time.Second {
				t.Errorf("twenty partitions took %v", took)
			}
			if hangs {
				lt.Equal(t, "calls", calls.Load(), 1)
			} else {
				lt.Mentions(t, errors.New(p.logged()), "cannot reclaim", "boom")
			}
		})
	}
}

func TestAdviceFromAMixSaysThatItIsALowerBound(t *testing.T) {
	measured(t, 256, func(t *testing.T, p *process) {
		p.open()
		p.add("small", admit.Circuit{WorkingSet: 4 * mib})
		p.add("right", admit.Circuit{WorkingSet: 100 * mib})
		right := p.run(t.Context(), admit.Job{Circuit: "right"}, p.takes(100))
		p.work("small", 1, 43)
		p.finish(right)
		lt.Pass(2 * time.Second)
		lt.Mentions(t, errors.New(p.logged()), "lower bound, from several partitions' sum\" circuit=small")
		for range 3 {
			p.work("small", 1, 43)
		}
		lt.Pass(2 * time.Second)
		lt.Mentions(t, errors.New(p.logged()), `put this in the config" circuit=small estimate="4 MiB" measured="43 MiB"`)
	})
}

func TestPartitionsThatEndedUnseenDuringALoadEarnNoTrust(t *testing.T) {
	measured(t, 400, func(t *testing.T, p *process) {
		p.keys["other"] = 50
		p.onLoad = func(context.Context, string) error {
			time.Sleep(2 * time.Second)
			p.grow(50, 0)
			return nil
		}
		p.open()
		p.add("a", admit.Circuit{WorkingSet: 36 * mib})
		p.add("other", admit.Circuit{SRSFile: p.file("other.key", 50), WorkingSet: mib})
		late := func(context.Context, *admit.Grant) error {
			p.grow(36, 1)
			time.Sleep(200 * time.Millisecond)
			p.grow(16, 0)
			time.Sleep(200 * time.Millisecond)
			p.grow(-52, -1)
			return nil
		}
		loading := p.job("other")
		lt.Pass(10 * time.Millisecond)
		// The load is charged before it is resident, which hides what these use.
		for range 3 {
			lt.Is(t, p.Run(t.Context(), admit.Job{Circuit: "a", Partitions: 2}, late), nil)
		}
		p.finish(loading)
		lt.Is(t, p.Run(t.Context(), admit.Job{Circuit: "a", Partitions: 20}, late), nil)
		p.staysWithinTheBudget()
	})
}
