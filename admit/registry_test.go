package admit_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/size"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

const mib = size.MiB

// plain is bubble for a prover that is not Filecoin's: a budget in MiB, no circuits, and loaders with no Size.
func plain(t *testing.T, total int64, f func(*testing.T, *rig)) {
	bubble(t, 0, func(t *testing.T, r *rig) {
		dir := r.cfg.ParamCache
		r.cfg, r.srs.Size, r.pce.Size = admit.EmptyConfig(), nil, nil
		r.cfg.TotalBudget, r.cfg.Adaptive, r.cfg.ParamCache = total*mib, false, dir
		f(t, r)
	})
}

// file makes a sparse file of n MiB, and returns its name.
func (r *rig) file(name string, n int64) string {
	r.t.Helper()
	lt.Is(r.t, sparse(filepath.Join(r.cfg.ParamCache, name), n), nil)
	return name
}

func sparse(path string, n int64) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600), os.Truncate(path, n*mib))
}

func (r *rig) add(id string, c admit.Circuit) {
	r.t.Helper()
	lt.Is(r.t, r.AddCircuit(id, c), nil)
}

func (r *rig) job(circuit string) *lt.Call[struct{}] {
	return r.run(r.t.Context(), admit.Job{Circuit: circuit}, nothing)
}

func (r *rig) headWaitsFor(reason string) {
	r.t.Helper()
	synctest.Wait()
	if head := r.Status().Queue.Head; head == nil || head.Reason != reason || head.Why == "" {
		r.t.Fatalf("the head is %+v, want one that waits for %q", head, reason)
	}
}

func TestAnAddedCircuitRunsAndOnlyTheSameMayBeAddedAgain(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.open()
		lt.Is(t, r.job("a").Err(), admit.ErrUnknownCircuit)
		a := admit.Circuit{SRSFile: r.file("a.key", 30), WorkingSet: 10 * mib}
		r.add("a", a)
		g := r.grant("a")
		r.uses(40 * mib)
		lt.Equal(t, "partitions", g.Job().Partitions, 1)
		g.Release()

		r.add("a", a)
		a.Partitions = 1
		r.add("a", a)
		lt.Mentions(t, r.AddCircuit("A ", a), "circuits.a")
		a.WorkingSet++
		lt.Mentions(t, r.AddCircuit("a", a), "circuits.a", "other settings")
		r.job("a").Value()
		r.saw(1, "+a SRS")
		lt.Equal(t, "jobs done", r.circuit("a").Jobs.Done, 2)
		lt.Is(t, r.Close(), nil)
		lt.Is(t, r.AddCircuit("b", a), budget.ErrClosed)
	})
}

func TestABadCircuitIsRefusedWithTheCause(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.open()
		for cause, c := range map[string]admit.Circuit{
			"working_set":     {},
			"early_release":   {WorkingSet: 1, EarlyRelease: 2},
			"partitions":      {WorkingSet: 1, Partitions: -1},
			"priority":        {WorkingSet: 1, Priority: 9},
			"gpu_memory":      {WorkingSet: 1, GPUMemory: -1},
			"memory.adaptive": {WorkingSet: admit.Auto},
		} {
			lt.Mentions(t, r.AddCircuit("a", c), "circuits.a", cause)
		}
		lt.Mentions(t, r.AddCircuit(" ", admit.Circuit{WorkingSet: 1}), "needs a name")
		lt.Is(t, r.RemoveCircuit("a"), admit.ErrUnknownCircuit)
		lt.Equal(t, "circuits", len(r.Status().Circuits), 0)
	})
}

func TestTenThousandCircuitsFitAndOneMoreNeedsARemoval(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.open()
		c := admit.Circuit{WorkingSet: mib}
		for i := range 10_000 {
			r.add(fmt.Sprint(i), c)
		}
		lt.Mentions(t, r.AddCircuit("more", c), "10000 circuits")
		r.add("7", c)
		lt.Is(t, r.RemoveCircuit("7"), nil)
		r.add("more", c)
		r.job("more").Value()
		lt.Equal(t, "circuits", len(r.Status().Circuits), 10_000)
	})
}

