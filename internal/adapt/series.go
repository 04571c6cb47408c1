package adapt

import (
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
)

const (
	// window is how many readings a size is the largest of.
	window = 8
	// agreement is how many exact readings in a row it takes to refuse a job.
	agreement = 3
	// leastSize keeps work that seems to take nothing from being free.
	leastSize = size.MiB
	// shortfall is charged on top of a measurement, since samples fall a little short of the peak.
	shortfall = 0.05
)

// Readings is the last few of one size, the newest first. Those that have not been taken are 0.
type Readings [window]int64

func (r *Readings) add(n int64) {
	copy(r[1:], r[:])
	r[0] = n
}

// top returns the largest reading and the next.
func (r Readings) top() (largest, second int64) {
	slices.Sort(r[:])
	return r[window-1], r[window-2]
}

// A reading is what the samples have shown of one run or load.
type reading struct {
	// bound is the most that the whole process grew meanwhile. It took no more, whatever else ran.
	bound int64
	// share is the most that was its part of the growth, going by everyone's sizes. If it was alone, that is all of it.
	share int64
	// children is the peak of its child processes, which is exact.
	children int64
}

func (r *reading) see(bound, share int64) {
	r.bound = max(r.bound, bound)
	r.share = max(r.share, min(share, bound))
}

// A series is the one rule for every measured size: a working set, and a key at rest and while it loads.
type series struct {
	readings Readings
	// base is the last exact reading, or the lowest bound since. It stands for a run that was beside others,
	// whose share may be too low, since the others may not have used what they were charged.
	base    int64
	exact   int           // how many of the newest readings are
	takenAt time.Duration // the newest
	inexact bool          // it was of this process, and not only of children
}

// add takes in the reading of work that ended well. A bound can only lower the size.
// It rises by an exact reading, or by a share of an excess in the sum. The margin is added to what samples showed.
func (s *series) add(r reading, margin float64, now time.Duration) {
	bound := max(r.bound, leastSize)
	alone := bound-r.share <= noise(bound)
	if alone || s.base == 0 || bound < s.base {
		s.base = bound
	}
	inProcess := min(bound, max(s.base, r.share))
	s.readings.add(max(withMargin(inProcess, margin), r.children))
	s.takenAt = now
	s.inexact = inProcess > r.children+noise(r.children)
	if alone || !s.inexact {
		s.exact++
	} else {
		s.exact = 0
	}
}

func (s *series) lowerNewest(by int64) {
	s.readings[0] -= by
	s.base = min(s.base, s.readings[0])
}

// largest is the size. What was remembered from an earlier process counts only until there is a reading.
func (s *series) largest() int64 {
	if s.readings[0] == 0 {
		return s.base
	}
	return slices.Max(s.readings[:])
}

// agreed returns the least of the newest readings if enough of them are exact, and until when it counts.
func (s *series) agreed() (least int64, until time.Duration) {
	if s.exact < agreement {
		return 0, 0
	}
	return slices.Min(s.readings[:agreement]), s.takenAt + engine.TrialTime
}

func withMargin(n int64, margin float64) int64 { return int64(min(float64(n)*(1+margin), 1<<60)) }

func withShortfall(n int64) int64 { return withMargin(n, shortfall) }

// WithoutShortfall is the use that gives a measured working set.
func WithoutShortfall(workingSet int64) int64 {
	n := int64(float64(workingSet) / (1 + shortfall))
	if withShortfall(n) < workingSet {
		n++
	}
	return n
}
