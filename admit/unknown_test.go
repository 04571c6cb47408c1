package admit_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// These tests are of sizes that are not known. Sizes are in MiB.

var unsized = admit.Circuit{WorkingSet: admit.Auto}

// lasts is a partition that really uses n MiB for a while, or until its context ends.
func (p *process) lasts(n int64, length time.Duration) proveFunc {
	return func(ctx context.Context, _ *admit.Grant) error {
		p.grow(n, 1)
		defer p.grow(-n, -1)
		return pause(ctx, length)
	}
}

// clients keeps n jobs under way, one after another, and returns how many have been done so far.
func (p *process) clients(n int, job admit.Job, prove proveFunc) (done func() int) {
	ctx, count := p.t.Context(), 0
	for range n {
		go func() {
			for ctx.Err() == nil {
				err := p.Run(ctx, job, prove)
				p.mem.Lock()
				if err == nil {
					count++
				}
				p.mem.Unlock()
			}
		}()
		lt.Pass(70 * time.Millisecond)
	}
	p.t.Cleanup(func() { lt.Pass(time.Second) })
	return func() int {
		p.mem.Lock()
		defer p.mem.Unlock()
		return count
	}
}

// goesOn requires that four clients of jobs that take a second get nearly all of their work done for a while.
func goesOn(t *testing.T, done func() int, seconds int) {
	t.Helper()
	before := done()
	lt.Pass(time.Duration(seconds) * time.Second)
	if got := done() - before; got < 4*seconds*95/100 {
		t.Fatalf("%d jobs were done in %d s", got, seconds)
	}
}

func TestAnUnusedFirstGrantDoesNotLetEverythingStart(t *testing.T) {
	measured(t, 100, func(t *testing.T, p *process) {
		p.open()
		p.add("a", unsized)
		p.grant("a").Release()
		_, most := p.work("a", 10, 32)
		lt.Equal(t, "at most three run at once", most <= 3, true)
		p.staysWithinTheBudget()
	})
}

func TestAnEstimateOfWorkBesideAFirstRunIsNotSubtracted(t *testing.T) {
	measured(t, 256, func(t *testing.T, p *process) {
		p.open()
		p.add("a", unsized)
		p.add("urgent", admit.Circuit{WorkingSet: 64 * mib, Priority: budget.Critical})
		untouched := p.grant("urgent")
		p.work("a", 1, 32)
		untouched.Release()
		near(t, "the working set", p.circuit("a").WorkingSetBytes, 32)
	})
}

func TestOneReadingAboveTheBudgetRefusesNoJobAndIsForgotten(t *testing.T) {
	for _, restart := range []bool{false, true} {
		measured(t, 200, func(t *testing.T, p *process) {
			p.open()
			p.add("a", unsized)
			p.work("a", 1, 20+194)
			if restart {
				p.restart()
				p.add("a", unsized)
			}
			_, most := p.work("a", 4, 20)
			lt.Equal(t, "partitions at once", most, 1)
			p.work("a", 20, 20)
			near(t, "the working set", p.circuit("a").WorkingSetBytes, 20)
		})
	}
}

func TestJobsAreRefusedOnlyWhileSeveralReadingsAgreeAndOneIsLetThroughNowAndThen(t *testing.T) {
	measured(t, 200, func(t *testing.T, p *process) {
		p.open()
		p.add("a", unsized)
		run := func(n int64) error { return p.Run(t.Context(), admit.Job{Circuit: "a"}, p.takes(n)) }
		p.work("a", 3, 250)
		lt.Is(t, run(250), budget.ErrTooLarge)
		lt.Pass(10 * time.Minute)
		lt.Is(t, run(250), nil)
		lt.Is(t, run(250), budget.ErrTooLarge)
		lt.Pass(10 * time.Minute)
		lt.Is(t, run(20), nil)
		lt.Is(t, run(20), nil)
	})
}

func TestOneReadingDoesNotWaitForEverForTheDaemonsOwnReservation(t *testing.T) {
	measured(t, 200, func(t *testing.T, p *process) {
		p.open()
		p.add("a", unsized)
		p.work("a", 1, 170)
		defer p.hold(50 * mib).Value().Release()
		job := p.run(t.Context(), admit.Job{Circuit: "a"}, p.takes(20))
		lt.Pass(9 * time.Minute)
		job.Waits()
		p.finish(job)
	})
}

func TestAReservationThatWasUnusedAtTheFirstRunDoesNotKeepTheSizeUp(t *testing.T) {
	measured(t, 400, func(t *testing.T, p *process) {
		p.open()
		unused := p.hold(50 * mib).Value()
		lt.Pass(time.Second)
		p.add("a", unsized)
		p.work("a", 1, 20+100)
		unused.Release()
		for range 8 {
			lt.Pass(time.Second)
			p.work("a", 1, 20)
		}
		lt.Pass(time.Second)
		near(t, "the working set", p.circuit("a").WorkingSetBytes, 20)
	})
}

