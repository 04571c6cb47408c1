// Package adapt owns every measured size. Samples of the real process go in, and sizes and corrections
// for the engine come out. It has no clock, lock or I/O, so the simulator runs it just as a daemon does.
//
//   - What work uses is the resident size, less that of the process at rest.
//   - A size that is not stated is the largest of its last few readings (series.go). That goes for
//     working sets (runs.go) and keys (keys.go).
//   - A stated size is padded until it has been watched for a round. Use above it is charged at once,
//     believed when it recurs, and forgotten when it stops (stated.go, children.go).
//   - Memory that is resident and charged to no one lowers the ceiling, as a host with too little room does.
//
// A peak shorter than 100 ms may fall between samples. That is the safety margin's job.
package adapt

import (
	"math"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
)

// The time between samples: while work that is not settled is young, while any work runs, and at rest.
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
	engine.Observation

	Resident int64 // with its children, but for those of watched partitions
	Garbage  int64 // the most of that which may be credited but not yet reclaimed
	Dirty    int64 // the most of it which may be garbage of any origin
	Blurred  bool  // a grant or a release came while it was read
	Reach    int64 // all that is resident and the host's room: a sum that this process's own growth does not change
}

// Corrections is what follows from a sample.
type Corrections struct {
	Ceiling, HostLimit int64       // as for [engine.Engine.Squeeze]
	Changed            []*Estimate // those whose partitions are charged or watched differently now
	Keys               []*Estimate // those whose SRS has turned out smaller
	Unexplained        int64       // resident, but charged to no one
	Reclaim            bool        // garbage hides what the next sample should show
	Next               time.Duration
	Close              bool // Next is as soon as it is because something is being measured
}

// An Adapter is what earlier samples have shown. It is not safe for concurrent use.
type Adapter struct {
	margin int64 // to leave free on the host
	idle   int64 // the resident size before any work
	// rest is the resident size when no partition last ran, less what was charged then. Charges
	// other than partitions' that have come or gone since are taken to be resident.
	rest int64
	// floor is rest without any garbage. Work that reuses garbage would otherwise seem to take nothing.
	floor int64

	estimates map[*engine.Circuit]*Estimate
	mixed     []*Estimate // trusted since the machine was last idle, but measured only beside others
	runs      map[*engine.Partition]*run
	loads     map[*Estimate]time.Duration // that are being measured, and when each began
	newestKey newestKey

	guess      engine.Guess
	largestKey int64
	given      given
}

// given is what the engine was last told.
type given struct {
	guess              engine.Guess
	ceiling, hostLimit int64
}

// New returns an adapter for a process whose resident size is idle before any work.
func New(idle, margin int64) *Adapter {
	return &Adapter{
		margin: margin, idle: idle, rest: idle, floor: idle, given: given{ceiling: NoLimit, hostLimit: NoLimit},
		estimates: map[*engine.Circuit]*Estimate{}, runs: map[*engine.Partition]*run{}, loads: map[*Estimate]time.Duration{},
	}
}

// Apply gives e what is new in the corrections.
func (a *Adapter) Apply(c *Corrections, e *engine.Engine) {
	a.ApplyGuess(e)
	for _, estimate := range c.Changed {
		estimate.Apply(e)
	}
	for _, estimate := range c.Keys {
		key := estimate.Key()
		e.SetKeySize(estimate.Circuit, key.Bytes, key.Peak)
	}
	if a.given.ceiling != c.Ceiling || a.given.hostLimit != c.HostLimit {
		e.Squeeze(c.Ceiling, c.HostLimit)
	}
	a.given.ceiling = c.Ceiling
	a.given.hostLimit = c.HostLimit
}

// ApplyGuess tells e what to make room for before a first run. Watch and SetKeyFile may change that, as Step does.
func (a *Adapter) ApplyGuess(e *engine.Engine) {
	if a.given.guess != a.guess {
		a.given.guess = a.guess
		e.SetGuess(a.guess)
	}
}

// A view is what one sample shows of all the work that runs.
type view struct {
	at      time.Duration
	started int // partitions, watched or not

	// The sample is clear if it shows just what the partitions use. During a load, which is charged
	// before it is resident, or beside much garbage, which is not known exactly, it shows too little.
	clear, blurred, loading, littleGarbage bool
	// It is ambiguous while a first run or a first load may have taken any part of the growth.
	ambiguous, firstLoad bool

	uncharged int64 // the resident size, less the charges that are neither partitions' nor loads'
	floor     int64 // as in Adapter
	use       int64 // the partitions' part of the growth since rest

	// The rest is of the partitions that are not watched.
	weight int64   // their working sets
	over   int64   // how far their use is above what they hold of those
	doubt  int64   // how much less they may use, going by their circuits' bases
	bare   int     // how many are bare
	known  float64 // the part of over that was known already
}

