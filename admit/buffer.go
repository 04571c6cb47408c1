package admit

import (
	"errors"
	"fmt"
	"slices"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/offheap"
)

// A grant has two sets of buffers, and its circuit a pool for each.
const (
	earlyBuffers = iota // given back at ProveStarted
	lateBuffers         // given back at Release
)

// Buffer returns n zeroed bytes from outside the Go heap, valid until the grant is released.
// They are paid from the working set; past that, Buffer grows the grant as TryGrow does, or fails.
//
// Afterwards the buffer waits in a pool for the circuit's next partition that asks for
// the same size. Pooled buffers stay charged, and are the first thing to be evicted.
func (g *Grant) Buffer(n int64) ([]byte, error) { return g.buffer(lateBuffers, proving, n) }

// EarlyBuffer is like Buffer, for the early part of the working set: it is valid only until ProveStarted.
func (g *Grant) EarlyBuffer(n int64) ([]byte, error) { return g.buffer(earlyBuffers, synthesized, n) }

type buffer struct {
	data []byte
	free func()
}

// A bufferSet is the buffers that one grant gives back together, and the owner of their ledger entry.
type bufferSet struct {
	c            *Controller
	used, unused []buffer
	bytes        int64 // of both
	promised     int64 // being allocated
}

func (s *bufferSet) size() int64 {
	if s == nil {
		return 0
	}
	return s.bytes + s.promised
}

var errPhaseOver = errors.New("the grant has given that memory back")

func (g *Grant) buffer(which int, last phase, n int64) ([]byte, error) {
	if n <= 0 {
		return nil, fmt.Errorf("a buffer of %d bytes: the size must be positive", n)
	}
	set, reused, stale, err := g.claim(which, last, n)
	c := g.h.cc.c
	c.freeBuffers(stale)
	if err != nil || reused != nil {
		clear(reused)
		return reused, err
	}

	b, err := c.newBuffer(n)
	g.mu.Lock()
	late := g.phase > last
	if !late {
		set.promised -= n
		if err == nil {
			set.used, set.bytes = append(set.used, b), set.bytes+n
		}
	}
	g.mu.Unlock()
	if err == nil && late {
		c.freeBuffers([]buffer{b})
		return nil, errPhaseOver
	}
	return b.data, err
}

// claim finds a pooled buffer of n bytes, or else makes room in the working set for a new one.
// The stale buffers that it returns must be freed before that is allocated.
func (g *Grant) claim(which int, last phase, n int64) (set *bufferSet, reused []byte, stale []buffer, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.phase > last {
		return nil, nil, nil, errPhaseOver
	}
	if g.buffers[which] == nil {
		g.buffers[which] = &bufferSet{c: g.h.cc.c}
	}
	set = g.buffers[which]
	if i := slices.IndexFunc(set.unused, func(b buffer) bool { return int64(len(b.data)) == n }); i >= 0 {
		b := set.unused[i]
		set.used, set.unused = append(set.used, b), slices.Delete(set.unused, i, i+1)
		return set, b.data, nil, nil
	}
	left := func() int64 { return g.bytes - g.buffers[earlyBuffers].size() - g.buffers[lateBuffers].size() }
	stale = set.dropUnused()
	if n > left() {
		stale = append(stale, g.buffers[1-which].dropUnused()...)
	}
	if n > left() && !g.grow(n-left()) {
		return nil, nil, stale, fmt.Errorf("a buffer of %s: %s of the working set is left, and the budget has no more free",
			size.Format(n), size.Format(left()))
	}
	set.promised += n
	return set, nil, stale, nil
}

func (s *bufferSet) dropUnused() (dropped []buffer) {
	if s == nil {
		return nil
	}
	for _, b := range s.unused {
		s.bytes -= int64(len(b.data))
	}
	dropped, s.unused = s.unused, nil
	return dropped
}

// pool moves one of a locked grant's sets, and its charge, to the circuit's pool. It returns the bytes moved.
func (g *Grant) pool(which int) int64 {
	set, cc := g.buffers[which], g.h.cc
	g.buffers[which] = nil
	if set == nil || set.bytes == 0 {
		return 0
	}
	set.unused, set.used, set.promised = append(set.unused, set.used...), nil, 0
	moved := set.bytes // once pooled, the set may be another grant's
	g.bytes -= moved
	g.hold.Pool(&ledger.Entry{Label: cc.ID + " pooled buffers", Owner: set, Size: moved, Urgent: cc.SRS.Urgent}, which)
	return moved
}

// Load is never called: no request can name a pooled set.
func (*bufferSet) Load(ledger.Load) {}

// Evict implements [ledger.Owner].
func (s *bufferSet) Evict() bool {
	s.c.freeBuffers(s.dropUnused())
	return true
}

func (c *Controller) newBuffer(n int64) (buffer, error) {
	defer c.limitHeap()
	if c.allocate == nil {
		region, err := offheap.Alloc(n)
		if err != nil {
			return buffer{}, err
		}
		return buffer{region.Bytes(), func() { _ = region.Free() }}, nil
	}
	data, free, err := c.allocate(n)
	if err != nil {
		return buffer{}, fmt.Errorf("allocating a buffer of %s: %w", size.Format(n), err)
	}
	if free == nil {
		free = func() {}
	}
	if int64(len(data)) < n {
		free()
		return buffer{}, fmt.Errorf("the allocator returned %d bytes, not %d", len(data), n)
	}
	c.allocated.Add(n)
	return buffer{data[:n:n], func() {
		c.allocated.Add(-n)
		free()
	}}, nil
}

func (c *Controller) freeBuffers(buffers []buffer) {
	for _, b := range buffers {
		b.free()
	}
	c.limitHeap()
}