func TestOneReadingOfACriticalCircuitDoesNotReserveTheBudget(t *testing.T) {
	measured(t, 200, func(_ *testing.T, p *process) {
		p.open()
		p.add("urgent", admit.Circuit{WorkingSet: admit.Auto, Priority: budget.Critical})
		p.add("a", admit.Circuit{WorkingSet: 100 * mib})
		p.work("urgent", 1, 180)
		p.work("a", 1, 100)
	})
}

func TestMeasuredJobsGoOnBesideAFirstRun(t *testing.T) {
	for _, priority := range []*budget.Priority{nil, high} {
		for name, begin := range map[string]func(*process){
			"it takes a minute": func(p *process) {
				p.run(p.t.Context(), admit.Job{Circuit: "new", Partitions: 5}, p.lasts(1000, time.Minute))
			},
			"it hangs": func(p *process) { p.run(p.t.Context(), admit.Job{Circuit: "new"}, p.lasts(1000, forever)) },
			"it waits for another": func(p *process) {
				p.run(p.t.Context(), admit.Job{Circuit: "new"}, p.lasts(1000, forever))
				p.run(p.t.Context(), admit.Job{Circuit: "newer"}, p.lasts(1000, forever))
			},
			"it waits for large work": func(p *process) {
				p.run(p.t.Context(), admit.Job{Circuit: "large"}, p.lasts(1000, forever))
				p.run(p.t.Context(), admit.Job{Circuit: "new", Priority: high}, p.lasts(1000, forever))
			},
			"large work waits for it": func(p *process) {
				p.run(p.t.Context(), admit.Job{Circuit: "new"}, p.lasts(1000, forever))
				p.run(p.t.Context(), admit.Job{Circuit: "large"}, p.lasts(1000, forever))
			},
		} {
			t.Run(name, func(t *testing.T) {
				measured(t, 4096, func(t *testing.T, p *process) {
					p.open()
					for _, id := range []string{"small", "new", "newer"} {
						p.add(id, unsized)
					}
					p.add("large", admit.Circuit{WorkingSet: 1000 * mib})
					p.work("small", 20, 8)
					done := p.clients(4, admit.Job{Circuit: "small", Priority: priority}, p.lasts(8, time.Second))
					begin(p)
					goesOn(t, done, 50)
					capacity, err := p.Capacity("small")
					lt.Is(t, err, nil)
					lt.Equal(t, "there is room for more", capacity.Jobs > 0, true)
					near(t, "their working set", p.circuit("small").WorkingSetBytes, 8)
				})
			})
		}
	}
}

func TestAFirstRunOrLoadThatHangsLosesItsPad(t *testing.T) {
	for _, key := range []bool{false, true} {
		measured(t, 256, func(t *testing.T, p *process) {
			hung := unsized
			if key {
				hung.SRSFile = p.file("hung.key", 1)
				p.onLoad = func(ctx context.Context, _ string) error { return pause(ctx, forever) }
			}
			p.open()
			p.add("hung", hung)
			p.add("a", unsized)
			p.run(t.Context(), admit.Job{Circuit: "hung"}, p.lasts(50, forever))
			job := p.run(t.Context(), admit.Job{Circuit: "a", Partitions: 30}, p.takes(60))
			p.headWaitsFor(map[bool]string{false: "trial", true: "load"}[key])
			lt.Pass(9 * time.Minute)
			job.Waits()
			p.finish(job)
			p.staysWithinTheBudget()
			t.Cleanup(func() { lt.Pass(time.Second) })
		})
	}
}

func TestAFirstRunStartsBesideSmallUrgentWorkThatNeverPauses(t *testing.T) {
	measured(t, 4096, func(t *testing.T, p *process) {
		p.open()
		p.add("small", admit.Circuit{WorkingSet: 10 * mib})
		p.add("new", unsized)
		p.clients(4, admit.Job{Circuit: "small", Priority: high}, p.lasts(10, time.Second))
		capacity := lt.Start(t, func() (admit.Capacity, error) { return p.WaitCapacity(t.Context(), "new") })
		lt.Equal(t, "capacity", capacity.Value().Partitions, 1)
		took, _ := p.work("new", 1, 100)
		lt.Equal(t, "its time", took, 200*time.Millisecond)
	})
}

func TestAFirstRunIsNotStarvedByTheSmallWorkThatPassesIt(t *testing.T) {
	measured(t, 800, func(t *testing.T, p *process) {
		p.open()
		p.add("small", admit.Circuit{WorkingSet: 10 * mib})
		p.add("large", admit.Circuit{WorkingSet: 150 * mib})
		p.add("new", unsized)
		p.clients(2, admit.Job{Circuit: "small", Priority: high}, p.lasts(10, time.Second))
		p.run(t.Context(), admit.Job{Circuit: "large"}, p.lasts(150, 10*time.Second))
		job := p.run(t.Context(), admit.Job{Circuit: "new"}, p.takes(100))
		p.clients(14, admit.Job{Circuit: "small"}, p.lasts(10, time.Second))
		lt.Pass(12 * time.Second)
		job.Value()
	})
}