func TestRemovalLetsRunningWorkEndFailsTheQueueAndFreesTheMemory(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.cfg.PCE = admit.PCEAlways
		r.open()
		a := admit.Circuit{SRSFile: r.file("a.key", 30), PCEFile: r.file("a.pce", 10), WorkingSet: 40 * mib}
		r.add("a", a)
		g, queued := r.grant("a"), r.job("a")
		_, err := g.Buffer(mib)
		lt.Is(t, err, nil)
		lt.Is(t, r.RemoveCircuit("a"), nil)
		lt.Is(t, queued.Err(), admit.ErrUnknownCircuit)
		lt.Is(t, r.job("a").Err(), admit.ErrUnknownCircuit)
		if key, ok := r.srs.From(g); !ok || key != "a SRS" {
			t.Fatal("the running partition lost its key")
		}
		r.saw(0, "-")
		lt.Equal(t, "circuits", len(r.Status().Circuits), 0)

		a.SRSFile, a.PCEFile, a.WorkingSet = r.file("new.key", 5), "", mib
		r.add("a", a)
		r.job("a").Value()
		r.uses(85 * mib)
		g.Release()
		r.uses(5 * mib)
		r.saw(2, "-a")
	})
}

func TestRemovalDuringALoadLeavesNothing(t *testing.T) {
	for _, heedsContext := range []bool{true, false} {
		plain(t, 100, func(t *testing.T, r *rig) {
			r.onLoad = func(ctx context.Context, _ string) error {
				if !heedsContext {
					ctx = context.Background()
				}
				return sleep(ctx, time.Minute)
			}
			r.open()
			r.add("a", admit.Circuit{SRSFile: r.file("a.key", 30), WorkingSet: mib})
			job := r.job("a")
			lt.Is(t, r.RemoveCircuit("a"), nil)
			lt.Is(t, job.Err(), admit.ErrUnknownCircuit)
			lt.Pass(time.Minute)
			r.uses(0)
		})
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestACriticalCircuitsReserveComesAndGoesWithIt(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.open()
		r.add("a", admit.Circuit{SRSFile: r.file("a.key", 3), WorkingSet: 4 * mib, Priority: budget.Critical})
		lt.Equal(t, "the reserve", r.Status().Memory.ReserveBytes, 7*mib)
		lt.Is(t, r.RemoveCircuit("a"), nil)
		lt.Equal(t, "the reserve", r.Status().Memory.ReserveBytes, 0)
	})
}

