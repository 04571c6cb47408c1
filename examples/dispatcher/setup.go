package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/synth"
	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/srs"
)

const (
	porep, snap, winning = "porep-32g", "snap-32g", "winning-32g"
	realParams           = "params"
)

// mix is the order in which jobs are submitted.
var mix = []string{porep, snap, porep, winning, snap, porep, snap, winning, porep, snap, porep, winning}

// paces are a hundredth of the real times, with the PCE.
var paces = map[string]struct{ synthesis, gpu time.Duration }{
	porep:      {290 * time.Millisecond, 36 * time.Millisecond},
	snap:       {180 * time.Millisecond, 22 * time.Millisecond},
	winning:    {500 * time.Microsecond, 7 * time.Millisecond},
	realParams: {100 * time.Millisecond, 10 * time.Millisecond},
}

type demo struct {
	config  admit.Config
	options []admit.Option
	jobs    []admit.Job
	factor  float64
	guarded guardedSRS
}

type flags struct {
	params, dir, trace, only string
	jobs                     int
	scale                    int64
}

// run is the whole program, and returns its exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	stderr = &lockedWriter{w: stderr}
	d, f := &demo{config: admit.DefaultConfig()}, flags{}
	d.config.TotalBudget = 512 * size.MiB

	set := flag.NewFlagSet("dispatcher", flag.ContinueOnError)
	set.SetOutput(stderr)
	set.Func("budget", "memory budget: a `size`, or auto (default 512MiB)", func(s string) (err error) {
		if d.config.TotalBudget = admit.Auto; !strings.EqualFold(strings.TrimSpace(s), "auto") {
			d.config.TotalBudget, err = size.ParseBudget(s)
		}
		return err
	})
	set.StringVar(&f.params, "params", "", "add a circuit, and two jobs, that use this Groth16 parameter `file`")
	set.Float64Var(&d.factor, "overuse", 1, "make each partition really use this `factor` times its estimate")
	set.BoolVar(&d.config.Adaptive, "adaptive", true, "follow the host and correct the estimates")
	set.StringVar(&d.config.StateFile, "state", "", "remember measured use and deaths in this `file`")
	set.StringVar(&d.config.SharedBudget, "shared", "", "share the budget with others that name this `folder`")
	set.IntVar(&f.jobs, "jobs", len(mix), "how many jobs to submit")
	set.StringVar(&f.only, "only", "", "submit jobs of this `circuit` alone, such as porep-32g")
	set.Int64Var(&f.scale, "scale", 256, "divide the real sizes by this")
	set.StringVar(&f.dir, "dir", "", "keep the scaled files in this `folder`, and reuse them")
	set.StringVar(&f.trace, "trace", "", "record the run to this `file`, for headroom simulate")
	if err := set.Parse(args); errors.Is(err, flag.ErrHelp) {
		return 0
	} else if err != nil {
		return 2
	}
	if err := f.check(set.Args(), d.factor); err != nil {
		fmt.Fprintln(stderr, "dispatcher:", err)
		return 2
	}
	if err := d.run(ctx, f, stdout, stderr); err != nil {
		for line := range strings.Lines(err.Error()) {
			fmt.Fprintln(stderr, "dispatcher:", text.Show(strings.TrimSuffix(line, "\n")))
		}
		return 1
	}
	return 0
}

func (f flags) check(rest []string, factor float64) error {
	switch {
	case len(rest) > 0:
		return fmt.Errorf("unexpected argument %q", rest[0])
	case !(factor >= 1 && factor <= 16):
		return fmt.Errorf("-overuse %v: must be from 1 to 16", factor)
	case f.jobs < 0 || f.jobs > 100_000:
		return fmt.Errorf("-jobs %d: must be from 0 to 100000", f.jobs)
	case f.scale < 1 || f.scale > 65536:
		return fmt.Errorf("-scale %d: must be from 1 to 65536", f.scale)
	}
	return nil
}

