package admit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/evict"
	"github.com/headroom-go/headroom/internal/size"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
	"github.com/headroom-go/headroom/internal/testkit/synth"
	"github.com/headroom-go/headroom/pce"
	"github.com/headroom-go/headroom/srs"
)

// withRealFiles gives PoRep small valid files, for the built-in loaders.
func (r *rig) withRealFiles() *rig {
	r.real = true
	lt.Is(r.t, synth.WriteSRS(r.srsPath(porep), size.MiB), nil)
	lt.Is(r.t, synth.WritePCEFile(r.pcePath(porep), size.MiB/2), nil)
	return r
}

// usesPCE runs one PoRep partition, and reports whether it had the PCE.
func (r *rig) usesPCE() bool {
	r.t.Helper()
	g := r.grant(porep)
	defer g.Release()
	return r.hasPCE(g)
}

func sizeOf(t *testing.T, path string) int64 {
	info, err := os.Stat(path)
	lt.Is(t, err, nil)
	return info.Size()
}

func TestBuiltinLoadersAreChargedTheirFilesSizes(t *testing.T) {
	bubble(t, 20, func(t *testing.T, r *rig) {
		r.withRealFiles().open()
		r.uses(0)
		g := r.grant(porep)
		lt.Equal(t, "SRS size", g.SRS().Size(), sizeOf(t, r.srsPath(porep)))
		lt.Equal(t, "has PCE", g.PCE() != nil, true)
		g.Release()
		lt.Equal(t, "values after Release", g.SRS() == nil && g.PCE() == nil, true)
		r.uses(sizeOf(t, r.srsPath(porep)) + sizeOf(t, r.pcePath(porep)))
	})
}

func TestTypedLoaderGivesItsValueBack(t *testing.T) {
	bubble(t, 200, func(t *testing.T, r *rig) {
		numbers := &admit.Loader[int]{Load: func(context.Context, admit.File) (int, error) { return 7, nil }}
		r.withBoth(porep, snap).open(admit.WithSRSLoader(numbers, snap))
		p, s := r.grant(porep), r.grant(snap)
		lt.Equal(t, "PoRep's values", fmt.Sprintln(r.srs.From(p))+fmt.Sprintln(numbers.From(p)), "porep-32g SRS true\n0 false\n")
		lt.Equal(t, "Snap's values", fmt.Sprintln(r.pce.From(s))+fmt.Sprintln(numbers.From(s)), "snap-32g PCE true\n7 true\n")
		lt.Equal(t, "built-in type", p.SRS(), nil)
		releaseAll([]*admit.Grant{p, s})

		_, err := admit.Open(r.cfg, admit.WithSRSLoader(numbers, "snap"))
		lt.Is(t, err, admit.ErrUnknownCircuit)
		_, err = admit.Open(r.cfg, admit.WithPCELoader(&admit.Loader[int]{}))
		lt.Mentions(t, err, "Load function")
	})
}

func TestManifestDigestGuardsTheSRS(t *testing.T) {
	bubble(t, 20, func(t *testing.T, r *rig) {
		f, err := os.Open(r.withRealFiles().srsPath(porep))
		lt.Is(t, err, nil)
		digest, err := srs.Digest(t.Context(), f)
		lt.Is(t, errors.Join(err, f.Close()), nil)
		r.cfg.Manifest = "parameters.json"
		manifest := fmt.Appendf(nil, `{%q: {"digest": %q}}`, r.cfg.Circuits[porep].SRSFile, digest)
		lt.Is(t, os.WriteFile(filepath.Join(r.cfg.ParamCache, r.cfg.Manifest), manifest, 0o600), nil)
		r.withSRS(snap).open()

		r.grant(porep).Release()
		lt.Mentions(t, r.start("a", snap).Err(), "not listed")
		lt.Is(t, r.Evict(porep), nil)
		lt.Is(t, synth.WriteSRS(r.srsPath(porep), 2*size.MiB), nil)
		lt.Mentions(t, r.start("a", porep).Err(), digest)
	})
}

func TestReplacingOrCuttingALoadedFileHarmsNoProof(t *testing.T) {
	bubble(t, 40, func(t *testing.T, r *rig) {
		r.withRealFiles().open()
		path := r.srsPath(porep)
		original, err := os.ReadFile(path)
		lt.Is(t, err, nil)
		g := r.grant(porep)
		lt.Is(t, os.Truncate(path, 5000), nil)
		r.grant(porep).Release()
		lt.Equal(t, "unchanged", string(g.SRS().Bytes()) == string(original), true)
		g.Release()

		lt.Is(t, r.Evict(porep), nil)
		lt.Is(t, r.start("a", porep).Err(), srs.ErrCorrupt)
		lt.Is(t, synth.WriteSRS(path, 2*size.MiB), nil)
		r.grant(porep).Release()
		lt.Equal(t, "charge", r.Status().Memory.SRSBytes, sizeOf(t, path))
	})
}

