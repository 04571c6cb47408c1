package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

// defaultCircuit is that of the lines that name none.
const defaultCircuit = "default"

type runFlags struct {
	budget, config, state, trace string
	workingSet                   int64
	jobs                         int
}

func newRunCommand() *cobra.Command {
	f := runFlags{workingSet: admit.Auto, jobs: runtime.NumCPU()}
	cmd := &cobra.Command{
		Use:   "run [FILE]",
		Short: "Run a list of commands, as many at once as fit in memory",
		Long: `Run the commands in FILE, or on standard input, as many at once as fit in memory.

A line is a shell command, or a JSON object such as {"circuit":"a","argv":["prove","in.json"]},
whose argv goes through no shell. Commands of one circuit are expected to be of one size.

A command may be run more than once: when memory runs short, the youngest is killed and run again
later. Only the output of its last run is printed, whole, when that ends. A command that
fails does not stop the others, and gives exit status 1.`,
		Example: "  headroom run --budget 64GiB < proofs.txt",
		Args:    cobra.MaximumNArgs(1),
		RunE:    f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Func("budget", "the `SIZE` that all commands may use together (default auto: the host's limit less a margin)", func(s string) error {
		f.budget = s
		return new(admit.Config).SetTotalBudget(s)
	})
	flags.Func("working-set", "the `SIZE` of one command, unless the config gives its circuit's (default auto: measure it)", func(s string) (err error) {
		if f.workingSet = admit.Auto; text.Fold(s) == "auto" {
			return nil
		}
		if f.workingSet, err = size.ParseMemory(s); err == nil && f.workingSet == 0 {
			err = errors.New("give a size above 0, or auto")
		}
		return err
	})
	flags.Func("jobs", "run at most `N` at once (default the number of CPUs)", positive(&f.jobs))
	file := func(name, usage string, path *string) {
		flags.Func(name, usage, func(s string) error {
			*path = s
			return notEmpty(s)
		})
	}
	file("config", "take settings and circuits from `FILE`", &f.config)
	file("state", "remember measured sizes in `FILE`, for the next run", &f.state)
	file("trace", "record the run in `FILE`, for simulate and plan", &f.trace)
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, args []string) (err error) {
	for _, input := range append([]string{f.config}, args...) {
		if sameFile(input, f.trace) || sameFile(input, f.state) {
			return usageErrorf("--trace or --state would overwrite %s", text.Show(input))
		}
	}
	commands, err := readCommands(cmd, args)
	if err != nil {
		return err
	}
	cfg, err := f.configure(commands)
	if err != nil {
		return err
	}
	out := &runOutput{stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
	options := []admit.Option{admit.WithLogger(out.logger())}
	if f.trace != "" {
		file, err := os.Create(f.trace)
		if err != nil {
			return fmt.Errorf("--trace: %w", err)
		}
		defer file.Close()
		options = append(options, admit.WithTrace(file))
	}
	ctx, stop := untilSignal(cmd.Context())
	defer stop()
	c, err := admit.Open(cfg, options...)
	if err != nil {
		return err
	}
	b := newBatch(c, out, f.jobs, commands)
	err = b.run(ctx)
	status := c.Status()
	closeErr := c.Close()
	b.summarize(status)
	if err == nil && b.failed > 0 {
		err = fmt.Errorf("%d of %d commands failed", b.failed, len(commands))
	}
	return errors.Join(err, closeErr)
}

// untilSignal returns a context that ends with the first signal that would end the
// program. The commands are in process groups of their own, so none reaches them.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGPIPE}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(ctx, signals...)
	// A second signal has its usual effect, in case standard output is blocked.
	context.AfterFunc(ctx, func() { signal.Reset(os.Interrupt, syscall.SIGTERM) })
	return ctx, stop
}

func readCommands(cmd *cobra.Command, args []string) ([]workload.Command, error) {
	in, name := cmd.InOrStdin(), "standard input"
	if len(args) > 0 && args[0] != "-" {
		file, err := os.Open(args[0])
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in, name = file, text.Show(args[0])
	} else if file, ok := in.(*os.File); ok && len(args) == 0 && terminalWidth(file) > 0 {
		return nil, usageErrorf("give a file of commands, or pipe them in")
	}
	commands, ignored, err := workload.ReadCommands(in)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	for _, key := range ignored {
		fmt.Fprintf(cmd.ErrOrStderr(), "headroom: warning: %s: ignoring the unknown key %s\n", name, text.Show(strings.TrimPrefix(key, "job.")))
	}
	return commands, nil
}

// configure returns a config with just the circuits that the commands name, and fills in each command's circuit and priority.
func (f *runFlags) configure(commands []workload.Command) (cfg admit.Config, err error) {
	if cfg = admit.EmptyConfig(); f.config != "" {
		if cfg, err = admit.LoadConfig(f.config); err != nil {
			return cfg, err
		}
	}
	if f.budget != "" {
		if err := cfg.SetTotalBudget(f.budget); err != nil {
			return cfg, err
		}
	}
	configured := map[string]admit.Circuit{}
	for id, circuit := range cfg.Circuits {
		// A command loads its own keys.
		configured[text.Fold(id)] = admit.Circuit{WorkingSet: circuit.WorkingSet, Priority: circuit.Priority, Partitions: 1}
	}
	cfg.Circuits, cfg.Manifest = map[string]admit.Circuit{}, ""
	cfg.SynthesisSlots, cfg.StateFile = f.jobs, cmp.Or(f.state, cfg.StateFile)
	for i := range commands {
		c := &commands[i]
		c.Circuit = text.Fold(cmp.Or(c.Circuit, defaultCircuit))
		circuit := cmp.Or(configured[c.Circuit], admit.Circuit{WorkingSet: f.workingSet, Partitions: 1})
		if cfg.Circuits[c.Circuit] = circuit; !c.HasPriority {
			c.Priority = circuit.Priority
		}
	}
	return cfg, nil
}
