//go:build unix

package batch

import (
	"context"
	"errors"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/headroom-go/headroom/internal/sys/proctree"
)

// handleJobControl suspends the commands together with this process on Ctrl-Z, until ctx ends.
func handleJobControl(ctx context.Context) (stop func()) {
	suspend := make(chan os.Signal, 1)
	signal.Notify(suspend, unix.SIGTSTP)
	go func() {
		for {
			select {
			case <-suspend:
				proctree.Suspend(suspendSelf)
			case <-ctx.Done():
				return
			}
		}
	}()
	return func() { signal.Stop(suspend) }
}

// suspendSelf returns when this process is continued. Go cannot give SIGTSTP its usual effect back, so it uses SIGSTOP.
func suspendSelf() {
	if os.Getpid() == 1 {
		return // the kernel would ignore it
	}
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, unix.SIGCONT)
	defer signal.Stop(continued)
	if unix.Kill(os.Getpid(), unix.SIGSTOP) == nil {
		<-continued
	}
}

// tryLock reports false if another process has locked f. A file system without locks is no reason to refuse.
func tryLock(f *os.File) bool {
	return !errors.Is(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}
