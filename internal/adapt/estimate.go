package adapt

import (
	"slices"

	"github.com/headroom-go/headroom/internal/engine"
)

// An Estimate is all that is known of one circuit.
type Estimate struct {
	Circuit *engine.Circuit

	stated   stated   // how far partitions go beyond a working set that the circuit or a job states
	children children // the same, for child processes
	measured measured // the working set of an unsized circuit
	key      key      // and its SRS
	advised  advised
	// floor is the adapter's when the circuit was first measured. What an allocator has kept
	// of its runs since then is in the adapter's, and later runs would seem to take nothing.
	floor int64

	applied conclusion // as Step last reported it
	hasRun  bool
	touched bool // this step may have changed it
}

// A conclusion is all that follows from an estimate for the engine and the driver.
type conclusion struct {
	correction engine.Correction
	size       engine.Size
	settled    bool
}

// Memory is what is worth remembering about a circuit's partitions.
type Memory struct {
	WorkingSet int64 `json:"working_set_bytes"` // the estimate that it was measured against
	Measured   int64 `json:"measured_bytes"`
	Settled    bool  `json:"settled"`
	Auto       bool  `json:"auto,omitempty"`           // the estimate is itself a measurement
	KeyBytes   int64 `json:"key_file_bytes,omitempty"` // that was taken with a key file of this size
	Children   int64 `json:"children_bytes,omitempty"` // the largest recent peak of child processes

	// Readings is those that an Auto working set is the largest of, or else those of Children.
	Readings Readings `json:"readings_bytes,omitzero"`
	AtOnce   int      `json:"at_once,omitempty"` // how far its slow start has come
}

// Holds reports whether m was learnt for a circuit like this one.
func (m Memory) Holds(spec engine.Spec) bool {
	if spec.WorkingSet == engine.Unsized {
		return m.Auto && (m.KeyBytes == 0 || !spec.Keyless) // A circuit that has lost its key may load it in its partitions.
	}
	return m.WorkingSet == spec.WorkingSet
}

// Watch starts measuring a circuit, from what was remembered if that still holds.
func (a *Adapter) Watch(c *engine.Circuit, m Memory, k Key) *Estimate {
	e := &Estimate{Circuit: c, stated: stated{firstSeen: -1}, floor: a.lastingFloor()}
	a.estimates[c] = e
	e.key.fileBytes = k.FileBytes
	if m.Holds(c.Spec) {
		e.recall(m)
	}
	if k.FileBytes == e.key.fileBytes {
		e.key.kept.base = k.Bytes
		e.key.peak.base = k.Peak
	}
	e.applied = e.conclusion()
	a.noteNeed(e)
	return e
}

func (e *Estimate) recall(m Memory) {
	hasReadings := m.Readings[0] > 0 && slices.Min(m.Readings[:]) >= 0
	if !e.unsized() {
		e.stated.recall(m)
		if !hasReadings {
			m.Readings = Readings{m.Children}
		}
		e.children.recall(m.Readings, m.WorkingSet)
		return
	}
	e.measured.recalled = m
	if !hasReadings { // An earlier release kept one figure.
		m.Readings = Readings{max(m.Measured, m.Children)}
	}
	e.key.fileBytes = m.KeyBytes
	e.measured.readings = m.Readings
	e.measured.base = WithoutShortfall(m.Readings[0])
	e.measured.atOnce = m.AtOnce
}

// Charge is what a circuit's partitions are charged at the start, given what was remembered. It is 0 if that is not known.
func Charge(spec engine.Spec, m Memory) int64 {
	e := New(0, 0).Watch(&engine.Circuit{Spec: spec}, m, Key{})
	by := e.Correction()
	return e.WorkingSet() + by.Of(e.WorkingSet(), by.Charged)
}

// Forget ends the watch on a circuit that has been removed.
func (a *Adapter) Forget(c *engine.Circuit) { delete(a.estimates, c) }

// lastingFloor is the floor without the charges that are not resident, such as a reservation that is not used yet.
// Those may go at any time, and every later reading would then be too high by as much.
func (a *Adapter) lastingFloor() int64 { return max(a.floor, a.idle) }

// growth is all that the process has grown, as e's readings count it.
func (e *Estimate) growth(v *view) int64 { return v.uncharged - min(e.floor, v.floor) }

func (e *Estimate) unsized() bool { return e.Circuit.WorkingSet == engine.Unsized }

// WorkingSet is the circuit's, or 0 if that is unsized and has not been measured.
func (e *Estimate) WorkingSet() int64 {
	if e.unsized() {
		return slices.Max(e.measured.readings[:])
	}
	return e.Circuit.WorkingSet
}

// Settled reports whether the circuit needs no close watch.
func (e *Estimate) Settled() bool {
	if e.unsized() {
		return e.measured.readings[window-1] > 0
	}
	return e.stated.state >= Trusted
}

// HasRun reports whether a sample has seen any partition of the circuit.
func (e *Estimate) HasRun() bool { return e.hasRun }

// Memory returns what to remember.
func (e *Estimate) Memory() Memory {
	n := e.WorkingSet()
	if e.measured.recalled.Auto {
		return e.measured.recalled
	}
	if e.unsized() {
		return Memory{
			WorkingSet: n, Measured: n, Settled: n > 0, Auto: true, KeyBytes: e.key.fileBytes,
			Readings: e.measured.readings, AtOnce: e.measured.atOnce,
		}
	}
	seen := engine.Correction{UpTo: e.stated.upTo}
	m := Memory{WorkingSet: n, Measured: n + seen.Of(n, e.stated.excess), Settled: e.Settled() && !e.stated.mixed}
	m.Readings = e.children.readings(&e.Circuit.Spec)
	m.Children = slices.Max(m.Readings[:])
	return m
}

// Correction returns what partitions are charged beyond a stated working set.
func (e *Estimate) Correction() engine.Correction {
	c := e.stated.correction()
	seen := e.children.excess(&e.Circuit.Spec)
	if seen.Charged <= c.Charged {
		return c
	}
	// Their peaks are exact, so they need no margin, and what they show comes out of the pad.
	seen.Pad = max(c.Pad-(seen.Charged-c.Charged), 0)
	seen.Outlier = min(seen.Outlier, seen.Charged-c.Charged)
	return seen
}

func (e *Estimate) conclusion() conclusion {
	return conclusion{e.Correction(), e.measured.size(), e.Settled()}
}

// Apply tells the engine what follows from e.
func (e *Estimate) Apply(to *engine.Engine) {
	to.Correct(e.Circuit, e.applied.correction)
	if e.unsized() {
		to.SetSize(e.Circuit, e.applied.size)
	}
}
