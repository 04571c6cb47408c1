//go:build !unix

package batch

import (
	"context"
	"os"
)

// handleJobControl does nothing, since there is no Ctrl-Z.
func handleJobControl(context.Context) (stop func()) { return func() {} }

// tryLock takes no lock, so two batches can use one job log.
func tryLock(*os.File) bool { return true }