func TestHighWorkStopsALowFirstRunAfterPreemptAfter(t *testing.T) {
	for _, circuit := range []string{"new", "large"} {
		measured(t, 256, func(t *testing.T, p *process) {
			p.open()
			p.add("new", unsized)
			p.add("large", admit.Circuit{WorkingSet: 100 * mib})
			first := p.run(t.Context(), admit.Job{Circuit: "new", Priority: low, Preemptible: true}, p.lasts(50, 5*time.Minute))
			urgent := p.run(t.Context(), admit.Job{Circuit: circuit, Priority: high}, p.takes(50))
			lt.Pass(p.cfg.PreemptAfter - time.Second)
			urgent.Waits()
			lt.Pass(2 * time.Second)
			urgent.Value()
			p.finish(first)
		})
	}
}

func TestAKeyThatLoadsBesideSmallJobsAndTheyAreEachChargedAboutTheirOwn(t *testing.T) {
	measured(t, 1024, func(t *testing.T, p *process) {
		p.keys["new"] = 40
		p.onLoad = func(context.Context, string) error {
			for range 5 {
				time.Sleep(11 * time.Second)
				p.grow(8, 0)
			}
			return nil
		}
		p.open()
		p.add("small", unsized)
		p.add("new", admit.Circuit{SRSFile: p.file("new.key", 1), WorkingSet: admit.Auto})
		p.work("small", 20, 4)
		p.run(t.Context(), admit.Job{Circuit: "small", Partitions: 8}, p.lasts(4, time.Second))
		lt.Pass(100 * time.Millisecond)
		preload := lt.Start(t, func() (int, error) { return 0, p.Preload(t.Context(), "new") })
		lt.Pass(100 * time.Millisecond)
		small := p.run(t.Context(), admit.Job{Circuit: "small", Partitions: 1500}, p.lasts(4, time.Second))
		lt.Pass(56 * time.Second)
		preload.Value()
		small.Waits()
		near(t, "the small working set", p.circuit("small").WorkingSetBytes, 4)
		lt.Equal(t, "the key is charged no less", p.Status().Memory.SRSBytes >= 40*mib, true)
		p.finish(small)
		near(t, "the small working set in the end", p.circuit("small").WorkingSetBytes, 4)
		near(t, "the key, once they have ended", p.Status().Memory.SRSBytes, 40)
	})
}

func TestASpikeDuringAKeysLoadRefusesNoJobAndIsForgotten(t *testing.T) {
	for _, spike := range []int64{80, 194} {
		measured(t, 200, func(t *testing.T, p *process) {
			p.keys["a"] = 20
			p.open()
			p.add("a", admit.Circuit{SRSFile: p.file("a.key", 10), WorkingSet: admit.Auto})
			preload := lt.Start(t, func() (int, error) { return 0, p.Preload(t.Context(), "a") })
			p.grow(spike, 0)
			lt.Pass(time.Second)
			p.grow(-spike, 0)
			lt.Pass(time.Second)
			preload.Value()
			_, most := p.work("a", 40, 20)
			lt.Equal(t, fmt.Sprint("partitions at once after a spike of ", spike), most, 8)
		})
	}
}

func TestAJobThatArrivesDuringALoadNeedNotFitBesideItsScratch(t *testing.T) {
	measured(t, 100, func(t *testing.T, p *process) {
		p.keys["a"] = 40
		p.open()
		p.add("a", admit.Circuit{SRSFile: p.file("a.key", 10), WorkingSet: admit.Auto})
		p.work("a", 1, 10)
		p.restart()
		p.add("a", admit.Circuit{SRSFile: p.file("a.key", 10), WorkingSet: admit.Auto})
		first := p.run(t.Context(), admit.Job{Circuit: "a"}, p.takes(10))
		lt.Pass(100 * time.Millisecond)
		lt.Is(t, p.Run(t.Context(), admit.Job{Circuit: "a", WorkingSet: 50 * mib}, p.takes(50)), nil)
		p.finish(first)
	})
}

