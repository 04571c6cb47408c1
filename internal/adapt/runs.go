package adapt

import (
	"github.com/headroom-go/headroom/internal/engine"
)

// leastAtOnce is how many partitions may run at once after the first.
const leastAtOnce = 2

// measured is what is known of the working set of an unsized circuit.
type measured struct {
	series
	loose    bool   // no sample during its last run showed all that was expected
	recalled Memory // as it was, until there is a new reading
	atOnce   int    // twice the most that have run at once

	// These are of the runs in the last sample.
	running  int
	shareNow int64 // the largest, which counts at once, though its run has not ended
	bareNow  int64 // what each of the bare ones is taken to use
}

// A run is a partition of such a circuit that a sample has seen.
type run struct {
	reading
	estimate  *Estimate
	filled    bool  // a sample has shown all that was expected
	crowd     int   // those of its circuit that ran when it began; later ones may not have grown by its end
	unweighed int64 // what it was taken to use when it lost its pad, if it has no size
}

func (m *measured) size() engine.Size {
	largest, second := m.readings.top()
	if largest == 0 {
		return engine.Size{InProcess: m.bareNow}
	}
	s := engine.Size{Largest: max(largest, m.shareNow), AtOnce: max(m.atOnce, leastAtOnce), Loose: m.loose, InProcess: m.bareNow}
	if second > 0 {
		s.Usual = max(second, m.shareNow)
	}
	s.Least, s.LeastUntil = m.agreed()
	s.Least = WithoutShortfall(s.Least)
	return s
}

// ranAtOnce is the slow start: twice as many may run at once as have before.
func (m *measured) ranAtOnce(n int) { m.atOnce = max(m.atOnce, 2*n) }

// weighRuns adds the running partitions of unsized circuits to the view.
func (a *Adapter) weighRuns(s *Sample, v *view) {
	for _, r := range s.Runs {
		if e := a.estimates[r.Circuit]; e != nil {
			e.measured.running = 0
			e.measured.shareNow = 0
			e.measured.bareNow = 0
		}
	}
	for _, r := range s.Runs {
		e := a.estimates[r.Circuit]
		if !r.Measured || !r.Running {
			continue
		}
		if e != nil {
			e.measured.running++
		}
		if r.Watched {
			continue
		}
		if r.Bare {
			v.bare++
		}
		v.weight += r.WorkingSet
		v.over -= expected(&r)
		if e != nil {
			v.doubt += e.doubt(&r)
		}
		if seen := a.runs[r.Partition]; seen != nil {
			v.over -= seen.unweighed
		}
	}
}

// learnFromRuns adds the sample to the readings of the partitions that run, and takes in those that have ended.
func (a *Adapter) learnFromRuns(s *Sample, v *view, out *Corrections) {
	for _, r := range s.Runs {
		e := a.estimates[r.Circuit]
		switch {
		case e == nil:
			delete(a.runs, r.Partition) // Its circuit has been removed.
		case r.Measured:
			a.learnFromRun(e, &r, v, out)
		case r.Outcome != engine.Pending:
			e.childrenEnded(r.WorkingSet, r.Children, r.Outcome)
			out.touch(e)
		}
	}
}

func (a *Adapter) learnFromRun(e *Estimate, r *engine.Run, v *view, out *Corrections) {
	seen, m := a.runs[r.Partition], &e.measured
	if seen == nil {
		seen = &run{estimate: e, crowd: m.running}
		a.runs[r.Partition] = seen
		if r.First {
			e.floor = a.lastingFloor()
		}
	}
	// A watched partition is measured by its children. But it may also work in this process, which shows if it is alone.
	if r.Running && (!r.Watched || v.started == 1) {
		seen.see(e.growth(v)+a.newestKey.doubt, e.share(r, v))
		seen.filled = seen.filled || r.First || v.isFull()
	}
	seen.children = r.Children
	if r.First {
		seen.unweighed = max(seen.bound-r.Held, 0)
	}
	if r.Bare && !v.ambiguous && v.over > noise(v.weight) {
		m.bareNow = withShortfall(v.over / int64(v.bare))
	}
	if r.Running && (r.InTrial || !e.Settled()) && !r.Watched {
		out.watchClosely(v, r.Started)
	}

	// Partitions that never end must not hold their circuit's slow start back for ever.
	if r.Outcome == engine.Done || r.Running && v.at-r.Started >= engine.TrialTime {
		m.ranAtOnce(seen.crowd)
	}
	switch {
	case r.Outcome == engine.Pending:
		m.shareNow = max(m.shareNow, withShortfall(seen.share))
	case r.Outcome == engine.Done && seen.estimate == e:
		m.add(seen.reading, shortfall, v.at)
		m.recalled = Memory{}
		m.loose = m.inexact && !seen.filled
		a.noteNeed(e)
		fallthrough
	default:
		delete(a.runs, r.Partition)
	}
	out.touch(e)
}

// expected is what r uses if its circuit's size is right.
func expected(r *engine.Run) int64 { return int64(float64(r.Held) / (1 + shortfall)) }

// doubt is how much less it uses if the base is right instead.
func (e *Estimate) doubt(r *engine.Run) int64 { return max(expected(r)-e.measured.base, 0) }

// share is r's part of what the partitions use, or 0 if the sample cannot tell. An excess in the sum
// is everyone's, by their sizes. If the sum is less than expected, the sizes that are in doubt give way.
func (e *Estimate) share(r *engine.Run, v *view) int64 {
	switch {
	case !v.showsExcess(e.Settled()):
		return 0
	case v.started == 1 && !v.firstLoad:
		return v.use
	case v.ambiguous || v.weight == 0:
		return 0
	}
	unexpected := float64(v.over) - v.known
	if unexpected < 0 {
		return expected(r) + int64(unexpected*float64(e.doubt(r))/float64(max(v.doubt, 1)))
	}
	excess := max(unexpected-float64(noise(v.weight)), 0)
	return expected(r) + int64(excess*float64(r.WorkingSet)/float64(v.weight))
}

// isFull reports whether the partitions use as much as their circuits' bases say. Then none of those can be much too high.
func (v *view) isFull() bool {
	return v.clear && !v.ambiguous && v.over+v.doubt+noise(v.weight) >= 0
}

// noteNeed has the guess for first runs follow the measured circuit with the largest key.
// A tiny circuit's need is mostly overhead, and scaled up it would evict every other key.
func (a *Adapter) noteNeed(e *Estimate) {
	workingSet := e.measured.size().Largest
	switch file := e.key.fileBytes; {
	case workingSet == 0:
	case file == 0:
		a.guess.Keyless = max(a.guess.Keyless, workingSet)
	case file >= a.largestKey:
		key := e.Key()
		a.largestKey = file
		a.guess.PerKeyByte = float64(max(max(key.Bytes, e.key.stated)+workingSet, key.Peak)) / float64(file)
	}
}
