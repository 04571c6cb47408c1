//go:build linux && !race

package realmem

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/offheap"
	"github.com/headroom-go/headroom/internal/testkit/synth"
	"github.com/headroom-go/headroom/internal/trace"
)

const (
	budget     = 256 * size.MiB
	workingSet = 16 * size.MiB
	partitions = 4
	childEnv   = "HEADROOM_REALMEM_CHILD"
)

// A workload is what a child does: all its jobs, of four partitions each, are submitted at once.
type workload struct {
	Dir, StateFile string
	Jobs           int
	Factors        []float64 // real use over the estimate, for each circuit
	Memory         memory
	shape
	Fixed   bool // adaptive = false
	Handles bool // use Submit, not Run
	Die     bool // be killed in the first partition
}

// A memory is where a partition takes its bytes from.
type memory string

const (
	heap  memory = "heap"
	pages memory = "pages" // a mapping, as a C allocator would make
	huge  memory = "huge"  // one of huge pages, which is several times as quick to touch
)

var memories = []memory{heap, pages, huge}

// A shape is a partition's life: it waits, touches its memory, keeps it, and frees it.
type shape struct {
	Before, Ramp, Hold time.Duration
	Early              bool // three quarters are the early part, and the rest is kept for Hold again
	Uneven             bool // each partition's times are from half to one and a half times these
}

func (s shape) times(pace float64) shape {
	for _, d := range []*time.Duration{&s.Before, &s.Ramp, &s.Hold} {
		*d = time.Duration(float64(*d) * pace)
	}
	s.Hold = max(s.Hold, life) // a shorter peak is the safety margin's job
	return s
}

type outcome struct {
	Idle, Peak, Total int64 // RSS after Open, peak RSS, and the budget
	Took, CPU         time.Duration
	Charged           []int64 // for a partition of each circuit, at the end
}

func (o outcome) ratio() float64 { return float64(o.Peak-o.Idle) / budget }

func (o *outcome) add(p outcome) { o.CPU, o.Took = o.CPU+p.CPU, o.Took+p.Took }

func (o outcome) percentOfCore() float64 { return 100 * float64(o.CPU) / float64(o.Took) }

func TestMain(m *testing.M) {
	if spec := os.Getenv(childEnv); spec != "" {
		if err := child(spec); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

func (w workload) start(tb testing.TB) ([]byte, error) {
	w.Dir = tb.TempDir()
	if err := synth.WriteSRS(filepath.Join(w.Dir, "srs.params"), 16*size.MiB); err != nil {
		tb.Fatal(err)
	}
	spec, _ := json.Marshal(w)
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), childEnv+"="+string(spec)), os.Stderr
	return cmd.Output()
}

func (w workload) run(tb testing.TB) (o outcome) {
	tb.Helper()
	out, err := w.start(tb)
	if err := errors.Join(err, json.Unmarshal(out, &o)); err != nil {
		tb.Fatal(err)
	}
	return o
}

func child(spec string) error {
	var w workload
	if err := json.Unmarshal([]byte(spec), &w); err != nil {
		return err
	}
	cfg := admit.DefaultConfig()
	cfg.TotalBudget, cfg.ParamCache, cfg.Adaptive, cfg.StateFile = budget, w.Dir, !w.Fixed, w.StateFile
	for i := range w.Factors {
		cfg.Circuits[fmt.Sprint(i)] = admit.Circuit{SRSFile: "srs.params", WorkingSet: workingSet, EarlyRelease: workingSet * 3 / 4, Partitions: partitions}
	}
	c, err := admit.Open(cfg, admit.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	o := outcome{Idle: procStatus("VmRSS"), Total: c.Budget().Stats().Total}
	start := time.Now()
	errs := make([]error, w.Jobs)
	var wg sync.WaitGroup
	for i := range w.Jobs {
		wg.Go(func() { errs[i] = w.job(c, i) })
	}
	wg.Wait()
	o.Took, o.CPU, o.Peak = time.Since(start), cpuTime()-loadedCPU(), procStatus("VmHWM")
	for _, s := range c.Status().Circuits {
		if s.Jobs.Done > 0 {
			o.Charged = append(o.Charged, s.ChargedBytes)
		}
	}
	return errors.Join(append(errs, c.Close(), json.NewEncoder(os.Stdout).Encode(o))...)
}

func cpuTime() time.Duration { return trace.Busy() * time.Duration(runtime.GOMAXPROCS(0)) }

// loadedCPU is the CPU time when the first partition started, and so after its SRS was loaded.
var loadedCPU = sync.OnceValue(cpuTime)

func (w workload) job(c *admit.Controller, i int) error {
	circuit := i % len(w.Factors)
	job := admit.Job{Circuit: fmt.Sprint(circuit)}
	prove := func(_ context.Context, g *admit.Grant) error {
		loadedCPU()
		s := w.shape
		if s.Uneven {
			s = s.times(0.5 + rand.New(rand.NewPCG(uint64(i), uint64(g.Partition()))).Float64())
		}
		return w.partition(g, int(w.Factors[circuit]*workingSet), s)
	}
	if !w.Handles {
		return c.Run(context.Background(), job, prove)
	}
	h, err := c.Submit(job)
	if err != nil {
		return err
	}
	var running errgroup.Group
	for range partitions {
		g, err := h.Next(context.Background())
		if err != nil {
			return err
		}
		running.Go(func() error {
			defer g.Release()
			return prove(context.Background(), g)
		})
	}
	return running.Wait()
}

// partition uses n bytes. Its sleeps are the work itself, not waits for another goroutine.
func (w workload) partition(g *admit.Grant, n int, s shape) error {
	if w.Die {
		return syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	time.Sleep(s.Before)
	hold := func() error {
		time.Sleep(s.Hold)
		return nil
	}
	switch {
	case s.Early:
		return w.Memory.use(n/4, 0, func() error {
			err := w.Memory.use(n-n/4, s.Ramp, hold)
			g.ProveStarted()
			return errors.Join(err, hold())
		})
	default:
		return w.Memory.use(n, s.Ramp, hold)
	}
}

// use touches n bytes evenly over the ramp, and frees them after the work.
func (m memory) use(n int, ramp time.Duration, work func() error) error {
	bytes, free, err := m.take(n)
	if err != nil {
		return err
	}
	start := time.Now()
	for i := 0; i < n; i += 4096 {
		if i%size.MiB == 0 {
			time.Sleep(time.Until(start.Add(ramp * time.Duration(i) / time.Duration(n))))
		}
		bytes[i] = 1
	}
	err = work()
	runtime.KeepAlive(bytes)
	return errors.Join(err, free())
}

func (m memory) take(n int) (bytes []byte, free func() error, err error) {
	switch m {
	case pages:
		bytes, err = syscall.Mmap(-1, 0, n, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
		return bytes, func() error { return syscall.Munmap(bytes) }, err
	case huge:
		region, err := offheap.Alloc(int64(n))
		if err != nil {
			return nil, nil, err
		}
		return region.Bytes(), region.Free, nil
	default:
		return make([]byte, n), func() error { return nil }, nil
	}
}

func procStatus(key string) (bytes int64) {
	status, _ := os.ReadFile("/proc/self/status")
	for line := range strings.Lines(string(status)) {
		if _, err := fmt.Sscanf(line, key+": %d kB", &bytes); err == nil {
			return bytes * size.KiB
		}
	}
	panic("no " + key + " in /proc/self/status")
}
