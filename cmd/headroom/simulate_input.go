package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/internal/trace"
)

// simFlags are the flags that simulate and plan share.
type simFlags struct {
	sim.Flags
	workload, config, html string
	asJSON                 bool
}

func (f *simFlags) register(cmd *cobra.Command, budgetUsage string) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Func("workload", "in place of a trace, `JOBS` that all arrive at 0, such as porep-32g:20,snap-32g:5", func(s string) error {
		f.workload = strings.TrimPrefix(f.workload+","+s, ",")
		return notEmpty(s)
	})
	flags.Func("budget", budgetUsage, func(s string) (err error) {
		f.Budget, err = size.ParseBudget(s)
		return err
	})
	flags.Func("config", "take settings and circuits from the daemon's config `FILE`", func(s string) error {
		f.config = s
		return notEmpty(s)
	})
	flags.Func("slots", "`N` partitions may be in synthesis at once (default 18)", positive(&f.Slots))
	flags.Func("gpus", "`N` GPUs, each serving one partition at a time (default 1)", positive(&f.GPUs))
	flags.Func("pce", "when to use PCEs: `MODE` is auto, always or never (default auto)", func(s string) error {
		var mode admit.PCEMode
		err := mode.UnmarshalText([]byte(s))
		f.Mode = engine.Mode(mode)
		return err
	})
	flags.BoolVar(&f.Warm, "warm", false, "start with the SRS and PCE loaded")
	flags.BoolVar(&f.Extract, "extract", false, "start with no PCE files, so that they must be extracted")
	flags.Func("html", "also write a page with charts to `FILE`", func(s string) error {
		f.html = s
		return notEmpty(s)
	})
	flags.BoolVar(&f.asJSON, "json", false, "print the result as JSON")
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
	trace    *workload.Trace
	subject  string
	warnings []string
}

// load reads what the command line names, and prints the warnings.
func (f *simFlags) load(cmd *cobra.Command, args []string) (in simInput, err error) {
	switch {
	case f.Warm && f.Extract:
		return in, usageErrorf("--warm starts with the PCE loaded and --extract with none: give one of them")
	case f.workload != "" && len(args) > 0:
		return in, usageErrorf("give a trace or --workload, not both")
	case f.workload != "":
		in.subject = f.workload
		in.trace, err = parseWorkload(f.workload)
	default:
		in.trace, in.subject, err = readTrace(cmd.InOrStdin(), args)
	}
	if err != nil {
		return in, err
	}
	for _, input := range append([]string{f.config}, args...) {
		if sameFile(input, f.html) {
			return in, usageErrorf("--html would overwrite %s", text.Show(input))
		}
	}
	in.warnings = in.trace.Warnings

	var cfg *sim.ConfigFile
	if f.config != "" {
		if cfg, err = sim.LoadConfig(f.config); err != nil {
			return in, err
		}
		for _, w := range cfg.Warnings {
			in.warnings = append(in.warnings, text.Show(f.config)+": "+w)
		}
	}
	in.Scenario, err = sim.Build(in.trace, cfg, f.Flags)
	switch {
	case f.workload != "" && errors.Is(err, admit.ErrUnknownCircuit):
		return in, usageErrorf("--workload: %w", err)
	case err != nil:
		return in, fmt.Errorf("%s: %w", text.Show(in.subject), err)
	}
	in.warnings = append(in.warnings, in.Warnings...)
	for _, w := range in.warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "headroom: warning:", text.Show(w))
	}
	return in, nil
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

// parseWorkload reads "porep-32g:20,snap-32g:5". The jobs arrive in the order written.
func parseWorkload(list string) (*workload.Trace, error) {
	t := &workload.Trace{
		Source:   workload.JobLines,
		Settings: trace.Header{Reserve: workload.Unknown, MinIdle: workload.Unknown, MaxBypass: workload.Unknown},
	}
	for item := range strings.SplitSeq(list, ",") {
		colon := strings.LastIndexByte(item, ':')
		var count int
		if colon < 1 || positive(&count)(item[colon+1:]) != nil {
			return nil, usageErrorf("--workload: %q is not a circuit and a count of at least 1, such as porep-32g:20", item)
		}
		if count > workload.MaxJobs-len(t.Jobs) {
			return nil, usageErrorf("--workload: more than %d jobs, the limit for a simulation", workload.MaxJobs)
		}
		t.Jobs = slices.Grow(t.Jobs, count)
		for range count {
			t.Jobs = append(t.Jobs, workload.Arrival{ID: "job-" + strconv.Itoa(len(t.Jobs)+1), Circuit: item[:colon], Ended: workload.Unknown})
		}
	}
	return t, nil
}