// showsExcess reports whether use beyond the charges can be believed. A settled circuit is
// sampled too seldom to have its garbage collected for that, and it may make more than it is credited.
func (v *view) showsExcess(settled bool) bool { return !v.blurred && (v.littleGarbage || !settled) }

// Step learns from one sample.
func (a *Adapter) Step(s *Sample) Corrections {
	out := Corrections{Next: Busy}
	if s.Watched.Partitions > 0 && s.Watched.Partitions == s.Partitions {
		out.Next = Idle / 2 // Only the host is left to follow.
	}
	v := a.look(s, &out)
	a.learnFromUses(s, &v, &out)
	a.learnFromRuns(s, &v, &out)
	a.learnFromLoads(s, &v, &out)
	if s.Partitions == 0 && s.Waiting == 0 && !s.InFlux {
		out.Next = Idle
		out.Reclaim = s.Unreclaimed > 0
		a.doubtMixed(&out)
	}
	out.Changed = slices.DeleteFunc(out.Changed, (*Estimate).unchanged)
	a.limit(s, &out)
	return out
}

// resident counts watched partitions at their charge, so that what their children use is blamed on no one else.
func (s *Sample) resident() int64 { return s.Resident + s.Watched.Charged }

// look follows the size of the process at rest, and compares the sample with that.
func (a *Adapter) look(s *Sample, out *Corrections) view {
	a.idle = min(a.idle, s.resident())
	v := view{at: s.At, started: s.Started, blurred: s.Blurred, littleGarbage: s.Garbage <= noise(s.Total), ambiguous: s.Firsts > 0}
	v.firstLoad = s.Firsts > s.firstRuns()
	v.loading = s.Loading > s.HungLoads
	v.clear = !v.blurred && !v.loading && v.littleGarbage

	charges := s.Used - s.PartitionBytes + s.Adopted // all but those of running partitions
	// An eviction frees its bytes before they are credited. Taken for the size at rest, that dip would count against every later partition.
	calm := !v.blurred && !v.loading && !s.Freeing
	if calm {
		charges -= a.correctNewestKey(a.floor-(s.Resident-charges), charges, out)
	}
	uncharged := s.Resident - charges
	if calm && (s.Started == 0 || uncharged < a.floor) {
		a.floor = min(uncharged, max(a.floor, uncharged-s.Dirty))
	}
	if own := uncharged - s.Garbage; calm && v.clear && (s.Started == s.Watched.Partitions || own < a.rest) {
		a.rest = own
	}
	v.uncharged = uncharged
	if v.loading {
		v.uncharged += s.LoadingBytes
	}
	// Garbage is collected as a measured load begins, and the load would otherwise seem that much smaller.
	if !v.blurred && !s.Freeing {
		a.floor = min(a.floor, v.uncharged)
	}
	v.floor = a.floor
	v.use = uncharged - s.Garbage - a.rest
	a.newestKey.chargesNow = charges - s.LoadingBytes

	v.over = v.use
	for i := range s.Uses {
		u := &s.Uses[i]
		v.weight += u.Estimate
		v.over -= u.Held
		if e := a.estimates[u.Circuit]; e != nil {
			v.known += e.stated.excessOf(u) * float64(u.Estimate)
		}
	}
	a.weighRuns(s, &v)
	return v
}

func (s *Sample) firstRuns() (n int) {
	for i := range s.Runs {
		if s.Runs[i].First {
			n++
		}
	}
	return n
}

// limit works out how much of the budget can be used.
func (a *Adapter) limit(s *Sample, out *Corrections) {
	grown := s.resident() - a.idle
	explained := s.Used + s.Garbage + s.TrialPads
	out.Unexplained = max(a.rest-a.idle, 0)
	if !s.Blurred {
		out.Unexplained = max(out.Unexplained, grown-explained)
	}
	out.Ceiling = NoLimit
	out.HostLimit = NoLimit
	if over := out.Unexplained - noise(s.Total); over > 0 {
		out.Ceiling = s.Total - over
	}
	if s.Reach != NoLimit {
		// Charged bytes that are resident are already counted in what the host has given.
		out.HostLimit = s.Reach - s.resident() + min(grown, explained)
		out.Ceiling = min(out.Ceiling, out.HostLimit-a.margin)
	}
}

// touch notes that e may have changed.
func (c *Corrections) touch(e *Estimate) {
	if !e.touched {
		e.touched = true
		c.Changed = append(c.Changed, e)
	}
}

// unchanged ends a step for an estimate that it has touched.
func (e *Estimate) unchanged() bool {
	before := e.applied
	e.touched = false
	e.hasRun = true
	e.applied = e.conclusion()
	return e.applied == before
}

// watchClosely asks for the next sample within an eighth of the age of some work.
func (c *Corrections) watchClosely(v *view, began time.Duration) {
	c.Close = true
	c.Next = min(c.Next, max((v.at-began)/8, Fastest))
	c.Reclaim = !v.littleGarbage
}
