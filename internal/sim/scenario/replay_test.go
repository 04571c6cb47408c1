package scenario_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/report"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/simtest"
)

// A daemon is a real controller whose work is pauses.
type daemon struct {
	budgetMiB                     int64
	gpus                          int
	noSynthesized, noProveStarted bool
	extracts, preloads, badPCE    bool
	turns                         bool // it calls Grant.GPU, and frees the early part once the turn is over
	keyless                       bool // circuit b has no files, is added while it runs, and its jobs have sizes of their own
}

// record runs jobs of two circuits, and returns the trace.
func (d daemon) record(t *testing.T) string {
	cfg := admit.DefaultConfig()
	cfg.TotalBudget, cfg.Adaptive, cfg.SynthesisSlots, cfg.ParamCache = d.budgetMiB*size.MiB, false, 4, t.TempDir()
	cfg.Circuits = map[string]admit.Circuit{}
	for _, id := range []string{"a", "b"} {
		cfg.Circuits[id] = admit.Circuit{
			SRSFile: id + ".params", PCEFile: id + ".pce", PCESize: 10 * size.MiB,
			WorkingSet: 10 * size.MiB, EarlyRelease: 8 * size.MiB, Partitions: 5,
		}
		simtest.Check(t, os.WriteFile(filepath.Join(cfg.ParamCache, id+".params"), nil, 0o600))
		if !d.extracts {
			simtest.Check(t, os.WriteFile(filepath.Join(cfg.ParamCache, id+".pce"), nil, 0o600))
		}
	}
	if cfg.GPUs = d.gpus; !d.turns {
		cfg.GPUs = 0
	}
	if d.keyless {
		delete(cfg.Circuits, "b")
	}
	loader := func(mib int64, err error) *admit.Loader[bool] {
		return &admit.Loader[bool]{
			Size: func(admit.File) int64 { return mib * size.MiB },
			Load: func(context.Context, admit.File) (bool, error) {
				time.Sleep(time.Duration(mib) * 100 * time.Millisecond)
				return true, err
			},
		}
	}
	pce := loader(10, nil)
	if d.badPCE {
		pce = loader(10, io.ErrUnexpectedEOF)
	}

	var out bytes.Buffer
	synctest.Test(t, func(t *testing.T) {
		c, err := admit.Open(cfg, admit.WithTrace(&out), admit.WithLogger(slog.New(slog.DiscardHandler)),
			admit.WithSRSLoader(loader(40, nil)), admit.WithPCELoader(pce),
			admit.WithExtractor(func(context.Context, string, io.Writer) error { time.Sleep(15 * time.Second); return nil }))
		simtest.Check(t, err)
		if d.preloads {
			simtest.Check(t, c.Preload(t.Context(), "a"))
		}
		if d.keyless {
			simtest.Check(t, c.AddCircuit("b", admit.Circuit{WorkingSet: size.MiB, Partitions: 5}))
		}
		gpus := make(chan struct{}, d.gpus)
		prove := func(ctx context.Context, g *admit.Grant) error {
			synthesis := 9 * time.Second
			if _, ok := pce.From(g); ok {
				synthesis = 6 * time.Second
			}
			if time.Sleep(synthesis); !d.noSynthesized {
				g.Synthesized()
			}
			if d.turns {
				turn, err := g.GPU(ctx)
				time.Sleep(time.Second)
				turn.Release()
				g.ProveStarted()
				time.Sleep(2 * time.Second)
				return err
			}
			if gpus <- (struct{}{}); !d.noProveStarted {
				g.ProveStarted()
			}
			time.Sleep(time.Second)
			<-gpus
			return ctx.Err()
		}
		var jobs sync.WaitGroup
		for i := range 12 {
			time.Sleep(1700 * time.Millisecond)
			jobs.Go(func() {
				job := admit.Job{Circuit: string("aab"[i%3])}
				if d.keyless && job.Circuit == "b" {
					job.WorkingSet = int64(20+i) * size.MiB
				}
				if err := c.Run(t.Context(), job, prove); err != nil {
					t.Error(err)
				}
			})
		}
		jobs.Wait()
		simtest.Check(t, c.Close())
	})
	return out.String()
}

func wantNear(t *testing.T, got, want time.Duration, tolerance float64) {
	t.Helper()
	if math.Abs(got.Seconds()/want.Seconds()-1) > tolerance {
		t.Errorf("the replay takes %v, and the real run %v", got, want)
	}
}

