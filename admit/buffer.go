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
func (g *Grant) Buffer(n int64) ([]byte, error) { return g.buffer(engine.Late, engine.Freed, n) }

// EarlyBuffer is like Buffer, for the early part of the working set: it is valid only until ProveStarted.
func (g *Grant) EarlyBuffer(n int64) ([]byte, error) {
	return g.buffer(engine.Early, engine.Proving, n)
}

// Reuse is like [Grant.Buffer], or with early like [Grant.EarlyBuffer], for n bytes that the daemon allocates itself.
// It returns a T of that size which an earlier partition left in the pool, as it was left. If there is none it calls
// allocate, which also returns the function that frees the value once it is evicted.
func Reuse[T any](g *Grant, n int64, early bool, allocate func(n int64) (value T, free func(), err error)) (T, error) {
	which, until := engine.Late, engine.Freed
	if early {
		which = engine.Early
		until = engine.Proving
	}
	value, _, err := pooled(g, which, until, n, allocate)
	return value, err
}

// A buffer's value is its bytes, or whatever was allocated for [Reuse].
type buffer struct {
	size  int64
	value any
	free  func()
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

func (g *Grant) buffer(which engine.Phase, until engine.Stage, n int64) ([]byte, error) {
	data, reused, err := pooled(g, which, until, n, g.h.cc.c.newBuffer)
	if reused {
		clear(data)
	}
	return data, err
}

// pooled returns a T of n bytes from the circuit's pool, or else allocates one.
func pooled[T any](g *Grant, which engine.Phase, until engine.Stage, n int64, allocate func(int64) (T, func(), error)) (_ T, reused bool, _ error) {
	var none T
	if n <= 0 {
		return none, false, fmt.Errorf("a buffer of %d bytes: the size must be positive", n)
	}
	set, found, stale, err := g.claim(which, until, n, func(b buffer) bool {
		_, ok := b.value.(T)
		return ok && b.size == n
	})
	c := g.h.cc.c
	c.freeBuffers(stale)
	if err != nil {
		return none, false, err
	}
	if found != nil {
		return found.value.(T), true, nil
	}

	value, free, err := allocate(n)
	b := buffer{n, value, free}
	g.mu.Lock()
	late := g.reached(until)
	if !late {
		set.promised -= n
		if err == nil {
			set.used = append(set.used, b)
			set.bytes += n
		}
	}
	g.mu.Unlock()
	if err == nil && late {
		c.freeBuffers([]buffer{b})
		return none, false, errPhaseOver
	}
	return value, false, err
}

// claim finds a pooled buffer that suits, or else makes room in the working set for a new one of n bytes.
// The stale buffers that it returns must be freed before that is allocated.
func (g *Grant) claim(which engine.Phase, until engine.Stage, n int64, suits func(buffer) bool) (set *bufferSet, found *buffer, stale []buffer, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.reached(until) {
		return nil, nil, nil, errPhaseOver
	}
	if g.buffers[which] == nil {
		g.buffers[which] = &bufferSet{c: g.h.cc.c}
	}
	set = g.buffers[which]
	if i := slices.IndexFunc(set.unused, suits); i >= 0 {
		b := set.unused[i]
		set.used = append(set.used, b)
		set.unused = slices.Delete(set.unused, i, i+1)
		return set, &b, nil, nil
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
		s.bytes -= b.size
	}
	dropped = s.unused
	s.unused = nil
	return dropped
}

// giveBack takes one of its sets from a locked grant, for the circuit's pool. It returns nil if there is none.
func (g *Grant) giveBack(which engine.Phase) *engine.Buffers {
	set := g.buffers[which]
	g.buffers[which] = nil
	if set == nil {
		return nil
	}
	set.unused = append(set.unused, set.used...)
	set.used = nil
	set.promised = 0
	return &engine.Buffers{Owner: set, Bytes: set.bytes}
}

// Load is never called: no request can name a pooled set.
func (*bufferSet) Load(context.Context) {}

// Evict implements the ledger's Owner.
func (s *bufferSet) Evict() bool {
	s.c.freeBuffers(s.dropUnused())
	return true
}

func (c *Controller) newBuffer(n int64) ([]byte, func(), error) {
	defer c.limitHeap()
	if c.allocate == nil {
		region, err := offheap.Alloc(n)
		if err != nil {
			return nil, nil, err
		}
		return region.Bytes(), func() { _ = region.Free() }, nil
	}
	data, free, err := c.allocate(n)
	if err != nil {
		return nil, nil, fmt.Errorf("allocating a buffer of %s: %w", size.Format(n), err)
	}
	if free == nil {
		free = func() {}
	}
	if int64(len(data)) < n {
		free()
		return nil, nil, fmt.Errorf("the allocator returned %d bytes, not %d", len(data), n)
	}
	c.allocated.Add(n)
	return data[:n:n], func() {
		c.allocated.Add(-n)
		free()
	}, nil
}

func (c *Controller) freeBuffers(buffers []buffer) {
	defer c.limitHeap()
	for _, b := range buffers {
		if b.free != nil {
			defer b.free() // so that one that panics does not leave the others allocated but credited
		}
	}
}
