// Headroom sizes and checks the machines of a proving daemon. Run "headroom help"
// for its commands.
//
// Results go to standard output, warnings and progress to standard error. The
// exit status is 0 when done, 1 for bad input or a failed check, and 2 for wrong usage.
// When a signal stops "headroom run", it dies of that signal.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/headroom-go/headroom/internal/batch"
	"github.com/headroom-go/headroom/internal/text"
)

// commands lists the subcommands. Each does its work in RunE, and reads and
// prints only through the cobra.Command's streams.
var commands = []func() *cobra.Command{
	newRunCommand,
	newSimulateCommand,
	newPlanCommand,
	newInspectCommand,
	newDoctorCommand,
}

const (
	exitFailed = 1
	exitUsage  = 2
)

// A usageError is a mistake in the command line, as opposed to one in a file.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usageErrorf(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	status, bySignal := execute(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	if bySignal {
		batch.Exit(status)
	}
	os.Exit(status)
}

// execute is the whole program, and returns its exit status. That may stand for a signal.
func execute(args []string, stdin io.Reader, stdout, stderr io.Writer) (status int, bySignal bool) {
	root := &cobra.Command{
		Use:           "headroom",
		Short:         "Size and check the machines of a proving daemon",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(root *cobra.Command, _ []string) error {
			fmt.Fprintln(stderr, root.UsageString())
			return usageErrorf("a command is needed")
		},
	}
	// Cobra's errors have no type of their own, but all come before a command starts.
	started := false
	for _, newCommand := range commands {
		cmd := newCommand()
		work := cmd.RunE
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			started = true
			return work(cmd, args)
		}
		root.AddCommand(cmd)
	}
	root.SetArgs(append([]string{}, args...)) // given nil, cobra would read os.Args
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteC()
	if err == nil {
		return 0, false
	}
	var ended *batch.Ended
	if errors.As(err, &ended) {
		if ended.Cause != nil {
			printError(stderr, ended.Cause)
		}
		return ended.Status, ended.Killed
	}
	printError(stderr, err)
	var interrupted batch.Interrupted
	if errors.As(err, &interrupted) {
		return interrupted.Status(), true
	}
	if errors.As(err, new(usageError)) || !started {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return exitUsage, false
	}
	return exitFailed, false
}

// version is the module's, which the go command takes from the tag or the commit that it builds.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// printError escapes control characters and indents further lines, because errors
// from libraries quote the user's text as it is.
func printError(w io.Writer, err error) {
	prefix := "headroom: "
	for line := range strings.SplitSeq(strings.ReplaceAll(err.Error(), "\t", "  "), "\n") {
		if line != "" {
			fmt.Fprintln(w, prefix+text.Show(line))
			prefix = "  "
		}
	}
}

// printJSON prints a command's result for --json.
func printJSON[T any](w io.Writer, result T) error {
	e := json.NewEncoder(w)
	e.SetIndent("", "  ")
	return e.Encode(result)
}
