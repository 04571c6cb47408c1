//go:build unix

package batch

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// bequeath lets the next child inherit f. ExtraFiles would put it at descriptor 3,
// in place of whatever the caller passes there, such as make's jobserver.
func bequeath(f *os.File) (closeCopy func(), err error) {
	const aboveShells = 10 // a script may use those below for itself
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD, aboveShells)
	if err != nil {
		return nil, fmt.Errorf("cannot pass on %s: %w", f.Name(), err)
	}
	return func() { unix.Close(fd) }, nil
}

// catchForwarded catches the signals that are meant for the command.
func catchForwarded() (signals <-chan os.Signal, stop func()) {
	caught := make(chan os.Signal, 8)
	for _, s := range []os.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2} {
		if !signal.Ignored(s) { // the command then ignores it too
			signal.Notify(caught, s)
		}
	}
	return caught, func() { signal.Stop(caught) }
}

// forward passes signals on until ctx ends. Ctrl-C and Ctrl-\ have reached the command already,
// and many programs take a second one to mean that they should not clean up.
func forward(ctx context.Context, signals <-chan os.Signal, to *os.Process) {
	for {
		select {
		case s := <-signals:
			fromKeyboard := (s == unix.SIGINT || s == unix.SIGQUIT) && inForeground()
			if !fromKeyboard {
				_ = to.Signal(s) // it may have ended
			}
		case <-ctx.Done():
			return
		}
	}
}

func inForeground() bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	foreground, err := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	own, _ := unix.Getpgid(0)
	return err == nil && foreground == own
}
