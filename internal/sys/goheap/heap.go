// Package goheap makes the Go heap behave like the rest of a budget's memory:
// what has been credited is really returned, and the runtime's limit follows the budget.
package goheap

import (
	"math"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/headroom-go/headroom/internal/size"
)

// usage is the runtime's memory, in bytes.
type usage struct {
	heap   int64 // objects, live or dead, stacks, and free spans not yet returned
	all    int64 // heap and the runtime's own: what its soft limit counts
	allocs int64 // ever allocated
}

func read() usage {
	s := [...]metrics.Sample{
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/unused:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
		{Name: "/gc/heap/allocs:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
	}
	metrics.Read(s[:])
	v := func(i int) int64 { return int64(s[i].Value.Uint64()) }
	return usage{heap: v(0) + v(1) + v(2) + v(6), all: v(3) - v(4), allocs: v(5)}
}

// Size is the runtime's resident heap and stacks, which bounds its garbage.
func Size() int64 { return read().heap }

// A Collector returns credited heap memory to the system. A collection costs as much as the
// program's live pointers, so it is skipped when the credited bytes cannot have been on the heap.
type Collector struct {
	mu      sync.Mutex
	floor   int64 // the smallest that the heap has been
	suspect int64 // credited since the last collection, and perhaps garbage

	futile    int   // collections in a row that found next to nothing of what was credited
	credited  int64 // since the last collection
	allocs    int64 // at the last collection
	restUntil time.Time

	read func() usage
	free func()
}

// NewCollector returns a Collector that takes the present heap as the program's own.
func NewCollector() *Collector {
	return &Collector{floor: read().heap, read: read, free: debug.FreeOSMemory}
}

// Needless reports whether Collect would have nothing to do, and if so counts the bytes as it would.
// It reads the runtime's figures, but waits for no collection.
func (c *Collector) Needless(credited, total int64) bool {
	if !c.mu.TryLock() {
		return false
	}
	defer c.mu.Unlock()
	suspect, slack := c.weigh(credited, total, c.read())
	if suspect >= slack {
		return false
	}
	c.count(credited, suspect)
	return true
}

// weigh returns how much may be garbage once credited has been, and how much is too little to collect.
func (c *Collector) weigh(credited, total int64, now usage) (suspect, slack int64) {
	c.floor = min(c.floor, now.heap)
	grown := now.heap - c.floor
	return min(c.suspect+min(credited, grown), grown), min(max(total/100, now.all/200, size.MiB), 256*size.MiB)
}

func (c *Collector) count(credited, suspect int64) {
	c.suspect = suspect
	c.credited += min(credited, math.MaxInt64-c.credited)
}

// Collect returns once the credited bytes are not resident, give or take a hundredth of total.
func (c *Collector) Collect(credited, total int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.read()
	suspect, slack := c.weigh(credited, total, before)
	c.count(credited, suspect)
	if suspect < slack {
		return
	}
	// A program with a large heap of its own and working sets elsewhere would collect at every
	// release and find nothing. Once that is the pattern, give it a twentieth of the time.
	start := time.Now()
	trifle := max(slack, c.credited/100)
	if c.futile >= 3 && start.Before(c.restUntil) && before.allocs-c.allocs < trifle {
		return
	}
	after := c.collect()
	c.restUntil = start.Add(20 * time.Since(start))
	// Running partitions may have allocated meanwhile, which hides what was freed.
	if freed := before.heap - after.heap + after.allocs - before.allocs; freed < trifle {
		c.futile++
	} else {
		c.futile = 0
	}
}

// CollectNow collects and returns memory to the system, however little may be garbage.
// A measurement needs that: work that reuses garbage seems to take nothing.
func (c *Collector) CollectNow() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.collect()
	c.futile = 0
}

// collect frees the garbage, and starts to count credited bytes afresh.
func (c *Collector) collect() (after usage) {
	c.free()
	after = c.read()
	c.floor = min(c.floor, after.heap)
	c.suspect = 0
	c.credited = 0
	c.allocs = after.allocs
	return after
}