func TestFileThatGrewWhileItsJobWaitedIsChargedBeforeItIsLoaded(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.srs.Size = func(f admit.File) int64 { return (44 + f.Size) * gib }
		r.withSRS(porep).open()
		daemon := r.hold(50 * gib).Value()
		job := r.next(r.submit(porep, 1))
		lt.Is(t, os.WriteFile(r.srsPath(porep), make([]byte, 10), 0o600), nil)
		lt.Is(t, daemon.Shrink(8*gib), nil)
		r.saw(0, "+")
		daemon.Release()
		r.uses((54 + 14) * gib)
		job.Value().Release()
	})
}

func TestFailedSRSLoadFailsItsJobsAndIsTriedByTheNext(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		gate, fault := make(chan struct{}), errors.New("no disk")
		r.onLoad = func(context.Context, string) error { <-gate; return fault }
		r.withSRS(porep).open()
		first, second := r.next(r.submit(porep, 1)), r.start("b", porep)
		close(gate)
		lt.Is(t, first.Err(), fault)
		lt.Is(t, second.Err(), fault)
		r.uses(0)
		r.onLoad = nil
		r.finish(r.start("c", porep))
		r.saw(2, "+")
	})
}

func TestLoadsAreBoundedButCriticalOnesDoNotWait(t *testing.T) {
	bubble(t, 200, func(_ *testing.T, r *rig) {
		gate := make(chan struct{})
		r.onLoad = func(_ context.Context, name string) error {
			if name != winning+" SRS" {
				<-gate
			}
			return nil
		}
		r.cfg.MaxConcurrentLoads = 1
		r.withSRS(porep, snap, winning).open()
		first, second := r.next(r.submit(porep, 1)), r.next(r.submit(snap, 1))
		r.saw(1, "+")
		r.grant(winning).Release()
		close(gate)
		releaseAll([]*admit.Grant{first.Value(), second.Value()})
	})
}

func TestCorruptPCEIsSkippedUntilItChanges(t *testing.T) {
	bubble(t, 20, func(t *testing.T, r *rig) {
		lt.Is(t, os.Truncate(r.withRealFiles().pcePath(porep), 1000), nil)
		r.open()
		for range 3 {
			lt.Equal(t, "uses PCE", r.usesPCE(), false)
			lt.Pass(time.Hour)
		}
		lt.Equal(t, "tries", r.circuit(porep).PCE.LoadFailures, 1)
		lt.Mentions(t, errors.New(r.logged()), "running without the PCE", pce.ErrCorrupt.Error())
		lt.Is(t, synth.WritePCEFile(r.pcePath(porep), size.MiB), nil)
		lt.Equal(t, "uses PCE", r.usesPCE(), true)
	})
}

func TestAnExtractionMakesItsFolder(t *testing.T) {
	plain(t, 100, func(t *testing.T, r *rig) {
		path := filepath.Join(t.TempDir(), "made", "a.pce")
		r.open(admit.WithExtractor(func(_ context.Context, _ string, w io.Writer) error {
			_, err := w.Write([]byte("matrices"))
			return err
		}))
		r.add("a", admit.Circuit{SRSFile: r.file("a.key", 1), PCEFile: path, PCEMemory: mib, WorkingSet: mib})
		r.finish(r.job("a"))
		_, err := os.Stat(path)
		lt.Is(t, err, nil)
	})
}

func TestFailedExtractionFailsNoJobLeavesNothingAndRests(t *testing.T) {
	bubble(t, 200, func(t *testing.T, r *rig) {
		r.withSRS(porep).open(admit.WithExtractor(func(_ context.Context, _ string, w io.Writer) error {
			r.note("extract")
			_, err := w.Write([]byte("half"))
			panic(fmt.Sprint("disk full ", err))
		}))
		for range 5 {
			r.finish(r.start("a", porep))
		}
		r.saw(3, "extract")
		r.uses(44 * gib)
		left, err := filepath.Glob(filepath.Join(r.cfg.ParamCache, "*pce*"))
		lt.Equal(t, "files left", fmt.Sprint(left, err), "[] <nil>")
		lt.Pass(10 * time.Minute)
		lt.Equal(t, "uses PCE", r.usesPCE(), false)
		r.saw(4, "extract")
	})
}

func TestPCEChoiceFollowsTheTotalAndTheMode(t *testing.T) {
	for _, c := range []struct {
		total int64
		mode  admit.PCEMode
		want  bool
	}{{100, admit.PCEAuto, false}, {100, admit.PCEAlways, true}, {251, admit.PCEAuto, true}, {251, admit.PCENever, false}} {
		bubble(t, c.total, func(t *testing.T, r *rig) {
			r.cfg.PCE = c.mode
			r.withBoth(porep).open()
			lt.Equal(t, fmt.Sprint(c), r.usesPCE(), c.want)
		})
	}
}

func TestPreloadExtractsAndLoadsAndEvictUndoesIt(t *testing.T) {
	bubble(t, 200, func(t *testing.T, r *rig) {
		r.withSRS(porep).open(admit.WithExtractor(func(context.Context, string, io.Writer) error {
			<-time.After(47 * time.Second)
			return nil
		}))
		lt.Is(t, r.Preload(t.Context(), porep), nil)
		r.uses(70 * gib)
		g := r.grant(porep)
		lt.Is(t, r.Evict(porep), admit.ErrInUse)
		g.Release()
		lt.Is(t, r.Evict(porep), nil)
		lt.Equal(t, "used as Evict returns", r.Budget().Stats().Used, 0)
		lt.Is(t, r.Evict(porep), nil)
		r.saw(2, "+")
		lt.Is(t, r.Preload(t.Context(), snap), os.ErrNotExist)
		lt.Is(t, r.Evict("nothing"), admit.ErrUnknownCircuit)
	})
}

