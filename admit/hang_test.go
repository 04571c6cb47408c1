package admit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

var errDisk = errors.New("the disk is gone")

// failures are the ways in which a callback ends badly.
var failures = map[string]func() error{
	"fails":  func() error { return errDisk },
	"panics": func() error { panic(errDisk) },
	"exits":  func() error { runtime.Goexit(); return nil },
}

// extracting removes a circuit's PCE file, and has f make it.
func (d *daemon) extracting(id string, f func(context.Context) error) admit.Option {
	lt.Is(d.t, os.Remove(d.pcePath(id)), nil)
	return admit.WithExtractor(func(ctx context.Context, _ string, _ io.Writer) error {
		d.note("extract " + id)
		return f(ctx)
	}, id)
}

func TestJobsThatWaitForAHungLoadHoldNoSlots(t *testing.T) {
	eachFile(t, 500, func(t *testing.T, d *daemon, name string, _ *admit.Loader[string]) {
		d.define("b", 10, 0, 10)
		d.hangLoads(name)
		d.boot()
		d.warm("b")
		first, second := d.prove(order{circuit: "a", partitions: 10}), d.prove(order{circuit: "a", partitions: 10})
		d.prove(order{circuit: "b"}).startsWithin(0)
		first.hasNotStarted()
		second.hasNotStarted()
		lt.Equal(t, "synthesizing", d.Status().Queue.Synthesizing, 0)
	})
}

func TestAHungExtractorDelaysNoJob(t *testing.T) {
	everyWay(t, 500, func(_ *testing.T, d *daemon) {
		d.cfg.MaxConcurrentLoads = 1
		d.define("a", 10, 10, 10)
		d.define("b", 10, 0, 10)
		d.boot(d.extracting("a", func(context.Context) error { d.hang(); return nil }))
		for _, id := range []string{"a", "b", "a"} {
			d.prove(order{circuit: id}).startsWithin(0)
		}
		d.saw(1, "extract a")
	})
}

func TestHungLoadsDoNotKeepEveryLoadSlotForEver(t *testing.T) {
	everyWay(t, 500, func(_ *testing.T, d *daemon) {
		for _, id := range []string{"a", "b", "c"} {
			d.define(id, 10, 0, 10)
		}
		d.hangLoads("a SRS", "b SRS")
		d.boot()
		d.prove(order{circuit: "a"})
		d.prove(order{circuit: "b"})
		d.prove(order{circuit: "c"}).startsWithin(5 * time.Minute)
	})
}

func TestUrgentWorkWaitsForNoLoadSlot(t *testing.T) {
	everyWay(t, 500, func(t *testing.T, d *daemon) {
		var slow []string
		for i := range 6 {
			d.define(fmt.Sprint(i), 10, 0, 10)
			slow = append(slow, fmt.Sprint(i, " SRS"))
		}
		d.define("high", 10, 10, 10)
		d.define("critical", 10, 10, 10)
		d.slowLoads(time.Minute, slow...)
		d.boot()
		var backlog []*lt.Call[struct{}]
		for i := range 6 {
			backlog = append(backlog, d.prove(order{circuit: fmt.Sprint(i), priority: low}).Call)
		}
		d.saw(2, "+")
		for id, priority := range map[string]*budget.Priority{"high": high, "critical": critical} {
			lt.Equal(t, id+" with PCE", d.prove(order{circuit: id, priority: priority}).startsWithin(0).withPCE.Load(), 1)
		}
		d.finish(backlog...)
	})
}

func TestJobsStartWithoutAPCEWhoseLoadHangs(t *testing.T) {
	for priority, most := range map[*budget.Priority]time.Duration{critical: time.Second, high: time.Minute, nil: time.Minute, low: time.Minute} {
		everyWay(t, 500, func(t *testing.T, d *daemon) {
			d.define("a", 10, 10, 10)
			d.hangLoads("a PCE")
			d.boot()
			p := d.prove(order{circuit: "a", priority: priority, deadline: 10 * time.Minute}).startsWithin(most)
			lt.Equal(t, "with PCE", p.withPCE.Load(), 0)
			d.prove(order{circuit: "a", priority: priority}).startsWithin(0)
		})
	}
}

