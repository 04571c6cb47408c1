// Package workload reads what the simulator replays. [Read] turns a recording, hand-written
// job lines or a cuzk daemon log into one [Trace]. docs/traces.md describes all three.
package workload

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/trace"
)

// Unknown stands for an instant or a setting that the input does not give.
const Unknown = -1

// The limits of [Read], all far above real use.
const (
	MaxLineBytes        = 1 << 20
	MaxJobs             = 1_000_000
	MaxPartitionsPerJob = 100_000
	MaxPartitions       = 20_000_000 // over all the jobs that state their count
	MaxTimings          = 5_000_000  // partitions with measured times
	MaxTime             = 10 * 365 * 24 * time.Hour

	maxCircuits     = 10_000
	maxOtherRecords = 1_000_000 // loads, evictions and resizes
	maxTextBytes    = 128 << 20 // IDs, tenants and errors that are kept
)

// Source is the kind of input that a trace was read from.
type Source string

// The sources.
const (
	Recording Source = "Headroom trace"
	JobLines  Source = "job lines"
	DaemonLog Source = "cuzk daemon log"
)

// A Trace is a workload to replay. Several runs of a daemon lie end to end on one clock.
type Trace struct {
	Source Source

	// Settings are those of the first run that has jobs. Where the input is silent,
	// Reserve, MinIdle, MaxBypass and PreemptAfter are Unknown, Adaptive is on, and the others are zero.
	Settings trace.Header
	GPUs     int // 0 if not known

	// Circuits has one entry per recorded circuit, with its latest sizes. Its PCEFile
	// and Settled are as when the circuit was first recorded.
	Circuits []trace.Circuit

	Jobs     []Arrival       // in order of arrival; never empty
	Restarts []time.Duration // where each later run begins, with empty caches

	// What happened in the recording, in order of time, to compare a replay with.
	// A daemon log gives no Bytes.
	Loads     []trace.Load
	Evictions []trace.Eviction
	Resizes   []trace.Resize
	Duration  time.Duration // from the first arrival to the last measured end; 0 if there is none

	Dropped  int64 // records that the recorder lost
	Warnings []string
}

// Preemptions counts the runs that were stopped when recorded, and sums how long they had run.
func (t *Trace) Preemptions() (n int, lost time.Duration) {
	for i := range t.Jobs {
		for _, s := range t.Jobs[i].Stops {
			n, lost = n+1, lost+min(s.Ended-s.Started, math.MaxInt64-lost)
		}
	}
	return n, lost
}

// An Arrival is a job and whatever was measured of it.
type Arrival struct {
	ID          string
	Circuit     string // as written, so perhaps unknown or in another letter case
	At          time.Duration
	Line        int
	Partitions  int   // 0 for the circuit's own count
	WorkingSet  int64 // 0 for the circuit's own
	Priority    budget.Priority
	HasPriority bool // if not, the circuit's own applies
	Preemptible bool
	Tenant      string
	Deadline    time.Duration // an instant, as At is; 0 for none
	Outcome     trace.Outcome // "" if the input does not say
	Ended       time.Duration // Unknown if Outcome is ""
	Timings     []Timing      // by index; partitions with no record are absent
	Stops       []Stop        // in the order recorded
}

// A Stop is a run of a partition that was preempted.
type Stop struct {
	Started, Ended time.Duration
	Peak           int64 // as in Timing, by then
	Index          int
}

// A Timing is a partition's measured instants, which never fall from one to the next.
// The last three may be Unknown.
type Timing struct {
	Admitted     time.Duration
	Started      time.Duration
	Synthesized  time.Duration
	ProveStarted time.Duration // from a daemon log: Ended less the GPU's own time on it
	Ended        time.Duration
	// From the start of its first GPU turn to the end of its last; both are 0 if it took none.
	TurnBegan, TurnEnded time.Duration
	Busy                 time.Duration // as in trace.Partition; 0 if not known
	Measured             int64         // what its circuit had been measured at by its end, if that is more than its working set
	Peak                 int64         // what its child processes used; 0 if it had none
	Index                int32
	WithPCE              bool
	Failed               bool
}

// Synthesis returns how long synthesis took, if that is known.
func (t Timing) Synthesis() (time.Duration, bool) { return between(t.Started, t.Synthesized) }

// GPU returns how long proving took, if that is known.
func (t Timing) GPU() (time.Duration, bool) { return between(t.ProveStarted, t.Ended) }

func between(from, to time.Duration) (time.Duration, bool) {
	if from == Unknown || to == Unknown {
		return 0, false
	}
	return to - from, true
}

func unknownSettings() trace.Header {
	return trace.Header{Reserve: Unknown, MinIdle: Unknown, MaxBypass: Unknown, PreemptAfter: Unknown, Adaptive: true}
}

// A builder makes a Trace from either kind of input. It lays runs end to end and
// enforces the limits.
type builder struct {
	Trace
	settings trace.Header  // of the current run
	firstJob int           // of the current run
	origin   time.Duration // where the current run begins
	latest   time.Duration // the latest instant so far
	lastEnd  time.Duration

	partitions, timings, textBytes int
	settingsChanged                bool
}

func newBuilder(s Source) *builder {
	return &builder{Trace: Trace{Source: s}, settings: unknownSettings()}
}

