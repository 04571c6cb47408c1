package admit_test

import (
	"context"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/size"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
	"github.com/headroom-go/headroom/internal/testkit/synth"
)

func TestAnUnwantedLoadIsCancelledOnlyOnceItsRoomIsNeeded(t *testing.T) {
	for who, need := range map[string]func(*daemon){
		"high job": func(d *daemon) { d.prove(order{circuit: "b", priority: high}).startsWithin(0) },
		"low job":  func(d *daemon) { d.prove(order{circuit: "b", priority: low}).startsWithin(0) },
		"daemon":   func(d *daemon) { d.hold(95 * gib).Value().Release() },
	} {
		t.Run(who, func(t *testing.T) {
			eachFile(t, 100, func(t *testing.T, d *daemon, name string, _ *admit.Loader[string]) {
				d.define("b", 85, 0, 10)
				d.slowLoads(time.Hour, name)
				d.boot()
				d.prove(order{circuit: "a"}).cancel()
				lt.Pass(time.Second)
				d.saw(0, "cancelled")
				need(d)
				d.saw(1, "cancelled "+name)
				c := d.circuit("a")
				lt.Equal(t, "failures", c.SRS.LoadFailures+c.PCE.LoadFailures, 0)
			})
		})
	}
}

func TestAnUnwantedLoadGoesOnAndServesALaterJob(t *testing.T) {
	eachFile(t, 100, func(t *testing.T, d *daemon, name string, _ *admit.Loader[string]) {
		d.define("b", 10, 0, 10)
		d.slowLoads(10*time.Minute, name)
		d.boot()
		d.prove(order{circuit: "a"}).cancel()
		d.prove(order{circuit: "b", priority: high}).startsWithin(0)
		lt.Pass(10 * time.Minute)
		lt.Equal(t, "with PCE", d.prove(order{circuit: "a"}).startsWithin(0).withPCE.Load(), 1)
		d.saw(0, "cancelled")
		d.saw(1, "+"+name)
	})
}

func TestAHighJobCancelsALowJobsLoadAndTheLowJobFinishesLater(t *testing.T) {
	eachFile(t, 100, func(t *testing.T, d *daemon, name string, _ *admit.Loader[string]) {
		d.define("b", 85, 0, 10)
		d.slowLoads(30*time.Second, name)
		d.boot()
		displaced := d.prove(order{circuit: "a", priority: low})
		urgent := d.prove(order{circuit: "b", priority: high, length: time.Minute}).startsWithin(0)
		d.saw(1, "cancelled "+name)
		d.finish(urgent.Call, displaced.Call)
		d.saw(2, "+"+name)
		lt.Equal(t, "with PCE", displaced.withPCE.Load(), 1)
	})
}

func TestALoadIsNotCancelledForAnEqualJobOrInVain(t *testing.T) {
	for _, inVain := range []bool{false, true} {
		everyWay(t, 100, func(_ *testing.T, d *daemon) {
			d.define("a", 40, 0, 10)
			d.define("b", 60, 0, 10)
			d.slowLoads(30*time.Second, "a SRS")
			d.boot()
			var held budget.Reservation
			later := order{circuit: "b"}
			if inVain {
				held, later.priority = d.hold(40*gib).Value(), high
			}
			first, second := d.prove(order{circuit: "a"}), d.prove(later)
			lt.Pass(time.Minute)
			d.saw(0, "cancelled")
			held.Release()
			d.finish(first.Call, second.Call)
		})
	}
}

func TestAHighJobCancelsAnExtractionWhichIsDoneLater(t *testing.T) {
	everyWay(t, 100, func(t *testing.T, d *daemon) {
		d.cfg.PCE = admit.PCEAlways
		d.define("a", 10, 20, 10)
		d.define("b", 70, 0, 10)
		d.boot(d.extracting("a", func(ctx context.Context) error { return pause(ctx, time.Minute) }))
		d.warm("a")
		urgent := d.prove(order{circuit: "b", priority: high, length: time.Second}).startsWithin(0)
		_, err := os.Stat(d.pcePath("a"))
		lt.Is(t, err, os.ErrNotExist)
		d.finish(urgent.Call, d.prove(order{circuit: "a", priority: low, length: 2 * time.Minute}).Call)
		d.saw(2, "extract a")
		lt.Equal(t, "with PCE", d.prove(order{circuit: "a"}).startsWithin(0).withPCE.Load(), 1)
	})
}

