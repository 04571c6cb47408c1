package faultsim

import (
	"fmt"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
)

// The working sets of unsized circuits are measured by the real package adapt, from a sample after every step.
// A reading is spoiled by a grant that goes unused, and by a spike elsewhere in the process.

// lastRuns is enough runs to replace every reading, though the first may be beside an extraction.
const lastRuns = 9

// ignored is how much growth the adapter takes for noise.
const ignored = 3 * size.MiB

func (w *world) watch(c *circuit) {
	if w.adapter == nil {
		w.adapter = adapt.New(0, 0)
	}
	c.estimate = w.adapter.Watch(c.Circuit, adapt.Memory{}, adapt.Key{})
}

// uses is what a grant really takes in the process itself.
func (w *world) uses(g *grant) int64 {
	switch {
	case g.child != nil:
		return 0
	case g.Partition == nil || !g.Measured:
		return g.bytes
	case g.size == 0 && w.fault("unused first run"), w.fault("unused grant"):
		return 0
	}
	return g.job.c.uses
}

// spike has something else in the process take memory for a while.
func (w *world) spike() {
	if w.adapter == nil {
		return
	}
	w.note("spike")
	if slices.ContainsFunc(w.grants, (*grant).unsized) {
		w.note("spike during a first run")
	}
	n := w.between(0, w.total)
	w.spiked += n
	w.soon(time.Minute, func() { w.spiked -= n })
}

func (w *world) resident() int64 {
	n := w.spiked
	for _, v := range w.values {
		n += v.bytes
	}
	for _, b := range w.pooled {
		n += b.Bytes
	}
	for _, g := range w.grants {
		if g.Partition != nil && g.Measured || g.child != nil {
			n += g.uses
		} else {
			n += g.bytes
		}
	}
	return n
}

// sample is the monitor's. The world draws the ceilings and the corrections of stated sizes by itself.
func (w *world) sample() {
	if w.adapter == nil {
		return
	}
	s := adapt.Sample{At: w.Now(), Resident: w.resident(), Reach: adapt.NoLimit}
	w.e.Observe(&s.Observation)
	out := w.adapter.Step(&s)
	for _, c := range w.circuits {
		if slices.Contains(out.Changed, c.estimate) {
			if c.size == 0 && c.estimate.WorkingSet() > 0 {
				w.note("measured circuit")
			}
			c.correction = c.estimate.Correction()
			c.estimate.Apply(w.e)
			c.size = w.e.Fit(c.Circuit).WorkingSet
			w.check()
		}
	}
}

// refusedBy bounds the working set that j may be refused for. It takes several readings to do that.
func (j *job) refusedBy() (least, most int64) {
	switch {
	case !j.measured():
		return j.size(), max(j.size(), j.mostSeen)
	case j.c.readings < 3:
		return 1, max(1, j.mostSeen)
	}
	return 1, max(j.size(), j.mostSeen)
}

func (j *job) measured() bool { return j.WorkingSet == 0 && j.c.estimate != nil }

// measureAgain runs a few jobs of each unsized circuit one by one, once the faults have stopped.
func (w *world) measureAgain() {
	for _, c := range w.circuits {
		if c.estimate == nil || c.spawns || c.removed || w.shut {
			continue
		}
		before := c.readings
		for range lastRuns {
			w.After(engine.TrialTime, func() { w.submitPlain(c) })
			w.drain()
		}
		if c.readings-before < lastRuns {
			continue // It does not fit, or its key cannot be had.
		}
		w.note("replaced readings")
		most := (c.uses + ignored) * 105 / 100
		require(c.uses <= c.size && c.size <= most, fmt.Sprintf("11: later readings replace a wrong one: %d for %d", c.size, c.uses))
	}
}
