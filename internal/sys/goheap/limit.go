package goheap

import (
	"math"
	"os"
	"runtime/debug"
	"sync"

	"github.com/headroom-go/headroom/internal/size"
)

// A Limit manages the runtime's soft memory limit. A nil *Limit does nothing.
type Limit struct {
	mu    sync.Mutex
	floor int64 // below this the collector would run without pause and free nothing
	set   int64 // the limit as last set; 0 once it is no longer this Limit's to manage
}

// NewLimit returns nil if the user has a limit of their own, even "off".
func NewLimit() *Limit {
	if os.Getenv("GOMEMLIMIT") != "" || debug.SetMemoryLimit(-1) != math.MaxInt64 {
		return nil
	}
	return &Limit{floor: read().all + 8*size.MiB, set: math.MaxInt64}
}

// Set makes the limit what share returns. It calls share under its lock, so the last figure wins.
func (l *Limit) Set(share func() int64) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.change(max(share(), l.floor))
}

// Close removes the limit for good.
func (l *Limit) Close() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.change(math.MaxInt64)
	l.set = 0
}

func (l *Limit) change(n int64) {
	// Even reading the limit stops the world, so do nothing unless there is a change.
	if l.set == 0 || n == l.set {
		return
	}
	if debug.SetMemoryLimit(-1) != l.set {
		l.set = 0 // the program has set its own since
		return
	}
	debug.SetMemoryLimit(n)
	l.set = n
}