func TestLessUrgentJobsLeaveRoomForAJobThatWaitsForItsLoad(t *testing.T) {
	const load = 20 * time.Second
	for lacking, total := range map[string]int64{"memory": 100, "slots": 1000} {
		t.Run(lacking, func(t *testing.T) {
			everyWay(t, total, func(_ *testing.T, d *daemon) {
				d.define("a", 20, 0, 30)
				d.define("b", 10, 0, 10)
				d.slowLoads(load, "a SRS")
				d.boot()
				d.warm("b")
				urgent := d.prove(order{circuit: "a", priority: high})
				d.prove(order{circuit: "b", priority: low, partitions: 40, length: forever}).startsWithin(0)
				urgent.startsWithin(load)
			})
		})
	}
}

func TestRoomIsNotKeptForLongForALoadThatHangs(t *testing.T) {
	everyWay(t, 100, func(_ *testing.T, d *daemon) {
		d.define("a", 20, 0, 70)
		d.define("b", 10, 0, 10)
		d.hangLoads("a SRS")
		d.boot()
		d.prove(order{circuit: "a", priority: high})
		p := d.prove(order{circuit: "b", priority: low})
		p.hasNotStarted()
		p.startsWithin(time.Minute)
	})
}

// versioned has loader's values be their files' contents, and returns what writes a new file.
func (d *daemon) versioned(name string, loader *admit.Loader[string], loaded func()) (replace func(string)) {
	path := map[string]string{"a SRS": d.srsPath("a"), "a PCE": d.pcePath("a")}[name]
	loader.Load = func(_ context.Context, f admit.File) (string, error) {
		content, err := os.ReadFile(f.Path)
		loaded()
		return string(content), err
	}
	replace = func(content string) {
		lt.Is(d.t, os.WriteFile(path+".new", []byte(content), 0o600), nil)
		lt.Is(d.t, os.Rename(path+".new", path), nil)
	}
	replace("old")
	return replace
}

func TestAfterEvictOfAKeyInUseLaterJobsGetTheNewFile(t *testing.T) {
	eachFile(t, 100, func(t *testing.T, d *daemon, name string, loader *admit.Loader[string]) {
		replace := d.versioned(name, loader, func() {})
		d.boot()
		d.warm("a")
		before := d.grant("a")
		replace("new")
		lt.Is(t, d.Evict("a"), admit.ErrInUse)
		next := d.next(d.submit("a", 1))
		lt.Pass(time.Minute)
		after := next.Value()
		defer after.Release()
		for want, g := range map[string]*admit.Grant{"old": before, "new": after} {
			got, _ := loader.From(g)
			lt.Equal(t, "value", got, want)
		}
		d.saw(0, "-")
		before.Release()
		d.saw(1, "-old")
		d.saw(0, "-new")
	})
}

func TestAfterEvictDuringALoadLaterJobsGetTheNewFile(t *testing.T) {
	eachFile(t, 100, func(t *testing.T, d *daemon, name string, loader *admit.Loader[string]) {
		replace := d.versioned(name, loader, func() { <-time.After(time.Second) })
		d.boot()
		before := d.prove(order{circuit: "a"})
		replace("new")
		lt.Is(t, d.Evict("a"), admit.ErrInUse)
		next := d.next(d.submit("a", 1))
		lt.Pass(time.Minute)
		before.Value()
		defer next.Value().Release()
		got, _ := loader.From(next.Value())
		lt.Equal(t, "value", got, "new")
	})
}

// guarded has loader's TryClose miss while the returned lock is set.
func guarded(loader *admit.Loader[string]) (locked *atomic.Bool, misses *atomic.Int64) {
	locked, misses = new(atomic.Bool), new(atomic.Int64)
	locked.Store(true)
	free := loader.Close
	loader.Close = func(string) { panic("Close was called beside TryClose") }
	loader.TryClose = func(v string) bool {
		if locked.Load() && strings.HasPrefix(v, "a ") {
			misses.Add(1)
			return false
		}
		free(v)
		return true
	}
	return locked, misses
}

func TestAfterATryCloseMissTheValueStaysUsableAndChargedAndIsTriedAgain(t *testing.T) {
	eachFile(t, 100, func(t *testing.T, d *daemon, name string, loader *admit.Loader[string]) {
		d.define("b", 85, 0, 10)
		locked, misses := guarded(loader)
		d.boot()
		d.warm("a")
		waiting := d.prove(order{circuit: "b"})
		lt.Pass(time.Second)
		waiting.hasNotStarted()
		d.uses(10 * gib)
		if n := misses.Load(); n < 2 || n > 100 || d.Status().TryLockMisses != n {
			t.Fatalf("%d misses in a second, and %d counted", n, d.Status().TryLockMisses)
		}
		lt.Equal(t, "with PCE", d.prove(order{circuit: "a", priority: high}).startsWithin(0).withPCE.Load(), 1)
		d.saw(1, "+"+name)
		locked.Store(false)
		waiting.startsWithin(time.Second)
		d.saw(1, "-"+name)
	})
}

