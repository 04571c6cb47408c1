// Package adapt turns samples of the real process into corrections for the engine. It is a pure
// step, with no clock, lock or I/O, so the simulator and tests run it with no process.
//
//   - What partitions use is the resident size less that of the process at rest.
//   - A circuit is padded until it has been watched for a round (estimate.go).
//   - Use above the estimate is charged at once, believed when it recurs, and forgotten when it stops.
//   - Memory that is resident at rest and charged to no one lowers the ceiling, as a host with too little room does.
//
// A peak shorter than 100 ms may fall between samples. That is the safety margin's job.
package adapt

import (
	"math"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
)

// The time between samples: while a circuit that is not settled is young, while any work runs, and at rest.
const (
	Fastest = 5 * time.Millisecond
	Busy    = 50 * time.Millisecond
	Idle    = 500 * time.Millisecond
)

// NoLimit is the Sample.Reach of a host that cannot be read.
const NoLimit = math.MaxInt64

// noise is how much unexpected memory is ignored beside n expected bytes. The Go runtime alone
// wanders by a few MiB, which must not cost a budget that fits exactly its last partition.
func noise(n int64) int64 { return max(n/40, 3*size.MiB) }

// A Sample is the engine and the process at one moment.
type Sample struct {
	At time.Duration
	engine.Stats
	Uses []engine.Use

	Resident int64 // with its children, but for those of watched partitions
	Garbage  int64 // the most of that which may be credited but not yet reclaimed
	Blurred  bool  // a grant or a release came while it was read
	Reach    int64 // all that is resident and the host's room: a sum that this process's own growth does not change
}

// Corrections is what follows from a sample.
type Corrections struct {
	Ceiling, HostLimit int64 // as for [engine.Engine.Squeeze]
	Changed            []*Estimate
	Unexplained        int64         // resident, but charged to no one
	Reclaim            bool          // garbage hides what the next sample should show
	Next               time.Duration // until the next sample is due
}

// Apply gives e the corrections.
func (c *Corrections) Apply(e *engine.Engine) {
	for _, estimate := range c.Changed {
		e.Correct(estimate.Circuit, estimate.Correction())
	}
	e.Squeeze(c.Ceiling, c.HostLimit)
}

// An Adapter is what earlier samples have shown. It is not safe for concurrent use.
type Adapter struct {
	margin int64 // to leave free on the host
	idle   int64 // the resident size before any work
	// rest is the resident size when no partition last ran, less what was charged then. Charges
	// other than partitions' that have come or gone since are taken to be resident.
	rest      int64
	estimates map[*engine.Circuit]*Estimate
	mixed     []*Estimate // trusted since the machine was last idle, on a mix's word
}

// New returns an adapter for a process whose resident size is idle before any work.
func New(idle, margin int64) *Adapter {
	return &Adapter{margin: margin, idle: idle, rest: idle, estimates: map[*engine.Circuit]*Estimate{}}
}

// Forget ends the watch on a circuit that has been removed.
func (a *Adapter) Forget(c *engine.Circuit) { delete(a.estimates, c) }

// Step learns from one sample.
func (a *Adapter) Step(s *Sample) Corrections {
	next := s.leaveOutWatched()
	a.idle = min(a.idle, s.Resident)
	others := s.Used - s.PartitionBytes + s.Adopted
	// A load is charged before it is resident, and garbage is not known exactly. Either would mislead.
	isClear := !s.Blurred && s.Loading == 0 && s.Garbage <= noise(s.Total)
	own := s.Resident - s.Garbage - others
	// An eviction frees its bytes before they are credited. Taken for the size at rest, that dip would count against every later partition.
	if isClear && !s.InFlux && (s.Started == 0 || own < a.rest) {
		a.rest = own
	}

	out := Corrections{Next: next}
	a.learn(s, own-a.rest, isClear, &out)
	if s.Partitions == 0 && s.Waiting == 0 && !s.InFlux {
		out.Next, out.Reclaim = Idle, s.Unreclaimed > 0
		a.doubtMixed(&out)
	}

	grown := s.Resident - a.idle
	if out.Unexplained = max(a.rest-a.idle, 0); !s.Blurred {
		out.Unexplained = max(out.Unexplained, grown-s.Garbage-s.Used-a.justSized(s))
	}
	out.Ceiling, out.HostLimit = NoLimit, NoLimit
	if over := out.Unexplained - noise(s.Total); over > 0 {
		out.Ceiling = s.Total - over
	}
	if s.Reach != NoLimit {
		// Charged bytes that are resident are already counted in what the host has given.
		out.HostLimit = s.Reach - s.Resident + min(grown, s.Used+s.Garbage)
		out.Ceiling = min(out.Ceiling, out.HostLimit-a.margin)
	}
	return out
}

// justSized is the use of partitions that ran uncharged to be measured, and now have been. They are
// about to be released, and a ceiling that was still lowered for them would have the next ones evict.
func (a *Adapter) justSized(s *Sample) (n int64) {
	for _, u := range s.Uses {
		if e := a.estimates[u.Circuit]; e != nil && u.Partitions > 0 && u.Estimate == 0 {
			n += e.workingSet
		}
	}
	return n
}

// learn shows each circuit how the partitions' use compares with their estimates.
func (a *Adapter) learn(s *Sample, use int64, isClear bool, out *Corrections) {
	v := view{at: s.At, clear: isClear, blurred: s.Blurred, lowerBound: !s.Blurred && s.Loading == 0, over: use}
	for _, u := range s.Uses {
		v.weight, v.partitions, v.over = v.weight+u.Estimate, v.partitions+u.Partitions, v.over-u.Held
		if e := a.estimates[u.Circuit]; e != nil {
			v.known += e.excess * float64(u.Estimate)
		}
	}
	for _, u := range s.Uses {
		e := a.estimates[u.Circuit]
		if e == nil {
			continue
		}
		before, wasSettled := e.Correction(), e.Settled()
		if e.observe(u, &v); e.Correction() != before || e.Settled() != wasSettled {
			out.Changed = append(out.Changed, e)
			if e.state == Trusted && e.mixed {
				a.mixed = append(a.mixed, e)
			}
		}
		// An unsized circuit whose jobs all give their own sizes is never Settled, and needs no close watch for that.
		if u.Partitions > 0 && (e.state < Trusted || u.Estimate == 0) {
			out.Next = min(out.Next, max((s.At-u.Youngest)/8, Fastest))
			out.Reclaim = s.Garbage > noise(s.Total)
		}
	}
}

// doubtMixed pads again the circuits that have been watched only beside others. One may use more than
// its estimate and another less, so that their sum looks right, and the next burst may be all the first's.
func (a *Adapter) doubtMixed(out *Corrections) {
	for _, e := range a.mixed {
		if e.state == Trusted && e.mixed {
			e.state, out.Changed = Unmeasured, append(out.Changed, e)
		}
	}
	a.mixed = nil
}
