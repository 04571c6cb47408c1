//go:build linux && !race

package realmem

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/offheap"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/synth"
)

const (
	budget     = 256 * size.MiB
	workingSet = 16 * size.MiB
	childEnv   = "HEADROOM_REALMEM_CHILD"
)

// A workload is what a child does: all its jobs, of four partitions each, are submitted at once.
type workload struct {
	Dir, StateFile string
	Jobs           int
	Factors        []float64 // real use over the estimate, for each circuit
	OnHeap         bool
	Hold           time.Duration // how long a partition keeps its memory after touching it
	Fixed          bool          // adaptive = false
	Die            bool          // be killed in the first partition
}

type outcome struct {
	Idle, Peak, Total int64 // RSS after Open, peak RSS, and the budget
	Took, CPU         time.Duration
}

func (o outcome) ratio() float64 { return float64(o.Peak-o.Idle) / budget }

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
		cfg.Circuits[fmt.Sprint(i)] = admit.Circuit{SRSFile: "srs.params", WorkingSet: workingSet, Partitions: 4}
	}
	c, err := admit.Open(cfg, admit.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	o := outcome{Idle: procStatus("VmRSS"), Total: c.Budget().Stats().Total}
	start, startCPU := time.Now(), cpuTime()
	errs := make([]error, w.Jobs)
	var wg sync.WaitGroup
	for i := range w.Jobs {
		circuit := i % len(w.Factors)
		wg.Go(func() {
			errs[i] = c.Run(context.Background(), admit.Job{Circuit: fmt.Sprint(circuit)}, func(context.Context, *admit.Grant) error {
				return w.partition(int64(w.Factors[circuit] * workingSet))
			})
		})
	}
	wg.Wait()
	o.Took, o.CPU, o.Peak = time.Since(start), cpuTime()-startCPU, procStatus("VmHWM")
	return errors.Join(append(errs, c.Close(), json.NewEncoder(os.Stdout).Encode(o))...)
}

func (w workload) partition(n int64) error {
	if w.Die {
		return syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	var memory []byte
	if w.OnHeap {
		memory = make([]byte, n)
	} else {
		region, err := offheap.Alloc(n)
		if err != nil {
			return err
		}
		defer func() { _ = region.Free() }()
		memory = region.Bytes()
	}
	for i := 0; i < len(memory); i += 4096 {
		memory[i] = 1
	}
	time.Sleep(w.Hold) // this is the work itself, not a wait for another goroutine
	runtime.KeepAlive(memory)
	return nil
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

func cpuTime() time.Duration {
	var u syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &u)
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}