func TestAnotherKeyGoesInPlaceOfOneWhoseLockStaysTaken(t *testing.T) {
	everyWay(t, 100, func(_ *testing.T, d *daemon) {
		for _, id := range []string{"a", "b", "c"} {
			d.define(id, 40, 0, 10)
		}
		locked, _ := guarded(d.srs)
		defer locked.Store(false)
		d.boot()
		d.warm("a", "b")
		d.prove(order{circuit: "c"}).startsWithin(time.Second)
		d.saw(1, "-b SRS")
	})
}

func TestEvictAndCloseReportATryCloseMissAndGoOnTrying(t *testing.T) {
	for call, f := range map[string]func(*daemon) error{
		"Evict": func(d *daemon) error { return d.Evict("a") },
		"Close": func(d *daemon) error { return d.Close() },
	} {
		t.Run(call, func(t *testing.T) {
			eachFile(t, 100, func(t *testing.T, d *daemon, name string, loader *admit.Loader[string]) {
				locked, _ := guarded(loader)
				d.boot()
				d.warm("a")
				freeing := d.do(func() error { return f(d) })
				lt.Pass(3 * time.Second)
				if lt.Mentions(t, freeing.Err(), name); call == "Evict" {
					lt.Is(t, freeing.Err(), admit.ErrInUse)
					d.prove(order{circuit: "a"}).startsWithin(0)
					d.saw(1, "+"+name)
				} else {
					d.uses(10 * gib)
				}
				d.saw(0, "-"+name)
				locked.Store(false)
				lt.Pass(time.Second)
				d.saw(1, "-"+name)
			})
		})
	}
}

func TestNothingIsEvictedForACutFileWhichIsDamagedUntilItChanges(t *testing.T) {
	for _, kind := range []string{"SRS", "PCE"} {
		t.Run(kind, func(t *testing.T) {
			everyWay(t, 1, func(t *testing.T, d *daemon) {
				d.real, d.cfg.TotalBudget, d.cfg.PCE = true, 3*size.MiB/2, admit.PCEAlways
				d.cfg.Circuits["good"] = admit.Circuit{SRSFile: "good", WorkingSet: 1024, Partitions: 1}
				d.cfg.Circuits["cut"] = admit.Circuit{SRSFile: "cut", WorkingSet: 1024, Partitions: 1}
				lt.Is(t, synth.WriteSRS(d.srsPath("good"), size.MiB), nil)
				path, write := d.srsPath("cut"), synth.WriteSRS
				status := func() admit.FileStatus { return d.circuit("cut").SRS }
				if kind == "PCE" {
					lt.Is(t, synth.WriteSRS(path, 64*1024), nil)
					d.cfg.Circuits["cut"] = admit.Circuit{SRSFile: "cut", PCEFile: "cut.pce", WorkingSet: 1024, Partitions: 1}
					path, write, status = d.pcePath("cut"), synth.WritePCEFile, func() admit.FileStatus { return d.circuit("cut").PCE }
				}
				lt.Is(t, write(path, size.MiB), nil)
				lt.Is(t, os.Truncate(path, size.MiB*9/10), nil)
				d.boot()
				for range 5 {
					d.warm("good")
					err := d.prove(order{circuit: "cut"}).Err()
					_, capacityErr := d.Capacity("cut")
					if kind == "SRS" {
						lt.Mentions(t, err, "damaged")
						lt.Mentions(t, capacityErr, "damaged")
					} else {
						lt.Is(t, err, nil)
					}
				}
				lt.Equal(t, "evictions", d.circuit("good").SRS.Evictions, 0)
				if s := status(); s.Loadable || !strings.Contains(s.Error, "damaged") {
					t.Fatalf("status %+v", s)
				}
				lt.Is(t, write(path, size.MiB), nil)
				_, err := d.Capacity("cut")
				lt.Is(t, err, nil)
				d.warm("cut")
				if s := status(); !s.Loadable || s.Error != "" || s.Loads.Count != 1 {
					t.Fatalf("status once mended %+v", s)
				}
			})
		})
	}
}
