package batch

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/headroom-go/headroom/internal/sys/proctree"
)

// signalled is what a shell adds to the number of the signal that has ended a program.
const signalled = 128

// Interrupted is the cause of a batch that a signal has stopped.
type Interrupted struct{ Signal syscall.Signal }

func (i Interrupted) Error() string { return "stopped by a signal (" + i.Signal.String() + ")" }

// Status returns the exit status for [Exit].
func (i Interrupted) Status() int { return signalled + int(i.Signal) }

// HandleSignals has this process treat its commands as a shell treats a job, until stop is called. They are
// in process groups of their own, so no signal from the terminal reaches them. The context ends, with
// the cause [Interrupted], at the first signal that would end the program.
func HandleSignals(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	handling, stopHandling := context.WithCancel(context.Background())
	ending := make(chan os.Signal, 1)
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT} {
		if !signal.Ignored(s) { // as under nohup, or in the background of a script
			signal.Notify(ending, s)
		}
	}
	// A write to a closed pipe then fails, and does not end the program.
	broken := make(chan os.Signal, 1)
	signal.Notify(broken, syscall.SIGPIPE)

	go func() {
		select {
		case s := <-ending:
			cancel(Interrupted{s.(syscall.Signal)})
			exitAtSecondSignal(handling, ending)
		case <-handling.Done():
		}
	}()
	stopJobControl := handleJobControl(handling)
	if os.Getpid() == 1 {
		go proctree.ReapOrphans(handling)
	}
	return ctx, func() {
		signal.Stop(ending)
		signal.Stop(broken)
		stopJobControl()
		stopHandling()
		cancel(nil)
	}
}

// exitAtSecondSignal serves the user who will not wait for the commands to clean up, or whose output is blocked.
func exitAtSecondSignal(handling context.Context, ending <-chan os.Signal) {
	// timeout(1) sends its signal twice, to the program and to its group. A terminal that closes may do so too.
	const echo = 250 * time.Millisecond
	first := time.Now()
	for {
		select {
		case s := <-ending:
			if time.Since(first) > echo {
				Exit(Interrupted{s.(syscall.Signal)}.Status())
			}
		case <-handling.Done():
			return
		}
	}
}

// Exit ends the program. For the status of a signal it dies of that signal, since only then does a shell leave its loop.
func Exit(status int) {
	s := syscall.Signal(status - signalled)
	// Go answers SIGQUIT with a dump, and process 1 cannot die of its own signal.
	if (s == syscall.SIGINT || s == syscall.SIGTERM || s == syscall.SIGHUP) && os.Getpid() != 1 {
		signal.Reset(s)
		self, _ := os.FindProcess(os.Getpid())
		if self.Signal(s) == nil {
			time.Sleep(time.Second) // another thread may take the signal
		}
	}
	os.Exit(status)
}
