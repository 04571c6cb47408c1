package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/batch"
	"github.com/headroom-go/headroom/internal/share"
	"github.com/headroom-go/headroom/internal/text"
)

// listFlags mean nothing to a single command.
var listFlags = []string{"jobs", "shell", "gpus", "joblog", "resume", "trace"}

// checkRunArgs accepts a file of commands or none, or else one command after "--".
func checkRunArgs(cmd *cobra.Command, args []string) error {
	switch dash := cmd.ArgsLenAtDash(); {
	case dash < 0 && len(args) > 1:
		return fmt.Errorf("received %d arguments: give one file of commands, or put -- before a single command", len(args))
	case dash < 0 && cmd.Flags().Changed("circuit"):
		return usageErrorf("--circuit is for a single command after --; in a list, each line names its own")
	case dash < 0:
		return nil
	case dash > 0:
		return usageErrorf("give a file of commands or a command after --, not both")
	case len(args) == 0:
		return usageErrorf("give a command after --")
	}
	for _, name := range listFlags {
		if cmd.Flags().Changed(name) {
			return usageErrorf("--%s is for a list, not for a single command after --", name)
		}
	}
	return nil
}

func (f *runFlags) runSingle(cmd *cobra.Command, argv []string) error {
	if err := f.checkFiles(nil); err != nil {
		return err
	}
	if err := f.loadConfig(); err != nil {
		return err
	}
	f.chooseShared(true)
	f.Stdout = cmd.OutOrStdout()
	f.Stderr = cmd.ErrOrStderr()
	for _, warning := range f.Config.Warnings {
		fmt.Fprintln(f.Stderr, "headroom: warning:", text.Show(warning))
	}
	return batch.Single{Options: f.Options, Argv: argv, Circuit: f.circuit, Stdin: cmd.InOrStdin()}.Run(cmd.Context())
}

// chooseShared sets the folder to the flag's, or else the config's, or else perhaps the user's own. It reports the last.
func (f *runFlags) chooseShared(ownByDefault bool) (isOwn bool) {
	dir := cmp.Or(f.shared, f.Config.SharedBudget)
	isOwn = dir == "" && ownByDefault && share.Supported
	if isOwn {
		dir = share.DefaultDir()
	} else if text.Fold(f.shared) == sharedOff {
		dir = ""
	}
	f.Config.SharedBudget = dir
	return isOwn
}

// chooseSharedForList lets a list run by itself if it has not asked for a folder, and the user's own cannot be had.
func (f *runFlags) chooseSharedForList(cmd *cobra.Command) {
	if !f.chooseShared(f.Config.TotalBudget == admit.Auto) {
		return
	}
	if _, err := share.Prepare(f.Config.SharedBudget); err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "headroom: warning: the budget is not shared with other runs:", text.Show(err.Error()))
		f.Config.SharedBudget = ""
	}
}