func TestCircuitsComeAndGoWhileTheirJobsRun(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.cfg.Adaptive = true
		r.open(admit.OnEmptyHost(func() int64 { return gib }))
		specs := []admit.Circuit{{SRSFile: r.file("key", 45), WorkingSet: 10 * mib, Partitions: 3}, {WorkingSet: admit.Auto}, {SRSFile: "key", WorkingSet: admit.Auto}}
		var wg sync.WaitGroup
		for worker := range 9 {
			wg.Go(func() {
				for i := range 40 {
					n := (worker + i) % len(specs)
					id := fmt.Sprint(n)
					err := r.AddCircuit(id, specs[n])
					if err == nil && i%7 == worker%7 {
						err = r.RemoveCircuit(id)
					} else if err == nil {
						err = r.Run(t.Context(), admit.Job{Circuit: id}, func(ctx context.Context, _ *admit.Grant) error { return sleep(ctx, time.Millisecond) })
					}
					if r.Status(); err != nil && !errors.Is(err, admit.ErrUnknownCircuit) {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
		for _, c := range r.Status().Circuits {
			lt.Is(t, r.RemoveCircuit(c.Circuit), nil)
		}
		r.uses(0)
	})
}

func TestACircuitWithNoKeyLoadsNothing(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.open()
		r.add("a", admit.Circuit{WorkingSet: 100 * mib})
		lt.Is(t, r.Preload(t.Context(), "a"), nil)
		lt.Is(t, r.Evict("a"), nil)
		g := r.grant("a")
		if _, ok := r.srs.From(g); ok || g.SRS() != nil || len(r.Status().Allocations.SRS) > 0 {
			t.Error("it has a key")
		}
		lt.Is(t, r.RemoveCircuit("a"), nil)
		g.Release()
		r.saw(0, "+")
		r.uses(0)
	})
}

func TestAFolderIsChargedAllItsFilesAndOnlyAUsersLoaderTakesOne(t *testing.T) {
	for _, builtin := range []bool{false, true} {
		plain(t, 100, func(t *testing.T, r *rig) {
			r.real = builtin
			r.file("a/key", 20)
			r.file("a/wasm/witness", 5)
			r.open()
			r.add("a", admit.Circuit{SRSFile: "a", WorkingSet: mib})
			if err := r.job("a").Err(); builtin {
				lt.Mentions(t, err, "is a folder")
			} else {
				lt.Is(t, err, nil)
				r.uses(25 * mib)
			}
		})
	}
}

func TestWithoutBuiltinCircuitsNothingSpeaksOfFilecoin(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.toml")
	lt.Is(t, os.WriteFile(path, []byte("[scheduler]\nbuiltin_circuits = false\n[circuits.a]\nworking_set = \"30GiB\"\n"), 0o600), nil)
	loaded, err := admit.LoadConfig(path)
	lt.Is(t, err, nil)
	for _, circuits := range []map[string]admit.Circuit{admit.EmptyConfig().Circuits, loaded.Circuits} {
		plain(t, 100*1024, func(t *testing.T, r *rig) {
			r.cfg.Circuits = circuits
			r.open()
			r.add("b", admit.Circuit{WorkingSet: 20 * gib})
			r.job("b").Value()
			status, err := json.Marshal(r.Status())
			lt.Is(t, err, nil)
			all := strings.ToLower(string(status) + r.logged() + r.job("c").Err().Error())
			for _, word := range []string{"porep", "snap", "post", "winning", "filecoin", "cuzk"} {
				if strings.Contains(all, word) {
					t.Errorf("%q is in %s", word, all)
				}
			}
			lt.Equal(t, "max_partitions_in_budget", r.Status().Memory.MaxPartitionsInBudget, 0)
		})
	}
}

func TestAJobsOwnWorkingSetScalesItsEarlyReleaseAndIsTraced(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		var trace strings.Builder
		r.open(admit.WithTrace(&trace))
		r.add("a", admit.Circuit{WorkingSet: 20 * mib, EarlyRelease: 15 * mib})
		submit := func(n int64) (*admit.Handle, error) { return r.Submit(admit.Job{Circuit: "a", WorkingSet: n}) }
		_, err := submit(100*mib + 1)
		lt.Is(t, err, budget.ErrTooLarge)
		_, err = submit(-2)
		lt.Mentions(t, err, "WorkingSet")

		h, err := submit(88 * mib)
		lt.Is(t, err, nil)
		g, usual := r.next(h).Value(), r.next(r.submit("a", 1))
		usual.Waits()
		lt.Equal(t, "the job's working set", g.Job().WorkingSet, 88*mib)
		g.ProveStarted()
		r.uses((22 + 20) * mib)
		releaseAll([]*admit.Grant{g, usual.Value()})
		lt.Is(t, r.Close(), nil)
		lt.Mentions(t, errors.New(trace.String()), fmt.Sprintf(`"working_set_bytes":%d`, 88*mib))
	})
}

func TestASmallJobRunsThoughItsCircuitsOwnSizeCannotAndAResizeRefusesOnlyLargeOnes(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		r.open()
		r.add("a", admit.Circuit{WorkingSet: gib})
		sized := func(n int64) *lt.Call[struct{}] {
			return r.run(t.Context(), admit.Job{Circuit: "a", WorkingSet: n * mib}, nothing)
		}
		held := r.hold(100 * mib).Value()
		large, small := sized(80), sized(10)
		lt.Is(t, r.Budget().Resize(50*mib), nil)
		lt.Is(t, large.Err(), budget.ErrTooLarge)
		held.Release()
		small.Value()
	})
}
