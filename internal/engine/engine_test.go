package engine_test

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/vtime"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestMain(m *testing.M) { os.Exit(lt.Seeded(m)) }

// instant is an owner whose loads and evictions take no time.
type instant struct{ entry *ledger.Entry }

func (o instant) Load(context.Context) { o.entry.Finish(nil) }
func (instant) Evict() bool            { return true }

func (instant) Bind(_ engine.Kind, e *ledger.Entry) { e.Owner = instant{e} }
func (instant) Fetch(engine.Kind)                   {}

func add(s *engine.Engine, spec engine.Spec, files engine.Files) *engine.Circuit {
	return s.Add(spec, files, instant{})
}

type wakerFunc func()

func (f wakerFunc) Wake() { f() }

// A record is when a job arrived, and when each of its partitions was admitted.
type record struct {
	priority ledger.Priority
	arrived  time.Duration
	admitted []time.Duration
}

// passes returns when by's partitions were admitted while r was waiting.
func (r *record) passes(by *record) (times []time.Duration) {
	for _, at := range by.admitted {
		if r.arrived < at && at < r.admitted[len(r.admitted)-1] {
			times = append(times, at)
		}
	}
	return times
}

// contend runs random jobs of three circuits, of which no two fit side by side. It returns them in order of arrival.
func contend(t *rapid.T, maxBypass time.Duration) (jobs []*record) {
	var clock vtime.Clock
	s, err := engine.New(engine.Settings{Total: 100, Slots: 4, MinIdle: time.Minute, MaxBypass: maxBypass, Runtime: &clock})
	lt.Is(t, err, nil)
	var circuits []*engine.Circuit
	for range 3 {
		circuits = append(circuits, add(s, engine.Spec{WorkingSet: rapid.Int64Range(5, 30).Draw(t, "working set")},
			engine.Files{HasSRS: true, SRSBytes: rapid.Int64Range(50, 70).Draw(t, "SRS")}))
	}
	seconds := func(what string, most int) time.Duration {
		return time.Duration(rapid.IntRange(1, most).Draw(t, what)) * time.Second
	}
	for range rapid.IntRange(8, 30).Draw(t, "jobs") {
		clock.Advance(seconds("gap", 20))
		r := &record{arrived: clock.Now(), priority: rapid.SampledFrom([]ledger.Priority{0, 0, 0, 0, ledger.Low, ledger.High}).Draw(t, "priority")}
		c, lasts := circuits[rapid.IntRange(0, 2).Draw(t, "circuit")], seconds("partition", 60)+15*time.Second
		w := &engine.Job{Circuit: c, Priority: r.priority, Partitions: rapid.IntRange(1, 6).Draw(t, "partitions")}
		w.Waker = wakerFunc(func() {
			clock.Go(func() {
				for g, _ := s.Take(w); g != nil; g, _ = s.Take(w) {
					r.admitted = append(r.admitted, g.Admitted)
					clock.After(lasts, func() {
						g.End(engine.Done, nil)
						g.Free([2]*engine.Buffers{})
					})
				}
			})
		})
		lt.Is(t, s.Submit(w), nil)
		jobs = append(jobs, r)
	}
	clock.Advance(24 * time.Hour)
	lt.Equal(t, "jobs and partitions left", s.Stats().Jobs+s.Stats().Partitions, 0)
	return jobs
}

func TestNoJobIsPassedForLongerThanMaxBypass(t *testing.T) {
	passes := 0
	rapid.Check(t, func(t *rapid.T) {
		bound := time.Duration(rapid.IntRange(0, 300).Draw(t, "max_bypass")) * time.Second
		jobs := contend(t, bound)
		for i, r := range jobs {
			var times []time.Duration
			for _, later := range jobs[i+1:] {
				if later.priority == r.priority {
					times = append(times, r.passes(later)...)
				}
			}
			if passes += len(times); len(times) > 0 && slices.Max(times)-slices.Min(times) >= bound {
				t.Fatalf("job %d was passed at %v", i, times)
			}
		}
	})
	lt.Equal(t, "some job was passed", passes > 0, true)
}

func TestPassingNeverDelaysAHigherPriority(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		jobs := contend(t, time.Hour)
		for i, r := range jobs {
			for j, other := range jobs {
				if times := r.passes(other); other.priority < r.priority && len(times) > 0 {
					t.Fatalf("job %d started partitions at %v while the more urgent job %d waited", j, times, i)
				}
			}
		}
	})
}

func TestReserveAndPCEChoiceFollowTheTotal(t *testing.T) {
	s, err := engine.New(engine.Settings{Total: 1, Reserve: engine.AutoReserve, Mode: engine.Auto, Slots: 18, Runtime: new(vtime.Clock)})
	lt.Is(t, err, nil)
	large := add(s, engine.Spec{WorkingSet: 14}, engine.Files{HasSRS: true, SRSBytes: 44, PCEBytes: 26, PCE: engine.File})
	add(s, engine.Spec{WorkingSet: 2, Priority: ledger.Critical}, engine.Files{HasSRS: true, SRSBytes: 1, PCEBytes: 1, PCE: engine.File})
	add(s, engine.Spec{WorkingSet: 2, Priority: ledger.Critical}, engine.Files{SRSBytes: 1})
	for _, want := range []struct {
		total, reserve, with, without int64
		usesPCE                       bool
	}{{2, 0, 0, 0, false}, {3, 3, 0, 0, false}, {69, 4, 0, 1, false}, {104, 4, 2, 4, false}, {255, 4, 12, 14, true}} {
		lt.Is(t, s.Resize(want.total), nil)
		got, fit := want, s.Fit(large)
		got.reserve, got.with, got.without, got.usesPCE = s.Stats().Reserve, fit.With, fit.Without, fit.UsesPCE
		lt.Equal(t, "the plan", got, want)
	}
}
