//go:build !unix

package batch

import (
	"context"
	"errors"
	"os"
	"os/signal"
)

func bequeath(*os.File) (closeCopy func(), err error) { return nil, errors.ErrUnsupported }

// catchForwarded keeps Ctrl-C from ending this process before the command, which the console tells itself.
func catchForwarded() (signals <-chan os.Signal, stop func()) {
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, os.Interrupt)
	return caught, func() { signal.Stop(caught) }
}

func forward(context.Context, <-chan os.Signal, *os.Process) {}
