package goheap

import (
	"math"
	"os"
	"runtime/debug"
	"sync"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/offheap"
)

// noLimit is the runtime's limit when no one has set one.
const noLimit = math.MaxInt64

// A Limit is one budget's part in the runtime's soft memory limit. A process has only one such limit,
// so it is the sum of the open Limits' shares, less what package offheap has mapped for any of them.
// A nil *Limit does nothing.
type Limit struct {
	share int64 // guarded by process.mu
}

// softLimit is the runtime's limit, and those who have a part in it.
type softLimit struct {
	mu      sync.Mutex
	open    map[*Limit]bool
	floor   int64 // below this the collector would run without pause and free nothing
	set     int64 // the limit as it was last set here
	yielded bool  // the program has set its own since
}

var process = softLimit{open: map[*Limit]bool{}, set: noLimit}

// NewLimit returns nil if the user has a limit of their own, even "off".
func NewLimit() *Limit {
	process.mu.Lock()
	defer process.mu.Unlock()
	current := debug.SetMemoryLimit(-1)
	ours := current == process.set && !process.yielded
	if os.Getenv("GOMEMLIMIT") != "" || current != noLimit && !ours {
		return nil
	}
	if len(process.open) == 0 {
		process.floor = read().all + 8*size.MiB
	}
	l := new(Limit)
	process.open[l] = true
	process.set = current
	process.yielded = false
	return l
}

// Set makes l's share what share returns. It calls share under a lock, so the last figure wins.
// It may stop the world.
func (l *Limit) Set(share func() int64) {
	if l == nil {
		return
	}
	process.mu.Lock()
	defer process.mu.Unlock()
	l.share = max(share(), 0)
	process.apply()
}

// Close takes l's share away for good. The last Limit to close removes the runtime's limit.
func (l *Limit) Close() {
	if l == nil {
		return
	}
	process.mu.Lock()
	defer process.mu.Unlock()
	delete(process.open, l)
	process.apply()
}

func (s *softLimit) wanted() int64 {
	if len(s.open) == 0 {
		return noLimit
	}
	var sum int64
	for l := range s.open {
		sum += min(l.share, noLimit-sum)
	}
	return max(sum-offheap.Mapped(), s.floor)
}

func (s *softLimit) apply() {
	// Even reading the limit stops the world, so do nothing unless there is a change.
	wanted := s.wanted()
	if s.yielded || wanted == s.set {
		return
	}
	if debug.SetMemoryLimit(-1) != s.set {
		s.yielded = true
		return
	}
	debug.SetMemoryLimit(wanted)
	s.set = wanted
}
