package admit_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
	"github.com/headroom-go/headroom/pce"
	"github.com/headroom-go/headroom/srs"
)

// wholeDownloadsOnly has the loaders call a file corrupt unless download made it.
func (r *rig) wholeDownloadsOnly() {
	for loader, corrupt := range map[*admit.Loader[string]]error{r.srs: srs.ErrCorrupt, r.pce: pce.ErrCorrupt} {
		load := loader.Load
		loader.Load = func(ctx context.Context, f admit.File) (string, error) {
			if f.Size != 30*mib {
				return "", corrupt
			}
			return load(ctx, f)
		}
	}
}

func TestFilesDeletedWhileTheirJobIsQueuedAreFetched(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.cfg.PCE = admit.PCEAlways
		r.fetchWith(downloads)
		r.open()
		r.add("a", admit.Circuit{SRSFile: r.file("a.key", 30), PCEFile: r.file("a.pce", 30), WorkingSet: mib})
		for round := 1; round <= 2; round++ {
			held := r.hold(100 * mib).Value()
			first, second := r.job("a"), r.job("a")
			lt.Is(t, os.Remove(filepath.Join(r.cfg.ParamCache, "a.key")), nil)
			lt.Is(t, os.Remove(filepath.Join(r.cfg.ParamCache, "a.pce")), nil)
			held.Release()
			r.uses(0)
			r.finish(first, second)
			r.finish(r.job("a"))
			r.saw(2*round, "fetch")
			r.uses(60 * mib)
		}
	})
}

func TestAKeyDeletedAsItsLoadBeginsIsFetched(t *testing.T) {
	plain(t, 100, func(_ *testing.T, r *rig) {
		r.fetchWith(downloads)
		r.onLoad = func(context.Context, string) error {
			r.onLoad = nil
			path := filepath.Join(r.cfg.ParamCache, "a.key")
			_ = os.Remove(path) // Reading it shows whether that worked.
			_, err := os.ReadFile(path)
			return err
		}
		r.open()
		r.add("a", admit.Circuit{SRSFile: r.file("a.key", 1), WorkingSet: mib})
		r.finish(r.job("a"))
		r.saw(1, "fetch")
	})
}

func TestALoadThatMissesSomeOtherFileFetchesNothing(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.fetchWith(downloads)
		r.onLoad = func(context.Context, string) error { return fs.ErrNotExist }
		r.open()
		r.add("a", admit.Circuit{SRSFile: r.file("a.key", 1), WorkingSet: mib})
		lt.Is(t, r.job("a").Err(), fs.ErrNotExist)
		r.saw(0, "fetch")
		r.saw(1, "+")
	})
}

func TestADamagedKeyIsFetchedOnceForAllCircuitsThatShareIt(t *testing.T) {
	plain(t, 100, func(_ *testing.T, r *rig) {
		r.fetchWith(downloads)
		r.wholeDownloadsOnly()
		r.open()
		shared := admit.Circuit{SRSFile: r.file("key", 5), WorkingSet: mib}
		r.add("a", shared)
		r.add("b", shared)
		held := r.hold(100 * mib).Value()
		jobs := []*lt.Call[struct{}]{r.job("a"), r.job("b"), r.job("a")}
		held.Release()
		r.finish(jobs...)
		r.saw(1, "fetch")
	})
}

func TestADamagedPCEIsFetchedWhileJobsRunWithoutIt(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.cfg.PCE = admit.PCEAlways
		r.fetchWith(downloads)
		r.wholeDownloadsOnly()
		r.open()
		r.add("a", admit.Circuit{SRSFile: r.file("a.key", 30), PCEFile: r.file("a.pce", 5), WorkingSet: mib})
		for _, want := range []bool{false, true} {
			g := r.grant("a")
			lt.Equal(t, "whether it has the PCE", r.hasPCE(g), want)
			g.Release()
			lt.Pass(time.Minute)
		}
		r.saw(1, "fetch")
	})
}

func TestAKeyThatIsStillDamagedAfterItsFetchIsNotFetchedAgain(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.fetchWith(func(_ context.Context, f admit.File) error { return sparse(f.Path, 6) })
		r.wholeDownloadsOnly()
		r.open()
		r.add("a", admit.Circuit{SRSFile: r.file("a.key", 5), WorkingSet: mib})
		for range 3 {
			lt.Is(t, r.job("a").Err(), srs.ErrCorrupt)
		}
		r.saw(1, "fetch")
	})
}

// crowdFetches gives 320 circuits a low job each, whose key takes a minute to fetch. It returns what cancels the jobs.
func (r *rig) crowdFetches() context.CancelFunc {
	r.fetchWith(downloads)
	r.open()
	ctx, cancel := context.WithCancel(r.t.Context())
	for i := range 320 {
		id := fmt.Sprint("low ", i)
		r.add(id, admit.Circuit{SRSFile: id, WorkingSet: mib, Priority: budget.Low})
		r.run(ctx, admit.Job{Circuit: id}, nothing)
	}
	r.saw(32, "fetch")
	return func() {
		cancel()
		synctest.Wait()
	}
}

func TestUrgentFetchesStartAtOnceAndAbandonedOnesNever(t *testing.T) {
	plain(t, 100, func(_ *testing.T, r *rig) {
		cancel := r.crowdFetches()
		cancel()
		r.add("critical", admit.Circuit{SRSFile: "key", PCEFile: "pce", WorkingSet: mib, Priority: budget.Critical})
		urgent := r.job("critical")
		r.saw(2, "fetch critical")
		raised := r.run(r.t.Context(), admit.Job{Circuit: "low 300", Priority: high}, nothing)
		r.saw(1, "fetch low 300")
		r.finish(urgent, raised)
		lt.Pass(time.Hour)
		r.saw(33, "fetch low")
		r.finish(r.job("low 200"))
	})
}

func TestQueuedFetchesGoByPriority(t *testing.T) {
	plain(t, 100, func(_ *testing.T, r *rig) {
		cancel := r.crowdFetches()
		defer cancel()
		r.add("normal", admit.Circuit{SRSFile: "key", WorkingSet: mib})
		job := r.job("normal")
		r.saw(0, "fetch normal")
		lt.Pass(30 * time.Second)
		r.saw(1, "fetch normal")
		r.saw(64, "fetch")
		r.finish(job)
	})
}

func TestAKeyThatAppearsWhileItsFetchIsQueuedIsLoaded(t *testing.T) {
	plain(t, 100, func(_ *testing.T, r *rig) {
		cancel := r.crowdFetches()
		defer cancel()
		r.file("low 300", 1)
		r.job("low 300").Value()
		r.saw(0, "fetch low 300")
	})
}
