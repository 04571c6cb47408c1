package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/batch"
	"github.com/headroom-go/headroom/internal/config"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

type runFlags struct {
	batch.Options
	budget, config, state string
	shared, circuit       string
}

func newRunCommand() *cobra.Command {
	var f runFlags
	f.WorkingSet = admit.Auto
	cmd := &cobra.Command{
		Use:   "run [FILE | -- COMMAND ARGS...]",
		Short: "Run commands, as many at once as fit in memory",
		Long: `Run the commands in FILE, or on standard input, as many at once as fit in memory.

A line is a shell command, or a JSON object such as {"circuit":"a","argv":["prove","in.json"]},
whose argv goes through no shell. It may also have "cwd" and "env". Commands of one circuit are
expected to be of one size.

A command must be able to run again. When memory runs short, the youngest gets SIGTERM, and SIGKILL
at most 2 s later, and is run again when there is room. Only the output of its last run is printed,
whole, when that ends. A command that fails does not stop the others, and gives exit status 1.

After --, give one command. It waits until it fits beside the other runs on this host, and then runs
once, with this input, output, terminal and exit status. Its size is learnt from run to run.

Files that a command writes to /dev/shm are not counted. A systemd unit needs OOMPolicy=continue,
or it ends as a whole when the kernel kills one command.`,
		Example: "  headroom run --budget 64GiB < proofs.txt\n  headroom run --joblog night.log --resume --timeout 2h proofs.txt\n  headroom run -- prove in.json",
		Args:    checkRunArgs,
		RunE:    f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	file := func(name, usage string, path *string) {
		flags.Func(name, usage, func(s string) error {
			*path = s
			return notEmpty(s)
		})
	}
	flags.Func("budget", "the `SIZE` that all commands may use together (default auto: the host's limit less a margin)", f.setBudget)
	flags.Func("working-set", "the `SIZE` of one command, unless the config gives its circuit's (default auto: measure it)", f.setWorkingSet)
	flags.FuncP("jobs", "j", "run at most `N` at once (default the number of CPUs, or a container's quota)", positive(&f.Jobs))
	flags.Func("shell", "run lines with the shell at `PATH` (default /bin/sh)", f.setShell)
	flags.Func("timeout", "stop and fail a command that has run for `DURATION`", f.setTimeout)
	flags.Func("gpus", "give each command one of the `DEVICES`, such as 0,1, in CUDA_VISIBLE_DEVICES", f.setGPUs)
	file("joblog", "add a line to `FILE` as each command ends", &f.JobLog)
	flags.BoolVar(&f.Resume, "resume", false, "leave out the commands that the job log shows to have ended well")
	file("shared", "share the budget with all that name `DIR`, or with none if it is off (default a folder of your own, unless a list has a --budget)", &f.shared)
	file("circuit", "learn the size of the command after -- under `NAME` (default the program's)", &f.circuit)
	file("config", "take settings and circuits from `FILE`", &f.config)
	file("state", "remember measured sizes in `FILE`, for the next run", &f.state)
	file("trace", "record the run in `FILE`, for simulate and plan", &f.Trace)
	return cmd
}

func (f *runFlags) setBudget(s string) error {
	f.budget = s
	return new(admit.Config).SetTotalBudget(s)
}

func (f *runFlags) setWorkingSet(s string) (err error) {
	if text.Fold(s) == "auto" {
		f.WorkingSet = admit.Auto
		return nil
	}
	f.WorkingSet, err = size.ParseMemory(s)
	if err == nil && f.WorkingSet == 0 {
		return errors.New("give a size above 0, or auto")
	}
	return err
}

func (f *runFlags) setShell(s string) (err error) {
	f.Shell, err = exec.LookPath(s)
	return err
}

func (f *runFlags) setTimeout(s string) (err error) {
	f.Timeout, err = size.ParseDuration(s)
	if err == nil && f.Timeout <= 0 {
		return errors.New("give a time above 0")
	}
	return err
}

// gpuName matches what CUDA takes for a device: its number, or its UUID.
var gpuName = regexp.MustCompile(`^(0|[1-9]\d*|(GPU|MIG)-[\w/-]+)$`)

func (f *runFlags) setGPUs(s string) error {
	for device := range strings.SplitSeq(s, ",") {
		device = strings.TrimSpace(device)
		if !gpuName.MatchString(device) {
			return fmt.Errorf("%q is no device: list their numbers, as in 0,1", device)
		}
		if slices.Contains(f.GPUs, device) {
			return fmt.Errorf("device %s is listed twice", device)
		}
		f.GPUs = append(f.GPUs, device)
	}
	return nil
}

func (f *runFlags) run(cmd *cobra.Command, args []string) error {
	if cmd.ArgsLenAtDash() >= 0 {
		return f.runSingle(cmd, args)
	}
	if f.Resume && f.JobLog == "" {
		return usageErrorf("--resume needs --joblog")
	}
	if err := f.checkFiles(args); err != nil {
		return err
	}
	commands, err := readCommands(cmd, args)
	if err != nil {
		return err
	}
	if err := f.loadConfig(); err != nil {
		return err
	}
	f.chooseSharedForList(cmd)
	if f.Jobs == 0 {
		f.Jobs = usableCPUs()
	}
	f.Stdout = cmd.OutOrStdout()
	f.Stderr = cmd.ErrOrStderr()
	ctx, stop := batch.HandleSignals(cmd.Context())
	defer stop()
	return batch.Run(ctx, commands, f.Options)
}

// usableCPUs returns the number of CPUs, or a container's quota if that is less. It ignores the variable
// GOMAXPROCS: someone who sets that to 1 wants one thread for each prover, and not one prover at a time.
func usableCPUs() int {
	runtime.SetDefaultGOMAXPROCS()
	return runtime.GOMAXPROCS(0)
}

// checkFiles refuses to write to a file that the run also has another use for.
func (f *runFlags) checkFiles(args []string) error {
	used := append([]string{f.config}, args...)
	for _, output := range []string{f.JobLog, f.Trace, f.state} {
		for _, other := range used {
			if output != "" && (sameFile(output, other) || filepath.Clean(output) == filepath.Clean(other)) {
				return usageErrorf("--joblog, --trace or --state would overwrite %s", text.Show(other))
			}
		}
		used = append(used, output)
	}
	return nil
}

func (f *runFlags) loadConfig() error {
	f.Config = admit.EmptyConfig()
	if f.config != "" {
		loaded, err := config.LoadForCommands(f.config, admit.ParseConfig)
		if err != nil {
			return err
		}
		f.Config = loaded
	}
	f.Config.StateFile = cmp.Or(f.state, f.Config.StateFile)
	if f.budget == "" {
		return nil
	}
	return f.Config.SetTotalBudget(f.budget)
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
	} else if file, ok := in.(*os.File); ok && len(args) == 0 && term.IsTerminal(int(file.Fd())) {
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
