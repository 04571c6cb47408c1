//go:build unix

package bindings

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
)

// declinePatience is how long one job waits to hear that the daemon does not fetch after all.
const declinePatience = 100 * time.Millisecond

// fetching is what is known of the daemon's fetch. Rust cannot tell whether a Loader has replaced
// the trait's default, so it always gives one, and the default declines when it is first called.
type fetching struct {
	declined context.Context // ends once it has
	decline  context.CancelFunc
	missing  atomic.Int64 // how often a file has been found missing
	awaited  atomic.Bool  // a job has waited for the answer
}

func (d *daemon) canFetch(file admit.File) bool {
	f := &d.fetching
	if d.callbacks.fetch == nil || f.declined.Err() != nil {
		return false
	}
	if _, err := os.Stat(file.Path); errors.Is(err, fs.ErrNotExist) {
		f.missing.Add(1)
	}
	return true
}

func (d *daemon) fetch(f fileCopy) error {
	if !d.enter() {
		return budget.ErrClosed
	}
	defer d.leave()
	why := newCause()
	var code C.headroom_code
	f.lend(func(file *C.headroom_file) { code = C.call_fetch(d.callbacks, file, why.pointer()) })
	switch code {
	case C.HEADROOM_OK:
		return nil
	case C.HEADROOM_DONE:
		d.fetching.decline()
		return nil // admit finds that the file is still missing
	}
	return why.or("the fetch callback failed")
}

// submit is Submit, except that it also refuses the job that shows that its missing key will not be fetched.
func (c *controller) submit(job admit.Job) (*admit.Handle, error) {
	f := &c.daemon.fetching
	missing := f.missing.Load()
	submitted, err := c.Submit(job)
	if err != nil || f.missing.Load() == missing || f.awaited.Swap(true) {
		return submitted, err
	}
	select {
	case <-f.declined.Done():
	case <-time.After(declinePatience):
		return submitted, nil
	}
	if _, err := c.Capacity(job.Circuit); errors.Is(err, fs.ErrNotExist) {
		submitted.Cancel()
		return nil, err
	}
	return submitted, nil
}
