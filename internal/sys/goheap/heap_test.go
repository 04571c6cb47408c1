package goheap

import (
	"runtime"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/internal/size"
)

const mib = size.MiB

func TestCreditedHeapMemoryIsReturnedToTheSystem(t *testing.T) {
	debug.FreeOSMemory()
	c, before := NewCollector(), read().heap
	block := make([]byte, 64*mib)
	if grown := read().heap - before; grown < 60*mib {
		t.Fatalf("the heap grew by only %d", grown)
	}
	runtime.KeepAlive(block)
	c.Collect(64*mib, 256*mib)
	if grown := read().heap - before; grown > 8*mib {
		t.Errorf("%s is still resident", size.Format(grown))
	}
}

// fakeHeap is live bytes, and garbage that a collection of one second frees.
type fakeHeap struct{ live, garbage, allocs, collections int64 }

func (h *fakeHeap) collector() *Collector {
	return &Collector{
		read: func() usage { return usage{heap: h.live + h.garbage, allocs: h.allocs} },
		free: func() {
			h.garbage = 0
			h.collections++
			time.Sleep(time.Second)
		},
	}
}

func TestCollectionsAreSkippedWhenTheyCannotHelp(t *testing.T) {
	for name, test := range map[string]struct{ live, credited, garbage, want int64 }{
		"working sets on the heap":        {0, 100 * mib, 100 * mib, 20},
		"working sets off the heap":       {mib, 100 * mib, 0, 0},
		"small credits add up":            {0, 2 * mib, 2 * mib, 4},
		"a large heap that has none dead": {500 * mib, 100 * mib, 0, 3},
		"a large heap and garbage":        {500 * mib, 100 * mib, 100 * mib, 20},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := &fakeHeap{live: test.live}
			c := h.collector()
			for range 20 {
				h.garbage, h.allocs = h.garbage+test.garbage, h.allocs+test.garbage
				c.Collect(test.credited, 1000*mib)
			}
			if h.collections != test.want {
				t.Errorf("%s: %d collections, want %d", name, h.collections, test.want)
			}
		})
	}
}

func TestCollectNowCollectsWhatCollectWouldSkipAndStartsAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &fakeHeap{live: 500 * mib, garbage: 6 * mib}
		c := h.collector()
		c.Collect(6*mib, 1000*mib)
		c.CollectNow()
		if h.collections != 1 || h.garbage != 0 {
			t.Errorf("%d collections left %d bytes", h.collections, h.garbage)
		}
		if !c.Needless(6*mib, 1000*mib) {
			t.Error("the bytes that were collected still count toward the next collection")
		}
	})
}
