package adapt

import (
	"math"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
)

// State is what is known of a circuit's use. It is judged once a round: when as many of its
// partitions have ended as ran at once.
//
//	Unmeasured → Trusted     a round shows no excess
//	Unmeasured → Suspected   a sample shows an excess; from Trusted too
//	Suspected  → Believed    a later round shows one too, recurrence or more after the first
//	Suspected  → Unmeasured  a round shows none
//	Believed   → Unmeasured  a stretch of partitions shows less than half of it
//
// The first two are padded to twice their estimate. The excess is charged in the last two.
type State uint8

// The states.
const (
	Unmeasured State = iota
	Suspected
	Trusted
	Believed
)

const (
	// leastSamples is how many samples a round needs, which for brief partitions makes it longer.
	leastSamples = 3
	// recurrence tells an excess from one spike elsewhere in the process.
	recurrence = time.Second
	// Stretch is how many partitions an excess is remembered for.
	Stretch = 100
	// shortfall is charged on top of a measurement, since samples fall a little short of the peak.
	shortfall = 0.05
)

// An Estimate is what is known of one circuit.
type Estimate struct {
	Circuit    *engine.Circuit
	KeyBytes   int64 // as in a Memory; the caller sets it
	workingSet int64 // 0 until an unsized one has been measured
	state      State
	excess     float64 // as a fraction of the working set
	mixed      bool    // that was found beside other circuits, so it may be theirs, or be hidden by them
	exact      bool    // it was seen in one partition by itself, and not in a sum, whose peaks may not coincide

	firstSeen      time.Duration // the first excess of the stretch; negative if there has been none
	round, stretch window
	peak           int64   // of a partition whose size is not known
	peaks          []int64 // of the child processes of its last partitions
}

// A window is what the samples have shown since some of a circuit's partitions had ended.
type window struct {
	ended   int64
	samples int
	crowd   int // the most that ran at once
	mixed   bool
	excess  float64
}

// A view is what one sample shows of all partitions.
type view struct {
	at             time.Duration
	clear, blurred bool
	lowerBound     bool // only garbage keeps it from being clear, and the most that there may be has been taken off
	partitions     int
	weight         int64   // their estimates
	over           int64   // how far their use is above what they hold of their estimates
	known          float64 // the part of over that was known already
}

// Memory is what is worth remembering about a circuit.
type Memory struct {
	WorkingSet int64 `json:"working_set_bytes"` // the estimate that it was measured against
	Measured   int64 `json:"measured_bytes"`
	Settled    bool  `json:"settled"`
	Auto       bool  `json:"auto,omitempty"`           // the estimate is itself a measurement
	KeyBytes   int64 `json:"key_file_bytes,omitempty"` // that was taken with a key file of this size
	Children   int64 `json:"children_bytes,omitempty"` // the largest recent peak of child processes
}

// Watch starts measuring a circuit, from what was remembered if that was for the same working set.
func (a *Adapter) Watch(c *engine.Circuit, m Memory) *Estimate {
	e := &Estimate{Circuit: c, workingSet: max(c.WorkingSet, 0), firstSeen: -1}
	a.estimates[c] = e
	if auto := c.WorkingSet == engine.Unsized; auto && m.Auto || m.WorkingSet == c.WorkingSet {
		e.KeyBytes = m.KeyBytes
		e.workingSet, e.excess = m.WorkingSet, float64(m.Measured-m.WorkingSet)/float64(m.WorkingSet)
		e.peaks = []int64{m.Children}
		switch {
		case m.Settled && e.excess > 0:
			e.state = Believed
		case m.Settled:
			e.state = Trusted
		case e.excess > 0:
			e.state = Suspected
		}
	}
	return e
}

// WorkingSet is the estimate, or 0 if the circuit is unsized and has not been measured.
func (e *Estimate) WorkingSet() int64 { return e.workingSet }

// Settled reports whether the circuit needs no close watch.
func (e *Estimate) Settled() bool { return e.workingSet > 0 && e.state >= Trusted }

// Exact reports whether the excess is more than a lower bound.
func (e *Estimate) Exact() bool { return e.exact }