func TestARecordedRunReplaysWithItsDurationAndLoads(t *testing.T) {
	for name, d := range map[string]daemon{
		"with evictions":         {budgetMiB: 85, gpus: 1},
		"with room":              {budgetMiB: 400, gpus: 1},
		"with two GPUs":          {budgetMiB: 400, gpus: 2},
		"with turns":             {budgetMiB: 85, gpus: 1, turns: true},
		"with turns on two GPUs": {budgetMiB: 400, gpus: 2, turns: true},
		"with a keyless circuit": {budgetMiB: 85, gpus: 1, turns: true, keyless: true},
		"with extractions":       {budgetMiB: 400, gpus: 1, extracts: true},
		"with a preload":         {budgetMiB: 85, gpus: 1, preloads: true},
		"with a bad PCE":         {budgetMiB: 400, gpus: 1, badPCE: true},
		"without Synthesized":    {budgetMiB: 400, gpus: 1, noSynthesized: true},
		"without ProveStarted":   {budgetMiB: 85, gpus: 1, noProveStarted: true},
		"without either":         {budgetMiB: 400, gpus: 1, noSynthesized: true, noProveStarted: true},
	} {
		t.Run(name, func(t *testing.T) {
			lines := d.record(t)
			recorded, err := workload.Read(strings.NewReader(lines), name)
			simtest.Check(t, err)
			s := simtest.Build(t, lines, nil, scenario.Flags{})
			r := simtest.Run(t, s)
			wantNear(t, r.Makespan, recorded.Duration, 0.03)
			if d := scenario.Check(recorded); d != nil {
				t.Errorf("it is said to disagree: %+v", d)
			}
			loads := 0
			for _, l := range recorded.Loads {
				if l.Err == "" && l.Start >= recorded.Jobs[0].At {
					loads++
				}
			}
			if r.SRSLoads+r.PCELoads+r.Extractions != loads || r.Evictions != len(recorded.Evictions) || r.Completed != 12 || s.GPUs != d.gpus {
				t.Errorf("got %+v on %d GPUs; recorded were %d loads and %d evictions", r, s.GPUs, loads, len(recorded.Evictions))
			}
		})
	}
}

func TestARecordingPredictsARunAtAnotherBudget(t *testing.T) {
	lines := daemon{budgetMiB: 400, gpus: 1}.record(t)
	for _, mib := range []int64{85, 140} {
		actual, err := workload.Read(strings.NewReader(daemon{budgetMiB: mib, gpus: 1}.record(t)), "actual")
		simtest.Check(t, err)
		wantNear(t, simtest.Simulate(t, lines, scenario.Flags{Budget: mib * size.MiB}).Makespan, actual.Duration, 0.1)
	}
}

func TestBusyCPUsGiveTheContentionOfARunAtOneConcurrency(t *testing.T) {
	// Two at a time, a second each: with a contention of 0.6 they take 2 × 0.6 / 1.6 of the machine.
	for busyMS, want := range map[int]float64{0: engine.Contention, 20: engine.Contention, 750: 0.6, 1000: 1} {
		var lines string
		for seq := range 20 {
			at := seq / 2 * 1000
			lines += fmt.Sprintf(`{"type":"job","circuit":%q,"at_ms":0,"partitions":1,"seq":%d}`+"\n", simtest.PoRep, seq)
			lines += fmt.Sprintf(`{"type":"partition","seq":%d,"index":0,"admitted_ms":%d,"started_ms":%[2]d,"ended_ms":%d,"cpu_busy_ms":%d}`+"\n",
				seq, at, at+1000, busyMS)
		}
		if got := simtest.Build(t, lines, nil, scenario.Flags{}).Contention; got < want-0.002 || got > want+0.002 {
			t.Errorf("busy for %d ms: a contention of %v, want %v", busyMS, got, want)
		}
	}
}

func TestSlowingIsFittedAndTakenOutOfRecordedTimes(t *testing.T) {
	for _, contention := range []float64{0, 0.4, 1} {
		s := simtest.Build(t, simtest.JobLine(simtest.PoRep, 0)+simtest.JobLine(simtest.WindowPoSt, 20)+simtest.JobLine(simtest.PoRep, 50)+simtest.JobLine(simtest.WindowPoSt, 2000), nil, scenario.Flags{Slots: 4, Warm: true})
		s.Contention = contention
		var page report.Run
		_, err := sim.Run(s, sim.Watch{Page: &page})
		simtest.Check(t, err)
		var lines string
		for seq, j := range page.Jobs {
			lines += fmt.Sprintf(`{"type":"job","circuit":%q,"at_ms":%d,"seq":%d}`+"\n", j.Circuit, j.Arrived.Milliseconds(), seq)
			for i, p := range j.Partitions {
				lines += fmt.Sprintf(`{"type":"partition","seq":%d,"index":%d,"admitted_ms":%[3]d,"started_ms":%[3]d,"synthesized_ms":%d,"prove_started_ms":%d,"ended_ms":%d,"pce":true}`+"\n",
					seq, i, p.Started.Milliseconds(), p.Synthesized.Milliseconds(), p.GPUStarted.Milliseconds(), p.Ended.Milliseconds())
			}
		}
		replay := simtest.Build(t, lines, nil, scenario.Flags{})
		if replay.Contention != contention {
			t.Errorf("the contention is fitted as %v, want %v", replay.Contention, contention)
		}
		simtest.WantSeconds(t, "synthesis alone", replay.Circuits[0].Typical.Synthesis, 29)
	}
}

func TestADaemonLogGivesItsJobsAndIsNotFittedTo(t *testing.T) {
	logs, _ := filepath.Glob("../cuzklog/testdata/daemon-synthetic-*.log")
	if len(logs) != 2 {
		t.Fatalf("found %q", logs)
	}
	for _, path := range logs {
		log, err := os.ReadFile(path)
		simtest.Check(t, err)
		s := simtest.Build(t, string(log), nil, scenario.Flags{})
		if r := simtest.Run(t, s); r.Completed != 3 || r.Partitions != 21 || s.Contention != engine.Contention || s.Circuits[0].TimesFrom != sim.Recorded {
			t.Errorf("%s: %+v", path, r)
		}
	}
}