func TestAStatedSizeIsCorrectedWhileAnotherCircuitsLoadHangs(t *testing.T) {
	measured(t, 1024, func(t *testing.T, p *process) {
		p.onLoad = func(ctx context.Context, _ string) error { return pause(ctx, forever) }
		p.open()
		p.add("hung", admit.Circuit{SRSFile: p.file("hung.key", 10), WorkingSet: mib})
		p.add("a", admit.Circuit{WorkingSet: 20 * mib})
		p.run(t.Context(), admit.Job{Circuit: "hung"}, p.takes(1))
		p.work("a", 1, 90)
		lt.Equal(t, "it is charged all but what the load may hold", p.circuit("a").ChargedBytes >= 80*mib, true)
		lt.Pass(11 * time.Minute)
		p.work("a", 1, 90)
		near(t, "its measured use", p.circuit("a").MeasuredBytes, 90)
		t.Cleanup(func() { lt.Pass(time.Second) })
	})
}

func TestASmallJobsOverheadDoesNotScaleToLargeOnes(t *testing.T) {
	measured(t, 4096, func(t *testing.T, p *process) {
		p.open()
		p.add("a", admit.Circuit{WorkingSet: 256 * mib})
		lt.Is(t, p.Run(t.Context(), admit.Job{Circuit: "a", WorkingSet: mib}, p.takes(20)), nil)
		for stated, want := range map[int64]int64{0: 256 + 19, mib: 20} {
			h, err := p.Submit(admit.Job{Circuit: "a", WorkingSet: stated})
			lt.Is(t, err, nil)
			g := p.next(h).Value()
			near(t, "the charge", p.Status().Memory.WorkingSetBytes, want)
			g.Release()
		}
	})
}

func TestJobsThatStateTheirOwnSizesLeaveAnUnsizedCircuitUnsized(t *testing.T) {
	measured(t, 256, func(t *testing.T, p *process) {
		p.open()
		for range 3 {
			p.add("a", unsized)
			lt.Is(t, p.Run(t.Context(), admit.Job{Circuit: "a", WorkingSet: 10 * mib, Partitions: 30}, p.takes(18)), nil)
			lt.Equal(t, "the working set", p.circuit("a").WorkingSetBytes, 0)
			lt.Is(t, p.RemoveCircuit("a"), nil)
		}
		p.restart()
		p.staysWithinTheBudget()
		lt.Equal(t, "a warning", strings.Contains(p.logged(), "WARN"), false)
	})
}

func TestOneOutlierDoesNotSetTheChargeOfWorkThatCanBeStopped(t *testing.T) {
	measured(t, 280, func(t *testing.T, p *process) {
		p.open()
		p.add("a", unsized)
		lt.Is(t, p.Run(t.Context(), admit.Job{Circuit: "a", Preemptible: true}, p.takes(150)), nil)
		start := time.Now()
		lt.Is(t, p.Run(t.Context(), admit.Job{Circuit: "a", Preemptible: true, Partitions: 44}, p.takes(5)), nil)
		lt.Equal(t, "rounds: one alone, then 2, 4, 8, 16 and the rest", int(time.Since(start)/(200*time.Millisecond)), 6)
	})
}

func TestARunAloneThatOverrunsItsUsualTimeLetsOtherWorkStart(t *testing.T) {
	measured(t, 100, func(t *testing.T, p *process) {
		p.open()
		p.add("a", unsized)
		p.add("small", admit.Circuit{WorkingSet: mib})
		p.work("a", 1, 60)
		p.work("a", 1, 30) // The size may now be too large.
		p.run(t.Context(), admit.Job{Circuit: "a", Partitions: 2}, func(ctx context.Context, g *admit.Grant) error {
			return p.lasts(60, []time.Duration{200 * time.Millisecond, forever}[g.Partition()])(ctx, g)
		})
		lt.Pass(300 * time.Millisecond)
		job := p.run(t.Context(), admit.Job{Circuit: "small"}, p.takes(1))
		p.headWaitsFor("trial")
		lt.Pass(time.Second)
		job.Value()
		t.Cleanup(func() { lt.Pass(time.Second) })
	})
}

func TestWhatMallocKeepsOfEarlierRunsDoesNotShrinkTheSize(t *testing.T) {
	measured(t, 256, func(t *testing.T, p *process) {
		p.open()
		p.add("a", unsized)
		p.work("a", 1, 40)
		p.grow(40, 0) // From now on, each run reuses this.
		for range 20 {
			lt.Pass(time.Second)
			p.work("a", 1, 0)
		}
		near(t, "the working set", p.circuit("a").WorkingSetBytes, 40)
	})
}

func TestTheLogSaysOnceThatAStatedSizeIsFarTooLarge(t *testing.T) {
	for uses, times := range map[int64]int{10: 1, 60: 0} {
		measured(t, 1024, func(t *testing.T, p *process) {
			p.open()
			p.add("a", admit.Circuit{WorkingSet: 100 * mib})
			p.work("a", 200, uses)
			lt.Pass(2 * time.Second)
			lt.Equal(t, "lines", strings.Count(p.logged(), "far less"), times)
			lt.Equal(t, "lines with the size", strings.Count(p.logged(), "working_set=10.75MiB"), times)
		})
	}
}