// Memory returns what to remember.
func (e *Estimate) Memory() Memory {
	return Memory{
		WorkingSet: e.workingSet, Measured: e.workingSet + int64(math.Round(e.excess*float64(e.workingSet))),
		Settled: e.Settled() && !e.mixed, Auto: e.Circuit.WorkingSet == engine.Unsized, KeyBytes: e.KeyBytes,
		Children: e.childrensPeak(),
	}
}

// Correction returns what the circuit's partitions are to be charged.
func (e *Estimate) Correction() engine.Correction {
	c := engine.Correction{Measured: e.excess}
	if e.excess > 0 {
		c.Charged = e.excess + shortfall*(1+e.excess)
	}
	// An excess that was found in a mix may be all this circuit's.
	if e.state < Trusted || e.excess > 0 && e.mixed {
		c.Pad = max(1-c.Charged, 0)
	}
	return e.withChildren(c)
}

// Size ends the measuring of an unsized circuit, whose partition has ended well. It returns
// the working set, or 0 if the partition was never seen.
func (e *Estimate) Size() int64 {
	if e.workingSet == 0 && e.peak > 0 {
		e.workingSet = int64(float64(e.peak) * (1 + shortfall))
		if e.state == Unmeasured && !e.mixed {
			e.state = Trusted
		}
	}
	return e.workingSet
}

func (e *Estimate) observe(u engine.Use, v *view) {
	switch {
	case u.Partitions == 0:
	case u.Estimate == 0:
		// Critical work may run beside it, and is taken to use its estimate.
		if e.mixed = e.mixed || v.partitions > 1; !v.blurred {
			e.peak = max(e.peak, v.over+u.Held, size.MiB)
		}
	default:
		e.compare(u, v)
	}
	if r := &e.round; r.samples >= leastSamples && u.Ended-r.ended >= int64(r.crowd) {
		e.judge(u.Ended, v.at)
	}
}

// compare shares what is not yet explained among the running partitions, by their estimates.
func (e *Estimate) compare(u engine.Use, v *view) {
	r, floor := &e.round, noise(v.weight)
	mixed := u.Estimate < v.weight-v.weight/10
	if r.crowd = max(r.crowd, u.Partitions); v.clear {
		r.samples++
	} else if !v.lowerBound || e.state >= Trusted { // a settled circuit's garbage may be more than was credited
		return
	}
	if r.mixed = r.mixed || mixed; v.over <= floor {
		return
	}
	fresh := float64(v.over) - v.known
	excess := e.excess + fresh/float64(v.weight)
	if e.excess == 0 && fresh <= float64(floor) {
		return // it is another circuit's
	}
	r.excess = max(r.excess, excess)
	if !mixed && excess > e.excess || fresh > float64(floor) {
		e.excess, e.mixed, e.exact = excess, mixed, v.partitions == 1 && v.clear
		if e.state != Believed {
			e.state = Suspected
		}
		if e.firstSeen < 0 {
			e.firstSeen, e.stretch = v.at, window{ended: u.Ended}
		}
	}
}

// judge ends a round.
func (e *Estimate) judge(ended int64, now time.Duration) {
	r := e.round
	e.round, e.stretch.excess = window{ended: ended}, max(e.stretch.excess, r.excess)
	if e.mixed && !r.mixed && e.excess > 0 {
		e.excess, e.mixed = r.excess, false // by itself, it has shown what is its own
	}
	switch {
	case e.state == Unmeasured, e.state == Trusted:
		e.state, e.mixed = Trusted, r.mixed && (e.mixed || e.state == Unmeasured)
	case e.excess == 0, e.state == Suspected && r.excess == 0:
		e.state, e.excess = Unmeasured, 0
	case e.state == Suspected && now-e.firstSeen >= recurrence && ended-e.stretch.ended > int64(r.crowd):
		e.state = Believed
	}
	if ended-e.stretch.ended >= Stretch {
		if e.stretch.excess < e.excess/2 {
			e.state, e.excess = Unmeasured, 0
		}
		if e.stretch.excess == 0 {
			e.firstSeen = -1
		}
		e.stretch = window{ended: ended}
	}
}

// Advice is a measured size as a value for the config: a little above it, and round.
func Advice(measured int64) string {
	step := int64(size.KiB)
	for step*256 <= measured {
		step *= 2
	}
	return size.Exact((measured + measured/50 + step - 1) / step * step)
}