func TestAMissedDeadlineNamesTheLoadThatHangs(t *testing.T) {
	eachFile(t, 500, func(t *testing.T, d *daemon, name string, _ *admit.Loader[string]) {
		d.hangLoads(name)
		d.boot()
		p := d.prove(order{circuit: "a", deadline: 100 * time.Millisecond})
		lt.Pass(100 * time.Millisecond)
		lt.Is(t, p.Err(), context.DeadlineExceeded)
		lt.Mentions(t, p.Err(), name+`" to load`)
	})
}

func TestOneFailedLoadFailsAllItsJobsAndALaterJobTriesAgain(t *testing.T) {
	for how, fail := range failures {
		t.Run(how, func(t *testing.T) {
			everyWay(t, 50, func(t *testing.T, d *daemon) {
				d.define("a", 30, 0, 10)
				d.define("b", 30, 0, 10)
				var mended atomic.Bool
				d.onLoad = func(_ context.Context, name string) error {
					if name != "a SRS" || mended.Load() {
						return nil
					}
					<-time.After(time.Minute)
					return fail()
				}
				d.boot()
				var failing []*proof
				for i := range 100 {
					failing = append(failing, d.prove(order{circuit: "a", priority: []*budget.Priority{nil, low}[i%2]}))
				}
				healthy := d.prove(order{circuit: "b"})
				lt.Pass(time.Minute)
				for _, p := range failing {
					if lt.Mentions(t, p.Err(), `"a"`); how != "exits" {
						lt.Is(t, p.Err(), errDisk)
					}
				}
				d.saw(1, "+a SRS")
				healthy.startsWithin(0)
				mended.Store(true)
				d.prove(order{circuit: "a"}).startsWithin(time.Second)
			})
		})
	}
}

func TestOneFailedPCELoadOrExtractionServesAllItsJobsAndFailsNone(t *testing.T) {
	for how, fail := range failures {
		for _, event := range []string{"+a PCE", "extract a"} {
			t.Run(how+"/"+event, func(t *testing.T) {
				everyWay(t, 100, func(_ *testing.T, d *daemon) {
					d.define("a", 10, 10, 10)
					slowly := func(context.Context) error { <-time.After(10 * time.Second); return fail() }
					if event == "extract a" {
						d.boot(d.extracting("a", slowly))
					} else {
						d.pce.Load = func(ctx context.Context, _ admit.File) (string, error) { d.note(event); return "", slowly(ctx) }
						d.boot()
					}
					var jobs []*lt.Call[struct{}]
					for range 100 {
						jobs = append(jobs, d.prove(order{circuit: "a", length: time.Second}).Call)
					}
					d.finish(jobs...)
					d.saw(1, event)
					d.uses(10 * gib)
				})
			})
		}
	}
}

func TestStatusAndTheStallWarningNameTheFileThatAJobWaitsFor(t *testing.T) {
	everyWay(t, 500, func(t *testing.T, d *daemon) {
		d.define("a", 10, 0, 10)
		d.hangLoads("a SRS")
		d.boot()
		d.prove(order{id: "patient", circuit: "a"})
		lt.Pass(10 * time.Minute)
		s := d.Status()
		if q := s.Queue; q.Running != 0 || q.Jobs != 1 || q.Head == nil || q.Head.Reason != "load" || !strings.Contains(q.Head.Why, d.srsPath("a")) {
			t.Fatalf("queue %+v, head %+v", q, q.Head)
		}
		lt.Equal(t, "loading", s.Allocations.SRS[0].Loading, true)
		d.warned("patient", d.srsPath("a"))
	})
}

func TestCloseNamesAStuckCallbackWhoseMemoryIsFreedIfItEverEnds(t *testing.T) {
	for _, stuck := range []string{"Load", "Close", "TryClose"} {
		t.Run(stuck, func(t *testing.T) {
			eachFile(t, 500, func(t *testing.T, d *daemon, name string, loader *admit.Loader[string]) {
				gate := make(chan struct{})
				switch free := loader.Close; stuck {
				case "Load":
					loader.Load = func(context.Context, admit.File) (string, error) { <-gate; return name, nil }
				case "Close":
					loader.Close = func(v string) { <-gate; free(v) }
				case "TryClose":
					loader.TryClose = func(v string) bool { <-gate; free(v); return true }
				}
				d.boot()
				p := d.prove(order{circuit: "a"})
				closing := d.do(d.Close)
				if stuck == "Load" {
					lt.Is(t, p.Err(), budget.ErrClosed)
				}
				lt.Pass(3 * time.Second)
				lt.Mentions(t, closing.Err(), name)
				d.uses(10 * gib)
				close(gate)
				d.saw(1, "-"+name)
				d.uses(0)
			})
		})
	}
}