func (d *demo) run(ctx context.Context, f flags, stdout, stderr io.Writer) (err error) {
	d.options = append(d.options, admit.WithLogger(slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))))
	builtin := d.config.Circuits
	d.config.Circuits = map[string]admit.Circuit{}
	for i := range f.jobs {
		d.addJob(cmp.Or(f.only, mix[i%len(mix)]))
	}
	if f.params != "" {
		if err := d.addParams(f.params); err != nil {
			return err
		}
	}
	if f.trace != "" {
		out, createErr := os.Create(f.trace)
		if createErr != nil {
			return createErr
		}
		defer func() { err = errors.Join(err, out.Close()) }()
		d.options = append(d.options, admit.WithTrace(out))
	}
	if f.dir == "" {
		if f.dir, err = os.MkdirTemp("", "headroom-dispatcher-"); err != nil {
			return err
		}
		defer os.RemoveAll(f.dir)
	} else if err := os.MkdirAll(f.dir, 0o755); err != nil {
		return err
	}
	d.config.ParamCache = f.dir
	// Time runs a hundred times as fast here.
	d.config.EvictionMinIdle /= 100
	d.config.MaxBypass /= 100
	for _, id := range []string{porep, snap, winning} {
		if err := d.addScaled(id, builtin[id], f.scale, stderr); err != nil {
			return err
		}
	}
	// Only the built-in loader refuses a damaged file before anything is evicted for it.
	if info, err := srs.Inspect(filepath.Join(f.dir, d.config.Circuits[guardedCircuit].SRSFile)); err == nil && !info.VerifyingKey {
		d.options = append(d.options, admit.WithSRSLoader(d.guarded.loader(), guardedCircuit))
	}
	return d.dispatch(ctx, stdout, stderr)
}

func (d *demo) addJob(circuit string) {
	name, _, _ := strings.Cut(circuit, "-")
	d.jobs = append(d.jobs, admit.Job{ID: fmt.Sprintf("%s-%d", name, len(d.jobs)+1), Circuit: circuit})
}

// addScaled adds a built-in circuit at a smaller scale, and writes its files. They are
// named for the scale, so that they cannot be taken for, or replace, the real ones.
func (d *demo) addScaled(id string, c admit.Circuit, scale int64, progress io.Writer) error {
	stem := fmt.Sprintf("synthetic-%s-1in%d", id, scale)
	d.config.Circuits[id] = admit.Circuit{
		SRSFile: stem + ".params", PCEFile: stem + ".pce",
		WorkingSet: c.WorkingSet / scale, EarlyRelease: c.EarlyRelease / scale,
		Partitions: c.Partitions, Priority: c.Priority,
	}
	write := func(name string, bytes int64, write func(string, int64) error) error {
		path := filepath.Join(d.config.ParamCache, name)
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		fmt.Fprintf(progress, "writing %s (%s)\n", name, size.Format(bytes))
		if err := write(path+".tmp", bytes); err != nil {
			return err
		}
		return os.Rename(path+".tmp", path)
	}
	if err := write(stem+".params", c.SRSSize/scale, synth.WriteSRS); err != nil {
		return err
	}
	return write(stem+".pce", c.PCESize/scale, synth.WritePCEFile)
}

func (d *demo) addParams(path string) error {
	if _, err := srs.Inspect(path); err != nil {
		return err
	}
	path, err := filepath.Abs(path)
	d.config.Circuits[realParams] = admit.Circuit{SRSFile: path, WorkingSet: 16 * size.MiB, EarlyRelease: 12 * size.MiB, Partitions: 4}
	d.addJob(realParams)
	d.addJob(realParams)
	return err
}

// overuse takes, on the Go heap, memory that the controller is not told of, until release is called.
func (d *demo) overuse(workingSet int64) (release func()) {
	hidden := make([]byte, int64(float64(workingSet)*(d.factor-1)))
	fill(hidden, []byte{1})
	return func() { runtime.KeepAlive(hidden) }
}

// lockedWriter lets the log and the jobs' progress share a stream.
type lockedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (l *lockedWriter) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.w.Write(p)
}
