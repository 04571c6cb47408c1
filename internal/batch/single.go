package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/proctree"
	"github.com/headroom-go/headroom/internal/text"
)

// A Single is one command that runs as if the caller had started it, once it has its turn in the shared budget.
//
// It needs no controller: there is no queue in this process, and nothing to load or to stop. That keeps
// a few hundred that wait cheap, and lets each use what the others have measured meanwhile.
type Single struct {
	Options // of these, Config, WorkingSet, Timeout and the streams count
	Argv    []string
	Circuit string // the name that its size is learnt under; "" for the program's
	Stdin   io.Reader
}

// Ended is the error of a [Single] that did not end well.
type Ended struct {
	Status int   // as a shell would give it
	Killed bool  // by a signal, which Status has
	Cause  error // nil if the status says it all
}

func (e *Ended) Error() string {
	if e.Cause != nil {
		return e.Cause.Error()
	}
	return fmt.Sprint("exit status ", e.Status)
}

// Run waits for the command's turn, and runs it once.
func (s Single) Run(ctx context.Context) error {
	// If the caller's PATH names the working folder, a shell would run the program too.
	program, err := exec.LookPath(s.Argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return ended(err) // it is not worth a wait
	}
	s.Circuit = text.Fold(cmp.Or(s.Circuit, filepath.Base(s.Argv[0])))
	out := &console{stdout: s.Stdout, stderr: s.Stderr}
	t, err := awaitTurn(ctx, &s, out)
	if err != nil {
		return err
	}
	defer t.leave()

	report, err := s.runAttached(ctx, t, program, s.Argv)
	if errors.Is(err, syscall.ENOEXEC) {
		// Nothing has run. A script with no "#!" line goes to the shell, as it would from make or env.
		report, err = s.runAttached(ctx, t, "/bin/sh", append([]string{"sh", program}, s.Argv[1:]...))
	}
	// The next in line reads this when it is rung, so it must come before the share is given back.
	t.learn(report.Peak, err == nil)
	if t.stated > 0 && report.Peak > t.stated+t.stated/20 {
		out.note("warning: the command used %s, more than its working set of %s", size.Format(report.Peak), size.Format(t.stated))
	}
	if err == nil && len(report.Left) > 0 {
		out.note("warning: stopped what the command left running: %s", text.Show(strings.Join(report.Left, ", ")))
	}
	return ended(err)
}

func (s *Single) runAttached(ctx context.Context, t *turn, program string, argv []string) (proctree.Report, error) {
	cmd := &exec.Cmd{Path: program, Args: argv, Stdin: s.Stdin, Stdout: s.Stdout, Stderr: s.Stderr}
	closeLock, err := t.passOn(cmd)
	if err != nil {
		return proctree.Report{}, err
	}
	defer closeLock()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if s.Timeout > 0 {
		late := time.AfterFunc(s.Timeout, func() { cancel(fmt.Errorf("%w after %v", errTimeout, s.Timeout)) })
		defer late.Stop()
	}
	signals, stop := catchForwarded()
	defer stop()
	report, err := proctree.RunAttached(ctx, cmd, func(tree *proctree.Tree) {
		go forward(ctx, signals, cmd.Process)
		go t.watch(ctx, tree)
	})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return report, err
}

// ended adds a message only where the command could not have printed one itself.
func ended(err error) error {
	if err == nil {
		return nil
	}
	e := &Ended{Status: ExitStatus(err), Cause: err}
	var exit *exec.ExitError
	switch {
	case errors.As(err, &exit):
		e.Killed = !exit.Exited()
		if !errors.Is(err, proctree.ErrOutOfMemory) {
			e.Cause = nil
		}
	case e.Status == 1 && (errors.As(err, new(*exec.Error)) || errors.As(err, new(*fs.PathError))):
		e.Status = cannotRun
	}
	return e
}

// cannotRun is a shell's status for a file that is no program.
const cannotRun = 126