func TestCloseReturnsInTimeWhenEverythingIsStuckAtOnce(t *testing.T) {
	everyWay(t, 500, func(t *testing.T, d *daemon) {
		d.define("a", 10, 10, 10)
		d.onClose = func(string) { d.hang() }
		d.boot(d.extracting("a", func(context.Context) error { d.hang(); return nil }),
			admit.WithTrace(hungWriter{d}), admit.WithLogger(slog.New(slog.NewTextHandler(hungWriter{d}, nil))))
		d.warm("a")
		closing := d.do(d.Close)
		lt.Pass(3 * time.Second)
		lt.Mentions(t, closing.Err(), "a PCE", "a SRS")
	})
}

type hungWriter struct{ d *daemon }

func (w hungWriter) Write(p []byte) (int, error) {
	w.d.hang()
	return len(p), nil
}

type writerFunc func()

func (f writerFunc) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestEveryCallbackMayCallBackIn(t *testing.T) {
	calls := map[string]func(*daemon){
		"Close":    func(d *daemon) { _ = d.Close() },
		"Evict":    func(d *daemon) { _ = d.Evict("a") },
		"Capacity": func(d *daemon) { _, _ = d.Capacity("a"); d.Status() },
	}
	for _, from := range []string{"Size", "Load", "Close", "TryClose", "extractor", "allocator", "free", "log", "prove"} {
		for name, call := range calls {
			t.Run(name+" from "+from, func(t *testing.T) {
				everyWay(t, 100, func(t *testing.T, d *daemon) {
					d.define("a", 10, 10, 10)
					var armed atomic.Bool
					var took atomic.Pointer[time.Duration]
					in := func(callback string) {
						if start := time.Now(); callback == from && armed.Swap(false) {
							call(d)
							elapsed := time.Since(start)
							took.Store(&elapsed)
						}
					}
					d.srs.Size = func(admit.File) int64 { in("Size"); return 10 * gib }
					d.onLoad = func(context.Context, string) error { in("Load"); return nil }
					d.onClose = func(string) { in("Close") }
					d.pce.TryClose = func(string) bool { in("TryClose"); return true }
					d.boot(d.extracting("a", func(context.Context) error { in("extractor"); return nil }),
						admit.WithLogger(slog.New(slog.NewTextHandler(writerFunc(func() { in("log") }), nil))),
						admit.WithAllocator(func(n int64) ([]byte, func(), error) {
							in("allocator")
							return make([]byte, n), func() { in("free") }, nil
						}))
					armed.Store(true)
					job := d.run(t.Context(), admit.Job{Circuit: "a"}, func(_ context.Context, g *admit.Grant) error {
						in("prove")
						_, err := g.Buffer(1)
						return err
					})
					lt.Pass(5 * time.Second)
					if err := job.Err(); name != "Close" || !errors.Is(err, budget.ErrClosed) {
						lt.Is(t, err, nil)
					}
					all := d.hold(100 * gib)
					lt.Pass(5 * time.Second)
					if err := all.Err(); name != "Close" || !errors.Is(err, budget.ErrClosed) {
						all.Value().Release()
					}
					if got := took.Load(); got == nil || *got > 3*time.Second {
						t.Fatalf("the call took %v", got)
					}
					d.uses(0)
				})
			})
		}
	}
}

func TestNothingWaitsForABlockedLogAndLostLinesAreCounted(t *testing.T) {
	everyWay(t, 100, func(t *testing.T, d *daemon) {
		d.withBoth(winning)
		d.boot(admit.WithLogger(slog.New(slog.NewTextHandler(hungWriter{d}, nil))))
		for range 300 {
			d.prove(order{circuit: winning}).startsWithin(0)
			lt.Is(t, d.Evict(winning), nil)
		}
		if d.Status().LogLinesDropped == 0 {
			t.Error("no dropped line is counted")
		}
		closing := d.do(d.Close)
		lt.Pass(3 * time.Second)
		closing.Value()
	})
}

