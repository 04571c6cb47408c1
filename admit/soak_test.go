package admit_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/offheap"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
	"github.com/headroom-go/headroom/internal/testkit/synth"
)

var soakLength = flag.Duration("soak", time.Second, "how long TestSoak runs")

const soakBudget = 24 * size.MiB

var errSoakFault = errors.New("injected fault")

// footprint is what a leak would show in. Descriptors and mappings are 0 where there is no /proc.
type footprint struct {
	goroutines, descriptors, mappings int
	offHeap, resident                 int64
	liveHeap, goRuntime               int64 // the second is all that the Go runtime holds
}

func readFootprint() footprint {
	debug.FreeOSMemory()
	fds, _ := os.ReadDir("/proc/self/fd")
	maps, _ := os.ReadFile("/proc/self/maps")
	resident, _ := host.Resident()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return footprint{
		runtime.NumGoroutine(), len(fds), bytes.Count(maps, []byte("\n")),
		offheap.Mapped(), resident, int64(m.HeapAlloc), int64(m.Sys - m.HeapReleased),
	}
}

func underRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func TestSoakEndsWhereItBegan(t *testing.T) {
	cfg := admit.DefaultConfig()
	cfg.TotalBudget, cfg.ParamCache, cfg.SynthesisSlots = soakBudget, t.TempDir(), 4
	cfg.EvictionMinIdle, cfg.MaxBypass = 20*time.Millisecond, 50*time.Millisecond
	cfg.Circuits = map[string]admit.Circuit{}
	for id, c := range map[string]struct {
		unit     int64
		priority budget.Priority
	}{"a": {2 << 20, budget.Normal}, "b": {3 << 19, budget.Normal}, "c": {2 << 20, budget.High}, "d": {1 << 17, budget.Critical}} {
		cfg.Circuits[id] = admit.Circuit{
			SRSFile: id + ".params", PCEFile: id + ".pce", PCESize: c.unit,
			WorkingSet: c.unit, EarlyRelease: c.unit / 2, Partitions: 3, Priority: c.priority,
		}
		lt.Is(t, synth.WriteSRS(filepath.Join(cfg.ParamCache, id+".params"), 4*c.unit), nil)
	}

	// The first round brings the runtime's threads and arenas to their working size.
	goroutines := goleak.IgnoreCurrent()
	soak(t, cfg, *soakLength/10)
	goleak.VerifyNone(t, goroutines)
	before := readFootprint()
	soak(t, cfg, *soakLength)
	goleak.VerifyNone(t, goroutines)
	after := readFootprint()
	t.Logf("before %+v\nafter  %+v", before, after)
	if after.descriptors > before.descriptors || after.offHeap != before.offHeap ||
		after.liveHeap > before.liveHeap+size.MiB || after.goRuntime > before.goRuntime+16*size.MiB {
		t.Error("something has leaked")
	}
	// The race detector's own memory grows with every goroutine that has ever run.
	if !underRaceDetector() && (after.mappings > before.mappings+32 || after.resident > before.resident+16*size.MiB) {
		t.Error("the process has grown")
	}
}

func soak(t *testing.T, cfg admit.Config, length time.Duration) {
	c, err := admit.Open(cfg, admit.WithLogger(slog.New(slog.DiscardHandler)), admit.WithTrace(io.Discard),
		admit.WithExtractor(func(_ context.Context, id string, w io.Writer) error {
			return synth.WritePCE(w, cfg.Circuits[id].PCESize)
		}))
	lt.Is(t, err, nil)
	ctx, cancel := context.WithTimeout(t.Context(), length)
	defer cancel()
	var partitions atomic.Int64
	var workers sync.WaitGroup
	for worker := range uint64(8) {
		workers.Go(func() {
			rng := rand.New(rand.NewPCG(worker, 0))
			pace := time.NewTicker(40 * time.Millisecond) // leaves the machine's other cores free
			defer pace.Stop()
			for ; ctx.Err() == nil; <-pace.C {
				err := soakStep(ctx, c, cfg, rng, &partitions)
				if err != nil && !errors.Is(err, errSoakFault) && !errors.Is(err, context.DeadlineExceeded) {
					t.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()

	s := c.Status()
	var done, loads, evictions, extractions int64
	for _, cs := range s.Circuits {
		done, extractions = done+cs.Jobs.Done, extractions+cs.Extractions
		loads, evictions = loads+cs.SRS.Loads.Count+cs.PCE.Loads.Count, evictions+cs.SRS.Evictions+cs.PCE.Evictions
	}
	t.Logf("%v: %d jobs done, %d partitions, %d loads, %d evictions, %d extractions, peak %s",
		length, done, partitions.Load(), loads, evictions, extractions, size.Format(s.Memory.PeakBytes))
	lt.Equal(t, "within the budget", s.Memory.PeakBytes <= soakBudget, true)
	lt.Is(t, c.Close(), nil)
	lt.Equal(t, "used after Close", c.Budget().Stats().Used, 0)
}

// soakStep does one random thing that a daemon or its operator might.
func soakStep(ctx context.Context, c *admit.Controller, cfg admit.Config, rng *rand.Rand, partitions *atomic.Int64) error {
	id := string(rune('a' + rng.IntN(4)))
	if rng.IntN(8) == 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, time.Duration(rng.IntN(20_000))*time.Microsecond)
		defer cancel()
	}
	switch rng.IntN(24) {
	case 0:
		return c.Budget().Resize(soakBudget - rng.Int64N(8*size.MiB))
	case 1:
		r, err := c.Budget().Acquire(ctx, rng.Int64N(8*size.MiB))
		r.Offer(func() bool { return rand.IntN(4) > 0 || c.Budget().Stats().Waiting == 0 })
		return err
	case 2:
		_ = os.Remove(filepath.Join(cfg.ParamCache, id+".pce")) // it may not have been extracted yet
		if err := c.Evict(id); !errors.Is(err, admit.ErrInUse) {
			return err
		}
		return nil
	case 3:
		// Preload reports a PCE that was removed under it.
		if err := c.Preload(ctx, id); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	case 4:
		_, err := c.Capacity(id)
		c.Status()
		return errors.Join(err, (*ledger.Ledger)(c.Budget()).Audit())
	}
	fault, half := rng.IntN(40), cfg.Circuits[id].WorkingSet/2
	return c.Run(ctx, admit.Job{ID: id, Circuit: id}, func(_ context.Context, g *admit.Grant) error {
		partitions.Add(1)
		early, earlyErr := g.EarlyBuffer(half)
		late, lateErr := g.Buffer(half >> (fault % 2))
		if err := errors.Join(earlyErr, lateErr); err != nil {
			return err
		}
		params := g.SRS().Bytes()
		for _, buf := range [][]byte{early, late} {
			for i := 0; i < len(buf); i += 4096 {
				if buf[i] != 0 {
					return fmt.Errorf("byte %d of a new buffer is not zero", i)
				}
				buf[i] = params[i] | 1
			}
		}
		g.Synthesized()
		g.TryGrow(4096)
		g.ProveStarted()
		late[0] = params[len(params)-1] // faults if either has been unmapped
		switch {
		case g.Partition() != 1 || fault > 1:
			return nil
		case fault == 0:
			panic(errSoakFault)
		}
		return errSoakFault
	})
}
