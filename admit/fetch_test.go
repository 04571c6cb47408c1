package admit_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

var errOffline = errors.New("offline")

// fetchWith has both loaders fetch with f. The event is such as "fetch a".
func (r *rig) fetchWith(f func(context.Context, admit.File) error) {
	r.srs.Fetch = func(ctx context.Context, file admit.File) error {
		r.note("fetch " + file.Circuit)
		return f(ctx, file)
	}
	r.pce.Fetch = r.srs.Fetch
}

// download writes a third of 30 MiB at once, and after a minute the rest, unless it is to fail.
func download(ctx context.Context, f admit.File, failure error) error {
	if err := errors.Join(sparse(f.Path, 10), sleep(ctx, time.Minute), failure); err != nil {
		return err
	}
	return sparse(f.Path, 30)
}

func downloads(ctx context.Context, f admit.File) error { return download(ctx, f, nil) }

func TestOneFetchServesAllItsJobsWhichHoldNothingMeanwhile(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.cfg.SynthesisSlots, r.cfg.MaxConcurrentLoads = 1, 1
		r.fetchWith(downloads)
		r.open()
		r.add("a", admit.Circuit{SRSFile: "a.key", WorkingSet: 10 * mib, Priority: budget.High})
		r.add("b", admit.Circuit{SRSFile: r.file("b.key", 5), WorkingSet: 95 * mib})
		_, err := r.Capacity("a")
		lt.Is(t, err, nil)
		r.saw(0, "fetch")
		jobs := []*lt.Call[struct{}]{r.job("a"), r.job("a")}
		lt.Pass(time.Second)
		jobs = append(jobs, r.job("a"))
		r.uses(0)
		r.headWaitsFor("fetch")
		r.job("b").Value()
		r.finish(jobs...)
		r.saw(1, "fetch")
		lt.Equal(t, "the key's size", r.circuit("a").SRS.Bytes, 30*mib)
	})
}

func TestAFetchFindsItsFolderOnAFreshMachine(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.cfg.ParamCache = filepath.Join(t.TempDir(), "cache", "keys")
		r.fetchWith(downloads)
		r.open()
		r.add("a", admit.Circuit{SRSFile: "a.key", WorkingSet: mib})
		r.finish(r.job("a"))
		r.uses(30 * mib)
	})
}

func TestCircuitsThatShareAFileShareItsFetchAndNeverLoadHalfOfIt(t *testing.T) {
	plain(t, 100, func(_ *testing.T, r *rig) {
		r.fetchWith(downloads)
		r.open()
		shared := admit.Circuit{SRSFile: "key", WorkingSet: mib}
		r.add("a", shared)
		a := r.job("a")
		r.add("b", shared)
		b := r.job("b")
		b.Waits()
		r.finish(a, b)
		r.saw(1, "fetch")
		r.uses(60 * mib)
	})
}

func TestAFetchThatEndsBadlyFailsItsJobsAndALaterJobTriesAgain(t *testing.T) {
	for cause, bad := range map[string]func(context.Context, admit.File) error{
		"offline":      func(ctx context.Context, f admit.File) error { return download(ctx, f, errOffline) },
		"no such file": func(ctx context.Context, _ admit.File) error { return sleep(ctx, time.Minute) },
		"boom":         func(ctx context.Context, f admit.File) error { _ = download(ctx, f, errOffline); panic("boom") },
		"Fetch": func(ctx context.Context, f admit.File) error {
			_ = download(ctx, f, errOffline)
			runtime.Goexit()
			return nil
		},
	} {
		plain(t, 100, func(t *testing.T, r *rig) {
			fetch := bad
			r.fetchWith(func(ctx context.Context, f admit.File) error { return fetch(ctx, f) })
			r.open()
			r.add("a", admit.Circuit{SRSFile: "a.key", WorkingSet: mib})
			first, second := r.job("a"), r.job("a")
			lt.Pass(time.Minute)
			lt.Mentions(t, first.Err(), "fetching the SRS", cause)
			if lt.Mentions(t, second.Err(), cause); cause == "offline" {
				lt.Is(t, second.Err(), errOffline)
			}
			lt.Pass(time.Hour)
			r.saw(1, "fetch")
			fetch = downloads
			r.finish(r.job("a"))
			r.saw(2, "fetch")
			r.uses(30 * mib)
		})
	}
}