func TestALogHandlerThatEndsBadlyLosesOnlyThatLine(t *testing.T) {
	for _, how := range []string{"panics", "exits"} {
		t.Run(how, func(t *testing.T) {
			everyWay(t, 100, func(t *testing.T, d *daemon) {
				d.define("a", 10, 0, 10)
				var failed atomic.Bool
				d.boot(admit.WithLogger(slog.New(slog.NewTextHandler(d.rig, &slog.HandlerOptions{
					ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
						if !failed.Swap(true) {
							_ = failures[how]()
						}
						return a
					},
				}))))
				d.warm("a")
				lt.Equal(t, "the load is logged", strings.Contains(d.logged(), "SRS loaded"), true)
				lt.Equal(t, "dropped", d.Status().LogLinesDropped, 1)
			})
		})
	}
}

func TestAHungSizeBlocksNeitherADeadlineNorCapacityNorOtherCircuits(t *testing.T) {
	for _, fromTheStart := range []bool{false, true} {
		eachFile(t, 100, func(t *testing.T, d *daemon, name string, loader *admit.Loader[string]) {
			d.define("b", 10, 0, 10)
			var hung atomic.Bool
			hung.Store(fromTheStart)
			loader.Size = func(f admit.File) int64 {
				if f.Circuit == "a" && hung.Load() {
					d.hang()
				}
				return 10 * gib
			}
			d.boot()
			hung.Store(true)
			p := d.prove(order{circuit: "a", deadline: time.Second})
			d.prove(order{circuit: "b"}).startsWithin(0)
			lt.Pass(time.Second)
			if err := p.Err(); err != nil || name == "a SRS" {
				lt.Is(t, err, context.DeadlineExceeded)
			}
			asking := d.do(func() error { _, err := d.Capacity("a"); return err })
			preloading := d.do(func() error {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				return d.Preload(ctx, "a")
			})
			lt.Pass(time.Second)
			asking.Value()
			if err := preloading.Err(); err != nil || name == "a SRS" {
				lt.Is(t, err, context.DeadlineExceeded)
			}
			if name == "a PCE" {
				d.prove(order{circuit: "a", priority: critical}).startsWithin(time.Second)
			}
		})
	}
}

func TestASizeThatEndsBadlyFailsOnlyJobsThatNeedItsFile(t *testing.T) {
	for _, how := range []string{"panics", "exits"} {
		eachFile(t, 100, func(t *testing.T, d *daemon, name string, loader *admit.Loader[string]) {
			loader.Size = func(admit.File) int64 { _ = failures[how](); return 0 }
			d.boot()
			if p := d.prove(order{circuit: "a"}); name == "a SRS" {
				lt.Mentions(t, p.Err(), "Size")
			} else {
				p.Value()
			}
			d.saw(0, "+"+name)
		})
	}
}

func TestAHungCloseBlocksNeitherItsCircuitNorOthersForEver(t *testing.T) {
	eachFile(t, 100, func(t *testing.T, d *daemon, name string, loader *admit.Loader[string]) {
		d.define("b", 50, 0, 10)
		loader.Close = func(v string) {
			if v == name {
				d.hang()
			}
		}
		d.boot()
		d.warm("a")
		evicting := d.do(func() error { return d.Evict("a") })
		lt.Pass(3 * time.Second)
		lt.Mentions(t, evicting.Err(), name)
		d.prove(order{circuit: "b"}).startsWithin(0)
		d.prove(order{circuit: "a"}).startsWithin(time.Minute)
	})
}

func TestAPanickingFreeLeavesNoOtherBufferAllocated(t *testing.T) {
	for _, how := range []string{"panics", "exits"} {
		for bad := range 3 {
			everyWay(t, 100, func(t *testing.T, d *daemon) {
				d.define("a", 10, 0, 10)
				var freed atomic.Int64
				d.boot(admit.WithAllocator(func(n int64) ([]byte, func(), error) {
					return make([]byte, n), func() {
						if freed.Add(1); n == int64(bad+1) {
							_ = failures[how]()
						}
					}, nil
				}))
				g := d.grant("a")
				for n := range int64(3) {
					_, err := g.Buffer(n + 1)
					lt.Is(t, err, nil)
				}
				g.Release()
				d.hold(100 * gib).Value().Release()
				lt.Equal(t, "freed", freed.Load(), 3)
				if err := d.Close(); how == "panics" {
					lt.Mentions(t, err, "panicked")
				}
			})
		}
	}
}
