package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

// simFlags are the flags that simulate and plan share.
type simFlags struct {
	scenario.Flags
	workload, config, html string
	lasting                time.Duration
	asJSON                 bool
}

func (f *simFlags) register(cmd *cobra.Command, budgetUsage string) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Func("workload", "`JOBS` that arrive at 0 (porep-32g:20,snap-32g:5) or at a rate (porep-32g:8/h); rates may be added to a trace", func(s string) error {
		f.workload = strings.TrimPrefix(f.workload+","+s, ",")
		return notEmpty(s)
	})
	flags.Func("for", "the `DURATION` for which jobs arrive at a rate (default: as long as the trace's do)", positiveTime(&f.lasting))
	flags.Func("deadline", "`CIRCUIT=DURATION` that its jobs may take, or 0 for any; repeatable (default 30m for WindowPoSt, 30s for WinningPoSt)", f.addDeadline)
	flags.Func("budget", budgetUsage, func(s string) (err error) {
		f.Budget, err = size.ParseBudget(s)
		return err
	})
	flags.Func("config", "take settings and circuits from the daemon's config `FILE`", func(s string) error {
		f.config = s
		return notEmpty(s)
	})
	flags.Func("slots", "`N` partitions may be in synthesis at once (default 18)", positive(&f.Slots))
	flags.Func("gpus", "`N` GPUs (default 1)", positive(&f.GPUs))
	flags.Func("pce", "when to use PCEs: `MODE` is auto, always or never (default auto)", func(s string) error {
		var mode admit.PCEMode
		err := mode.UnmarshalText([]byte(s))
		f.Mode = engine.Mode(mode)
		return err
	})
	flags.BoolVar(&f.Warm, "warm", false, "start with the SRS and PCE loaded, and the circuits measured")
	flags.BoolVar(&f.Extract, "extract", false, "start with no PCE files, so that they must be extracted")
	flags.Func("html", "also write a page with charts to `FILE`", func(s string) error {
		f.html = s
		return notEmpty(s)
	})
	flags.BoolVar(&f.asJSON, "json", false, "print the result as JSON")
}

func (f *simFlags) addDeadline(s string) error {
	equals := strings.LastIndexByte(s, '=')
	if equals < 1 {
		return errors.New("give a circuit and a time, such as wpost-32g=20m")
	}
	within, err := size.ParseDuration(s[equals+1:])
	f.Deadlines = append(f.Deadlines, scenario.Deadline{Circuit: s[:equals], Within: within})
	return err
}

func positiveTime(d *time.Duration) func(string) error {
	return func(s string) (err error) {
		if *d, err = size.ParseDuration(s); err == nil && *d <= 0 {
			return errors.New("it must be more than 0")
		}
		return err
	}
}

func notEmpty(s string) error {
	if strings.TrimSpace(s) == "" {
		return errors.New("it needs a value")
	}
	return nil
}

func positive(n *int) func(string) error {
	return func(s string) (err error) {
		if *n, err = strconv.Atoi(strings.TrimSpace(s)); err != nil || *n < 1 {
			return errors.New("give a whole number, at least 1")
		}
		return nil
	}
}

// A simInput is a scenario and what it was made from.
type simInput struct {
	*sim.Scenario
	trace        *workload.Trace
	config       *scenario.ConfigFile // nil without --config
	span         time.Duration        // for which jobs arrive
	disagreement string               // if the trace is a recording that does not replay
	subject      string
	warnings     []string
}