func TestJobsThatRaceWithAFailingFetchAllGetItsError(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.srs.Fetch = func(context.Context, admit.File) error { return errOffline }
		r.open()
		r.add("a", admit.Circuit{SRSFile: "a.key", WorkingSet: mib})
		errs := make(chan error)
		for range 400 {
			go func() { errs <- r.Run(t.Context(), admit.Job{Circuit: "a"}, nothing) }()
		}
		for range 400 {
			if err := <-errs; !errors.Is(err, errOffline) {
				t.Error(err)
			}
		}
	})
}

func TestHungFetchesStopNoOtherCircuitAndEndWithTheirCircuitOrTheController(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.fetchWith(func(ctx context.Context, f admit.File) error {
			if f.Circuit == "good" {
				return sparse(f.Path, 1)
			}
			<-ctx.Done()
			r.note("ended " + f.Circuit)
			return ctx.Err()
		})
		r.open()
		var hung []*lt.Call[struct{}]
		for i := range 40 {
			r.add(fmt.Sprint(i), admit.Circuit{SRSFile: fmt.Sprint(i), WorkingSet: mib})
			hung = append(hung, r.job(fmt.Sprint(i)))
		}
		r.add("good", admit.Circuit{SRSFile: "good", WorkingSet: mib})
		good := r.job("good")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		impatient := r.run(ctx, admit.Job{Circuit: "0"}, nothing)
		lt.Pass(time.Minute)
		good.Value()
		lt.Is(t, impatient.Err(), context.DeadlineExceeded)
		r.saw(0, "ended")

		lt.Is(t, r.RemoveCircuit("0"), nil)
		lt.Is(t, hung[0].Err(), admit.ErrUnknownCircuit)
		r.saw(1, "ended")
		lt.Is(t, r.Close(), nil)
		lt.Is(t, hung[1].Err(), budget.ErrClosed)
		r.saw(40, "ended")
	})
}

func TestAFetchedKeyThatCanNeverFitRefusesItsJobs(t *testing.T) {
	plain(t, 30, func(t *testing.T, r *rig) {
		r.fetchWith(downloads)
		r.open()
		r.add("a", admit.Circuit{SRSFile: "a.key", WorkingSet: mib})
		job := r.job("a")
		lt.Pass(time.Minute)
		lt.Is(t, job.Err(), budget.ErrTooLarge)
		r.saw(0, "+")
	})
}

func TestWithoutAFetchAMissingKeyFailsAtOnce(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.open()
		r.add("a", admit.Circuit{SRSFile: "a.key", WorkingSet: mib})
		lt.Is(t, r.job("a").Err(), fs.ErrNotExist)
	})
}

func TestJobsRunWithoutAPCEUntilItsFetchSucceeds(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.cfg.PCE = admit.PCEAlways
		failure := errOffline
		r.fetchWith(func(ctx context.Context, f admit.File) error { return download(ctx, f, failure) })
		r.open()
		r.add("a", admit.Circuit{SRSFile: r.file("a.key", 5), PCEFile: "a.pce", WorkingSet: mib})
		runs := func(withPCE bool) {
			t.Helper()
			g := r.grant("a")
			lt.Equal(t, "whether it has the PCE", r.hasPCE(g), withPCE)
			g.Release()
		}
		runs(false)
		runs(false)
		lt.Pass(time.Hour)
		r.saw(1, "fetch")
		failure = nil
		runs(false)
		lt.Pass(time.Minute)
		runs(true)
		r.uses(35 * mib)
	})
}

func TestFetchAndMeasureMayCallBackIn(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		callIn := func() error {
			r.Status()
			_, err := r.Capacity("a")
			return errors.Join(err, r.AddCircuit("b", admit.Circuit{WorkingSet: mib}), r.Run(t.Context(), admit.Job{Circuit: "b"}, nothing), r.RemoveCircuit("b"))
		}
		r.fetchWith(func(_ context.Context, f admit.File) error { return errors.Join(callIn(), sparse(f.Path, 30)) })
		r.srs.Measure = func(string) int64 {
			if err := callIn(); err != nil {
				t.Error(err)
			}
			return mib
		}
		r.open()
		r.add("a", admit.Circuit{SRSFile: "a.key", WorkingSet: mib})
		r.job("a").Value()
	})
}

