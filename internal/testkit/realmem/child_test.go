//go:build linux && !race

package realmem

import (
	"cmp"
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
	"strconv"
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
	proverEnv  = "HEADROOM_REALMEM_PROVER"
)

// A workload is what a child does: all its jobs, of four partitions each, are submitted at once.
type workload struct {
	Dir, StateFile     string
	Jobs               int
	Budget, WorkingSet int64     // 0 for the usual
	Key                int64     // the charge for a key that takes nothing; 0 for a real one of 16 MiB
	QuietStart         int       // this many partitions run one at a time first
	Reclaim            bool      // with malloc_trim
	Factors            []float64 // real use over the estimate, for each circuit
	Memory             memory
	shape
	Fixed   bool // adaptive = false
	Handles bool // use Submit, not Run
	Die     bool // be killed in the first partition

	Queue *fullQueue // if it is set, it runs in place of all that
}

// A memory is where a partition takes its bytes from.
type memory string

const (
	heap  memory = "heap"
	pages memory = "pages" // a mapping, as a C allocator would make
	huge  memory = "huge"  // one of huge pages, which is several times as quick to touch

	stacks   memory = "stacks" // of goroutines, as in gnark
	malloced memory = "malloc"
	process  memory = "process" // a child's, started with plain os/exec
)

// These are set if there is cgo.
var (
	useMalloc  func(n int, work func() error) error
	trimMalloc func()
)

var memories = []memory{heap, pages}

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
	Measured          int64 // of the first circuit, at the end
	Unexplained       int64 // when the most ran at once
	LateAtOnce        int   // the most that did, among the later half of the partitions
	Log               string
}

func (o outcome) ratio() float64 { return float64(o.Peak-o.Idle) / float64(o.Total) }

func (o outcome) String() string {
	return fmt.Sprintf("peak RSS is %.2f times the budget, %d ran at once, %s measured, %s unexplained",
		o.ratio(), o.LateAtOnce, size.Format(o.Measured), size.Format(o.Unexplained))
}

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
	if n, err := strconv.Atoi(os.Getenv(proverEnv)); err == nil {
		if huge.use(n, 0, func() error { time.Sleep(2 * life); return nil }) != nil {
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
	if w.Queue != nil {
		return w.Queue.run()
	}
	cfg := admit.EmptyConfig()
	w.WorkingSet = cmp.Or(w.WorkingSet, workingSet)
	cfg.TotalBudget, cfg.ParamCache, cfg.Adaptive, cfg.StateFile = cmp.Or(w.Budget, budget), w.Dir, !w.Fixed, w.StateFile
	for i := range w.Factors {
		cfg.Circuits[fmt.Sprint(i)] = admit.Circuit{SRSFile: "srs.params", WorkingSet: w.WorkingSet, EarlyRelease: w.WorkingSet * 3 / 4, Partitions: partitions}
	}
	var log strings.Builder
	options := []admit.Option{admit.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))}
	if w.Reclaim {
		options = append(options, admit.WithReclaim(trimMalloc))
	}
	if w.Key > 0 {
		options = append(options, admit.WithSRSLoader(&admit.Loader[int]{
			Size: func(admit.File) int64 { return w.Key },
			Load: func(context.Context, admit.File) (int, error) { return 0, nil },
		}))
	}
	c, err := admit.Open(cfg, options...)
	if err != nil {
		return err
	}
	o := outcome{Idle: procStatus("VmRSS"), Total: c.Budget().Stats().Total}
	for range w.QuietStart {
		if err := c.Run(context.Background(), admit.Job{Circuit: "0", Partitions: 1}, func(_ context.Context, g *admit.Grant) error {
			return w.partition(g, int(w.Factors[0]*float64(w.WorkingSet)), w.shape)
		}); err != nil {
			return err
		}
	}
	start, seen := time.Now(), &census{early: w.Jobs * partitions / 2}
	errs := make([]error, w.Jobs)
	var wg sync.WaitGroup
	for i := range w.Jobs {
		wg.Go(func() { errs[i] = w.job(c, i, seen) })
	}
	wg.Wait()
	o.Took, o.CPU, o.Peak = time.Since(start), cpuTime()-loadedCPU(), procStatus("VmHWM")
	if w.Jobs > 0 {
		o.Measured = c.Status().Circuits[0].MeasuredBytes
	}
	errs = append(errs, c.Close())
	o.LateAtOnce, o.Unexplained, o.Log = seen.most, seen.unexplained, log.String()
	return errors.Join(append(errs, json.NewEncoder(os.Stdout).Encode(o))...)
}

// A census is what the later half of the partitions saw, by when the circuit should have been measured.
type census struct {
	mu                   sync.Mutex
	early, running, most int
	unexplained          int64
}

func (s *census) enter(c *admit.Controller) (leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running, s.early = s.running+1, s.early-1; s.early < 0 && s.running > s.most {
		s.most, s.unexplained = s.running, c.Status().Memory.UnexplainedBytes
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.running--
	}
}

func cpuTime() time.Duration { return trace.Busy() * time.Duration(runtime.GOMAXPROCS(0)) }

// loadedCPU is the CPU time when the first partition started, and so after its SRS was loaded.
var loadedCPU = sync.OnceValue(cpuTime)

func (w workload) job(c *admit.Controller, i int, seen *census) error {
	circuit := i % len(w.Factors)
	job := admit.Job{Circuit: fmt.Sprint(circuit)}
	prove := func(_ context.Context, g *admit.Grant) error {
		loadedCPU()
		defer seen.enter(c)()
		s := w.shape
		if s.Uneven {
			s = s.times(0.5 + rand.New(rand.NewPCG(uint64(i), uint64(g.Partition()))).Float64())
		}
		return w.partition(g, int(w.Factors[circuit]*float64(w.WorkingSet)), s)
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
	switch m {
	case stacks:
		return useStacks(n, work)
	case malloced:
		return useMalloc(n, work)
	case process:
		cmd := exec.Command(os.Args[0])
		cmd.Env = []string{proverEnv + "=" + strconv.Itoa(n)}
		return cmd.Run()
	}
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

func useStacks(n int, work func() error) error {
	const stack = 64 * size.KiB
	var filled, ended sync.WaitGroup
	done := make(chan struct{})
	for range n / stack {
		filled.Add(1)
		ended.Go(func() {
			var frame [stack - 4*size.KiB]byte
			for i := 0; i < len(frame); i += 4096 {
				frame[i] = 1
			}
			filled.Done()
			<-done
			runtime.KeepAlive(&frame)
		})
	}
	filled.Wait()
	defer ended.Wait()
	defer close(done)
	return work()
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