// load reads what the command line names, and prints the warnings.
func (f *simFlags) load(cmd *cobra.Command, args []string) (in simInput, err error) {
	if f.Warm && f.Extract {
		return in, usageErrorf("--warm starts with the PCE loaded and --extract with none: give one of them")
	}
	if err := f.readJobs(&in, cmd.InOrStdin(), args); err != nil {
		return in, err
	}
	for _, input := range append([]string{f.config}, args...) {
		if sameFile(input, f.html) {
			return in, usageErrorf("--html would overwrite %s", text.Show(input))
		}
	}

	if f.config != "" {
		cfg, err := scenario.LoadConfig(f.config)
		if err != nil {
			return in, err
		}
		in.config = cfg
		cfg.Damage = func(id string, kind engine.Kind, status admit.FileStatus) string {
			if file := diagnoseFile(status, fileKinds[kind], isBuiltin(cfg.Config, id)); file.State == stateDamaged {
				return file.Detail
			}
			return ""
		}
		for _, w := range cfg.Warnings {
			in.warnings = append(in.warnings, text.Show(f.config)+": "+w)
		}
	}
	in.Scenario, err = scenario.Build(in.trace, in.config, f.Flags)
	switch {
	case errors.As(err, new(*scenario.FlagError)):
		return in, usageError{err}
	case err != nil:
		return in, fmt.Errorf("%s: %w", text.Show(in.subject), err)
	}
	in.warnings = append(in.warnings, in.Warnings...)
	for _, w := range in.warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "headroom: warning:", text.Show(w))
	}
	return in, nil
}

// readJobs reads the trace, and adds the jobs of --workload.
func (f *simFlags) readJobs(in *simInput, stdin io.Reader, args []string) (err error) {
	var list workload.List
	if f.workload != "" {
		if list, err = workload.ParseList(f.workload); err != nil {
			return usageErrorf("--workload: %w", err)
		}
	}
	switch rates := list.Rates(); {
	case len(args) > 0 && rates < len(list):
		return usageErrorf("give a trace or counts of jobs, not both; only rates, such as porep-32g:8/h, can be added to a trace")
	case f.lasting > 0 && rates == 0 && f.Fill == "":
		return usageErrorf("--for needs a rate, such as --workload porep-32g:8/h")
	case len(args) == 0 && list != nil:
		in.trace = workload.Empty()
	default:
		if in.trace, in.subject, err = readTrace(stdin, args); err != nil {
			return err
		}
	}
	in.span = cmp.Or(f.lasting, in.trace.Span())
	if in.span == 0 && (list.Rates() > 0 || f.Fill != "") {
		return usageErrorf("say for how long jobs arrive, as in --for 24h")
	}
	in.warnings = in.trace.Warnings
	if d := scenario.Check(in.trace); d != nil {
		in.disagreement = fmt.Sprintf("The replay disagrees with its recording, so do not rely on it: with the recorded settings it takes %s and %s, where the daemon took %s and %s.",
			duration(d.Replayed), plural(d.ReplayedLoads, "load"), duration(d.Recorded), plural(d.RecordedLoads, "load"))
		in.warnings = append(in.warnings, in.disagreement)
	}
	if list == nil {
		return nil
	}
	if in.trace, err = in.trace.With(list, in.span); err != nil {
		return usageErrorf("--workload: %w", err)
	}
	if in.subject != "" {
		in.subject += " and "
	}
	in.subject += f.workload
	if list.Rates() > 0 {
		in.subject += " for " + duration(in.span)
	}
	return nil
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}

func readTrace(stdin io.Reader, args []string) (t *workload.Trace, name string, err error) {
	if len(args) == 0 && !isPiped(stdin) {
		return nil, "", usageErrorf("give a trace, or a workload such as --workload porep-32g:20")
	}
	if len(args) == 0 || args[0] == "-" {
		t, err = workload.Read(stdin, "standard input")
		return t, "standard input", err
	}
	f, err := os.Open(args[0])
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", text.Show(args[0]), errors.Unwrap(err))
	}
	defer f.Close()
	t, err = workload.Read(f, args[0])
	return t, args[0], err
}

// isPiped is false for a terminal and for the null device.
func isPiped(stdin io.Reader) bool {
	f, ok := stdin.(*os.File)
	if !ok {
		return true
	}
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice == 0
}