// measuring opens the circuit "a", whose SRS and PCE are charged 20 MiB each while they load.
func (r *rig) measuring(l *admit.Loader[string], measure func(string) int64) {
	r.cfg.PCE, l.Measure, l.Size = admit.PCEAlways, measure, func(admit.File) int64 { return 20 * mib }
	r.open()
	r.add("a", admit.Circuit{SRSFile: r.file("a.key", 20), PCEFile: r.file("a.pce", 20), WorkingSet: 10 * mib})
}

func TestMeasureLowersOrRaisesTheChargeOfAnSRSOrAPCE(t *testing.T) {
	for _, kept := range []int64{0, 5, 60} {
		for _, kind := range []string{"SRS", "PCE"} {
			plain(t, 100, func(_ *testing.T, r *rig) {
				r.measuring(map[string]*admit.Loader[string]{"SRS": r.srs, "PCE": r.pce}[kind], func(string) int64 { return kept * mib })
				r.job("a").Value()
				r.uses((20 + kept) * mib)
				r.saw(1, "+a "+kind)
			})
		}
	}
}

func TestAKeyThatMeasuresMoreThanIsFreeWaitsForRoomAndOneThatCanNeverFitIsRefused(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		kept := int64(70 * mib)
		r.measuring(r.srs, func(string) int64 { return kept })
		held, job := r.hold(40*mib).Value(), r.job("a")
		lt.Pass(time.Hour)
		job.Waits()
		r.saw(1, "+a SRS")
		r.saw(1, "-a SRS")
		held.Release()
		r.finish(job)

		lt.Is(t, r.Evict("a"), nil)
		kept = gib
		lt.Is(t, r.job("a").Err(), budget.ErrTooLarge)
		lt.Is(t, r.job("a").Err(), budget.ErrTooLarge)
		r.saw(3, "+a SRS")
		r.saw(3, "-a SRS")
	})
}

func TestAMeasureThatEndsBadlyClosesItsValueAndFailsOnlyJobsThatNeedIt(t *testing.T) {
	for cause, measure := range map[string]func(string) int64{
		"boom":     func(string) int64 { panic("boom") },
		"negative": func(string) int64 { return -1 },
	} {
		plain(t, 100, func(t *testing.T, r *rig) {
			r.measuring(r.srs, measure)
			lt.Mentions(t, r.job("a").Err(), cause)
			r.saw(1, "-a SRS")
			lt.Equal(t, "load failures", r.circuit("a").SRS.LoadFailures, 1)
			lt.Equal(t, "loads", r.circuit("a").SRS.Loads.Count, 0)
			lt.Equal(t, "evictions", r.circuit("a").SRS.Evictions, 0)
		})
		plain(t, 100, func(t *testing.T, r *rig) {
			r.measuring(r.pce, measure)
			r.job("a").Value()
			r.uses(20 * mib)
			lt.Mentions(t, errors.New(r.logged()), "running without the PCE", cause)
		})
	}
}

func TestAHungMeasureBlocksOnlyItsOwnCircuit(t *testing.T) {
	plain(t, 100, func(_ *testing.T, r *rig) {
		r.measuring(r.srs, func(string) int64 { time.Sleep(time.Hour); return mib })
		r.add("b", admit.Circuit{WorkingSet: 10 * mib})
		job := r.job("a")
		r.job("b").Value()
		r.headWaitsFor("load")
		r.finish(job)
	})
}

func TestAMissingKeyIsRefusedAtOnceWhileItCannotBeFetched(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		online := false
		r.fetchWith(downloads)
		r.srs.CanFetch = func(f admit.File) bool { return online && f.Circuit == "a" }
		r.open()
		r.add("a", admit.Circuit{SRSFile: "a.key", WorkingSet: mib})
		_, err := r.Submit(admit.Job{Circuit: "a"})
		lt.Is(t, err, fs.ErrNotExist)
		online = true
		r.finish(r.job("a"))
		r.saw(1, "fetch")
	})
}
