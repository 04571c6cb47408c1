//go:build unix

package bindings

// #include "shim.h"
import "C"

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/text"
)

// A daemon is the callbacks that a controller was opened with. They can outlast it: a load may hang,
// and a grant may pin its SRS. So their uses are counted, and the end of the last one calls done.
type daemon struct {
	callbacks *C.callbacks // in C's memory
	fetching  fetching

	mu   sync.Mutex
	uses int // the open controller, callbacks under way, and loaded copies
}

// newDaemon takes over callbacks, and begins its caller's use.
func newDaemon(callbacks *C.callbacks) *daemon {
	d := &daemon{callbacks: callbacks, uses: 1}
	d.fetching.declined, d.fetching.decline = context.WithCancel(context.Background())
	return d
}

// enter begins a use, unless the last has ended.
func (d *daemon) enter() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.uses == 0 {
		return false
	}
	d.uses++
	return true
}

func (d *daemon) leave() {
	d.mu.Lock()
	d.uses--
	last := d.uses == 0
	d.mu.Unlock()
	if !last {
		return
	}
	if d.callbacks.options.done != nil {
		C.call(d.callbacks, d.callbacks.options.done)
	}
	C.free(unsafe.Pointer(d.callbacks))
}

// A fileCopy is an SRS or PCE that the daemon has loaded.
type fileCopy struct {
	admit.File
	id    C.uint64_t
	isPCE bool
}

var lastCopy atomic.Uint64

// lend passes the copy's description to a callback.
func (f fileCopy) lend(callback func(*C.headroom_file)) {
	file := C.headroom_file{id: f.id, circuit: C.CString(f.Circuit), path: C.CString(f.Path), is_pce: C.bool(f.isPCE)}
	defer C.free(unsafe.Pointer(file.circuit))
	defer C.free(unsafe.Pointer(file.path))
	callback(&file)
}

// A cause is where a callback writes why it failed.
type cause []byte

func newCause() cause { return make(cause, C.message_size) }

func (c cause) pointer() *C.char { return (*C.char)(unsafe.Pointer(&c[0])) }

// or returns the cause as an error, with the given text if the callback wrote none.
func (c cause) or(silent string) error {
	written, _, _ := bytes.Cut(c, []byte{0})
	return errors.New(cmp.Or(text.Show(string(written)), silent))
}

func (d *daemon) loader(isPCE bool) *admit.Loader[fileCopy] {
	return &admit.Loader[fileCopy]{
		CanFetch: d.canFetch,
		Fetch: func(_ context.Context, file admit.File) error {
			return d.fetch(fileCopy{File: file, isPCE: isPCE})
		},
		Load: func(_ context.Context, file admit.File) (fileCopy, error) {
			f := fileCopy{file, C.uint64_t(lastCopy.Add(1)), isPCE}
			return f, d.load(f)
		},
		TryClose: d.evict,
	}
}

func (d *daemon) load(f fileCopy) error {
	if !d.enter() {
		return budget.ErrClosed
	}
	why := newCause()
	var loaded C.bool
	f.lend(func(file *C.headroom_file) { loaded = C.call_load(d.callbacks, file, why.pointer()) })
	if loaded {
		return nil // the use lasts until the copy is evicted
	}
	d.leave()
	return why.or("the load callback failed")
}

func (d *daemon) evict(f fileCopy) bool {
	var freed C.bool
	f.lend(func(file *C.headroom_file) { freed = C.call_evict(d.callbacks, file) })
	if freed {
		d.leave()
	}
	return bool(freed)
}

func (d *daemon) reclaim() {
	if d.enter() {
		defer d.leave()
		C.call(d.callbacks, d.callbacks.options.reclaim)
	}
}

// logger leaves the time to the daemon's own log.
func (d *daemon) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(d, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
}

// Write takes one record of logger's: "level=WARN msg=...\n".
func (d *daemon) Write(record []byte) (int, error) {
	name, rest, _ := strings.Cut(strings.TrimPrefix(string(record), slog.LevelKey+"="), " ")
	var level slog.Level
	if err := level.UnmarshalText([]byte(name)); err != nil {
		return 0, err
	}
	if d.enter() {
		defer d.leave()
		line := C.CString(strings.TrimSuffix(rest, "\n"))
		defer C.free(unsafe.Pointer(line))
		C.call_log(d.callbacks, C.int32_t(level), line)
	}
	return len(record), nil
}
