package admit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/offheap"
)

// Buffer returns n zeroed bytes from outside the Go heap, valid until the grant is released.
// They are paid from the working set; past that, Buffer grows the grant as TryGrow does, or fails.
//
// Afterwards the buffer waits in a pool for the circuit's next partition that asks for
// the same size. Pooled buffers stay charged, and are the first thing to be evicted.
func (g *Grant) Buffer(n int64) ([]byte, error) { return g.buffer(engine.Late, proving, n) }

// EarlyBuffer is like Buffer, for the early part of the working set: it is valid only until ProveStarted.
func (g *Grant) EarlyBuffer(n int64) ([]byte, error) { return g.buffer(engine.Early, synthesized, n) }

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

func (g *Grant) buffer(which engine.Phase, last phase, n int64) ([]byte, error) {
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
func (g *Grant) claim(which engine.Phase, last phase, n int64) (set *bufferSet, reused []byte, stale []buffer, err error) {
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
	left := func() int64 {
		return g.partition.Bytes() - g.buffers[engine.Early].size() - g.buffers[engine.Late].size()
	}
	stale = set.dropUnused()
	if n > left() {
		stale = append(stale, g.buffers[1-which].dropUnused()...)
	}
	if n > left() && !g.partition.TryGrow(n-left()) {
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

// giveBack takes one of its sets from a locked grant, for the circuit's pool. It returns nil if there is none.
func (g *Grant) giveBack(which engine.Phase) *engine.Buffers {
	set := g.buffers[which]
	if g.buffers[which] = nil; set == nil {
		return nil
	}
	set.unused, set.used, set.promised = append(set.unused, set.used...), nil, 0
	return &engine.Buffers{Owner: set, Bytes: set.bytes}
}

// Load is never called: no request can name a pooled set.
func (*bufferSet) Load(context.Context) {}

// Evict implements the ledger's Owner.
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
	defer c.limitHeap()
	for _, b := range buffers {
		defer b.free() // so that one that panics does not leave the others allocated but credited
	}
}