func (r *rig) capacity(circuit string, want admit.Capacity) {
	r.t.Helper()
	got, err := r.Capacity(circuit)
	lt.Is(r.t, err, nil)
	lt.Equal(r.t, "capacity", got, want)
}

func TestCapacitySaysWhatWouldStartNow(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.withSRS(porep).open()
		r.capacity(porep, admit.Capacity{Jobs: 1, Partitions: 4})
		g := r.grant(porep)
		r.capacity(porep, admit.Capacity{Jobs: 1, Partitions: 3, SRSResident: true})
		h := r.submit(porep, 0)
		r.capacity(porep, admit.Capacity{SRSResident: true})
		h.Cancel()
		g.Release()

		_, err := r.Capacity(snap)
		lt.Is(t, err, os.ErrNotExist)
		lt.Is(t, r.Budget().Resize(50*gib), nil)
		_, err = r.Capacity(porep)
		lt.Is(t, err, budget.ErrTooLarge)
	})
}

func TestCapacityCountsAllThatTheFirstEvictionFrees(t *testing.T) {
	bubble(t, 70, func(_ *testing.T, r *rig) {
		r.withSRS(porep, snap).open()
		r.grant(porep).Release()
		r.capacity(snap, admit.Capacity{Jobs: 1, Partitions: 4})
		releaseAll(r.take(r.submit(snap, 4), 4))
	})
}

func TestExtractionForACriticalCircuitLeavesItsReserveAlone(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.withSRS(winning).open(admit.WithExtractor(func(context.Context, string, io.Writer) error {
			<-time.After(time.Minute)
			return nil
		}))
		r.grant(winning).Release()
		for n := int64(64 * gib); n > 0; n /= 2 {
			filler, _ := r.Budget().TryAcquire(n)
			defer filler.Release()
		}
		lt.Equal(t, "extracting", r.Status().Memory.PCEBytes > 14*gib, true)
		r.grant(winning).Release()
		lt.Pass(time.Minute)
	})
}

func TestJobWaitsAMinuteForTheDaemonsMemoryAndThenRunsWithoutItsPCE(t *testing.T) {
	for _, releases := range []bool{true, false} {
		bubble(t, 100, func(t *testing.T, r *rig) {
			r.cfg.PCE = admit.PCEAlways
			r.withBoth(porep).open()
			daemon, next := r.hold(30*gib).Value(), r.next(r.submit(porep, 1))
			defer daemon.Release()
			lt.Pass(59 * time.Second)
			if next.Waits(); releases {
				daemon.Release()
			}
			lt.Pass(time.Second)
			g := next.Value()
			lt.Equal(t, "with the PCE", r.hasPCE(g), releases)
			g.Release()
		})
	}
}

func TestOnlyOneOrdinaryJobWaitsForAPCEThatALeaseKeepsOut(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.cfg.PCE = admit.PCEAlways
		r.withBoth(porep).open()
		cache, err := evict.New(r.Budget(), evict.Loader[int, int]{
			Size: func(int) (int64, error) { return 28 * gib, nil },
			Load: func(context.Context, int) (int, error) { return 0, nil },
		})
		lt.Is(t, err, nil)
		lease, err := cache.Get(t.Context(), 0)
		lt.Is(t, err, nil)
		defer lease.Release()

		urgent, err := r.Submit(admit.Job{Circuit: porep, Partitions: 1, Priority: high})
		lt.Is(t, err, nil)
		r.next(urgent).Value().Release()

		first := r.next(r.submit(porep, 1))
		first.Waits()
		lt.Pass(time.Minute)
		releaseAll([]*admit.Grant{first.Value(), r.grant(porep)})
		r.saw(0, "+porep-32g PCE")
	})
}

type nilError struct{ text string }

func (e *nilError) Error() string { return e.text }

func TestALoadersNilPointerErrorFailsOnlyTheJob(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.onLoad = func(context.Context, string) error { return (*nilError)(nil) }
		r.withSRS(porep).open(admit.WithTrace(io.Discard))
		if err := r.Run(t.Context(), admit.Job{Circuit: porep}, nil); err == nil {
			t.Error("the job ran")
		}
	})
}

func TestExtractionThatDoesNotFitBesideTheDaemonIsPutOff(t *testing.T) {
	bubble(t, 100, func(_ *testing.T, r *rig) {
		r.withSRS(snap).open(admit.WithExtractor(func(context.Context, string, io.Writer) error {
			r.note("extract")
			return nil
		}))
		daemon := r.hold(30 * gib).Value()
		r.finish(r.start("a", snap))
		r.saw(0, "extract")
		daemon.Release()
		r.grant(snap).Release()
		r.saw(1, "extract")
	})
}
