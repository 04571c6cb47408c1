// Package vtime is a virtual clock: a ledger runtime whose timers and background
// work are events in a heap, run one at a time in a fixed order.
package vtime

import (
	"math"
	"time"
)

// A Clock runs events in order of time, then of scheduling. The zero value is ready at time 0.
// It is not safe for concurrent use.
type Clock struct {
	now  time.Duration
	seq  uint64
	heap []event // container/heap would box every event, which doubles a simulation's garbage
}

type event struct {
	at  time.Duration
	seq uint64
	run func()
}

func (e *event) before(f *event) bool { return e.at < f.at || e.at == f.at && e.seq < f.seq }

// Now is the time of the event being run.
func (c *Clock) Now() time.Duration { return c.now }

// Go schedules f for the present instant.
func (c *Clock) Go(f func()) { c.At(c.now, f) }

// After schedules f for d from now, unless stop is called first.
func (c *Clock) After(d time.Duration, f func()) (stop func()) {
	stopped := false
	c.At(c.now+min(d, math.MaxInt64-c.now), func() {
		if !stopped {
			f()
		}
	})
	return func() { stopped = true }
}

// At schedules f for time t, or for now if t has passed.
func (c *Clock) At(t time.Duration, f func()) {
	c.seq++
	c.heap = append(c.heap, event{max(t, c.now), c.seq, f})
	for i := len(c.heap) - 1; i > 0; {
		parent := (i - 1) / 2
		if !c.heap[i].before(&c.heap[parent]) {
			break
		}
		c.heap[i], c.heap[parent] = c.heap[parent], c.heap[i]
		i = parent
	}
}

// Next returns the time of the next event, if there is one.
func (c *Clock) Next() (time.Duration, bool) {
	if len(c.heap) == 0 {
		return 0, false
	}
	return c.heap[0].at, true
}

// Step runs the next event and reports whether there was one.
func (c *Clock) Step() bool {
	if len(c.heap) == 0 {
		return false
	}
	e, last := c.heap[0], len(c.heap)-1
	c.heap[0], c.heap[last] = c.heap[last], event{}
	c.heap = c.heap[:last]
	for i := 0; ; {
		child := 2*i + 1
		if child+1 < last && c.heap[child+1].before(&c.heap[child]) {
			child++
		}
		if child >= last || !c.heap[child].before(&c.heap[i]) {
			break
		}
		c.heap[i], c.heap[child] = c.heap[child], c.heap[i]
		i = child
	}
	c.now = e.at
	e.run()
	return true
}

// Advance runs the events of the next d, and leaves the clock at its end.
func (c *Clock) Advance(d time.Duration) {
	end := c.now + d
	for at, ok := c.Next(); ok && at <= end; at, ok = c.Next() {
		c.Step()
	}
	c.now = end
}