func (b *builder) warn(format string, args ...any) {
	const most = 20
	if len(b.Warnings) < most {
		b.Warnings = append(b.Warnings, fmt.Sprintf(format, args...))
	} else if len(b.Warnings) == most {
		b.Warnings = append(b.Warnings, "further warnings are left out")
	}
}

// beginRun starts a run where the last one ended. A run with no jobs takes no time.
func (b *builder) beginRun(h trace.Header) {
	if len(b.Jobs) > b.firstJob {
		b.origin, b.firstJob = b.latest, len(b.Jobs)
	}
	b.settings = h
}

// instant moves t from the current run's clock to the trace's.
func (b *builder) instant(t time.Duration) time.Duration {
	if t == Unknown {
		return Unknown
	}
	t = b.origin + min(t, MaxTime+1)
	b.latest = max(b.latest, t)
	return t
}

func (b *builder) end(t time.Duration) time.Duration {
	t = b.instant(t)
	b.lastEnd = max(b.lastEnd, t)
	return t
}

func (b *builder) addJob(j Arrival) {
	switch len(b.Jobs) {
	case 0:
		b.Settings = b.settings
	case b.firstJob:
		b.Restarts = append(b.Restarts, b.origin)
		now := b.settings
		now.Note, now.Origin = b.Settings.Note, b.Settings.Origin
		if now != b.Settings && !b.settingsChanged {
			b.settingsChanged = true
			b.warn("the settings changed at the restart before line %d; the first run's are used", j.Line)
		}
	}
	j.At = b.instant(j.At)
	if j.Deadline > 0 {
		j.Deadline += b.origin // The run need not last until then.
	}
	b.partitions += j.Partitions
	b.textBytes += len(j.ID) + len(j.Tenant)
	b.Jobs = append(b.Jobs, j)
}

// timing returns t on the trace's clock, with its instants in order: a caller may
// mark phases from several goroutines, or in any order.
func (b *builder) timing(t Timing) Timing {
	floor := t.Admitted
	for _, at := range [...]*time.Duration{&t.Started, &t.Synthesized, &t.ProveStarted} {
		if *at == Unknown {
			continue
		}
		if t.Ended != Unknown {
			*at = min(*at, t.Ended)
		}
		floor = max(floor, *at)
		*at = b.instant(floor)
	}
	if t.TurnEnded > 0 {
		t.TurnEnded = b.instant(min(t.TurnEnded, t.Ended))
		t.TurnBegan = min(b.origin+t.TurnBegan, t.TurnEnded)
	}
	t.Admitted, t.Ended = b.instant(t.Admitted), b.end(t.Ended)
	b.timings++
	return t
}

func (b *builder) addLoad(l trace.Load) {
	b.instant(l.Start + l.Duration)
	l.Start = b.instant(l.Start)
	b.textBytes += len(l.Circuit) + len(l.Err)
	b.Loads = append(b.Loads, l)
}

func (b *builder) addEviction(e trace.Eviction) {
	e.At = b.instant(e.At)
	b.textBytes += len(e.Circuit)
	b.Evictions = append(b.Evictions, e)
}

func checkPartitions(n int) error {
	if n > MaxPartitionsPerJob {
		return fmt.Errorf("%d partitions are more than the limit of %d for a job", n, MaxPartitionsPerJob)
	}
	return nil
}

func (b *builder) checkLimits() error {
	for _, l := range [...]struct {
		n, limit int
		what     string
	}{
		{len(b.Jobs), MaxJobs, "jobs"},
		{b.partitions, MaxPartitions, "partitions"},
		{b.timings, MaxTimings, "measured partitions"},
		{len(b.Loads) + len(b.Evictions) + len(b.Resizes), maxOtherRecords, "loads, evictions and resizes"},
		{b.textBytes, maxTextBytes, "bytes of IDs, tenants and errors"},
	} {
		if l.n > l.limit {
			return fmt.Errorf("more than %d %s, the limit for a trace: take a shorter stretch of it", l.limit, l.what)
		}
	}
	if b.latest > MaxTime {
		return fmt.Errorf("the trace lasts more than the limit of %d years", MaxTime/(365*24*time.Hour))
	}
	return nil
}

func (b *builder) finish() *Trace {
	t := b.Trace
	sortBy(t.Jobs, func(j *Arrival) time.Duration { return j.At })
	sortBy(t.Loads, func(l *trace.Load) time.Duration { return l.Start })
	sortBy(t.Evictions, func(e *trace.Eviction) time.Duration { return e.At })
	sortBy(t.Resizes, func(r *trace.Resize) time.Duration { return r.At })
	if len(t.Jobs) > 0 {
		t.Duration = max(b.lastEnd-t.Jobs[0].At, 0)
	}
	return &t
}

// sortBy is stable. It sorts keys and then moves each record once: records are
// large, and a stable sort in place moves them many times over.
func sortBy[T any](s []T, at func(*T) time.Duration) {
	type key struct {
		at    time.Duration
		index int
	}
	keys := make([]key, len(s))
	for i := range s {
		keys[i] = key{at(&s[i]), i}
	}
	slices.SortFunc(keys, func(a, b key) int { return cmp.Or(cmp.Compare(a.at, b.at), a.index-b.index) })
	for i := range s {
		first, to := s[i], i
		for from := keys[to].index; from != to; from = keys[to].index {
			keys[to].index = to
			if from == i {
				s[to] = first
				break
			}
			s[to], to = s[from], from
		}
	}
}
