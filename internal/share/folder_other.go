//go:build !unix

package share

import (
	"errors"
	"fmt"
	"os"
	"runtime"
)

// Supported says whether this system can share a budget.
const Supported = false

var errUnsupported = fmt.Errorf("a shared budget on %s: %w", runtime.GOOS, errors.ErrUnsupported)

// A folder cannot be made or opened on this system.
type folder struct {
	store
	path     string
	readOnly bool
	onRing   func()
	warn     func(error)
	id       ID
}

func makeDir(string) error { return errUnsupported }

// Inherited returns nothing, since there is no lock to pass on.
func Inherited(int) []*os.File { return nil }

func (*folder) open() error                 { return errUnsupported }
func (*folder) copyLock() (*os.File, error) { return nil, errUnsupported }
func (*folder) remove()                     {}
func (*folder) close()                      {}
