//go:build !race

package goheap

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"weak"
)

type block [1 << 20]byte

type stage struct {
	block          weak.Pointer[block]
	spinning, stop atomic.Bool
}

// partition either fills its frame with pointers to a block, or spins without having written those slots.
//
//go:noinline
func (s *stage) partition(first bool) {
	if first {
		var slots [16]*block
		slots[0] = new(block)
		for i := range slots {
			slots[i] = slots[0]
		}
		s.block = weak.Make(slots[0])
		runtime.KeepAlive(&slots)
		return
	}
	for !s.stop.Load() {
		s.spinning.Store(true)
	}
}

// survives reports whether a partition's block outlives a collection while the next one runs on the same stack.
func survives(between func()) bool {
	var s stage
	var wg sync.WaitGroup
	wg.Go(func() {
		s.partition(true)
		between()
		s.partition(false)
	})
	for !s.spinning.Load() {
		runtime.Gosched()
	}
	runtime.GC()
	alive := s.block.Value() != nil
	s.stop.Store(true)
	wg.Wait()
	return alive
}

func TestAScrubbedStackKeepsNoEarlierPartitionsMemoryAlive(t *testing.T) {
	if survives(Scrub) {
		t.Error("the block is still alive")
	}
	if !survives(func() {}) {
		t.Skip("this runtime frees the block anyway, so the test shows nothing")
	}
}
