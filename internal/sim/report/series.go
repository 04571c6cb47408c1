package report

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// A clock is the length of a page's tick.
type clock time.Duration

// clockFor returns the finest tick that counts to end in nine digits.
func clockFor(end time.Duration) clock {
	tick := time.Microsecond
	for end/tick >= 1e9 {
		tick *= 10
	}
	return clock(tick)
}

func (c clock) ticks(t time.Duration) int64 { return int64(max(t, 0) / time.Duration(c)) }

// differences replaces each value but the first by its step from the one before.
func differences(s []int64) {
	for i := len(s) - 1; i > 0; i-- {
		s[i] -= s[i-1]
	}
}

// thinMemory returns about limit of the samples. From each stretch it keeps the highest
// and the lowest, so no peak is lost, and it keeps every change of the budget.
func thinMemory(samples []MemorySample, limit int) []MemorySample {
	if len(samples) <= limit {
		return samples
	}
	var kept []MemorySample
	budget := int64(-1)
	for stretch := range slices.Chunk(samples, 2*len(samples)/limit+1) {
		low, high := 0, 0
		for i, s := range stretch {
			if s.used() < stretch[low].used() {
				low = i
			}
			if s.used() > stretch[high].used() {
				high = i
			}
		}
		for i, s := range stretch {
			if i == low || i == high || s.Budget != budget {
				kept, budget = append(kept, s), s.Budget
			}
		}
	}
	if last := samples[len(samples)-1]; kept[len(kept)-1] != last {
		kept = append(kept, last)
	}
	return kept
}

// An activity is how many GPUs are busy from one tick until the next activity.
type activity struct {
	at   int64
	busy float64
}

func gpuActivity(samples []GPUSample, c clock) []activity {
	steps := []activity{{}}
	for _, s := range samples {
		if busy := float64(s.Busy); busy != steps[len(steps)-1].busy {
			steps = append(steps, activity{c.ticks(s.At), busy})
		}
	}
	return steps
}

// averageActivity returns about limit steps with the same busy time.
func averageActivity(steps []activity, limit int) []activity {
	if len(steps) <= limit {
		return steps
	}
	var out []activity
	last := len(steps) - 1
	for from, size := 0, len(steps)/limit+1; from < last; from += size {
		to, area := min(from+size, last), 0.0
		for i := from; i < to; i++ {
			area += steps[i].busy * float64(steps[i+1].at-steps[i].at)
		}
		mean := area / float64(max(steps[to].at-steps[from].at, 1))
		out = append(out, activity{steps[from].at, math.Ceil(mean*1000) / 1000}) // Rounding down could lose a burst.
	}
	return append(out, steps[last])
}

// The phases of a partition, in order. run.js lists them too.
const (
	waiting = iota
	loading
	synthesizing
	queuedForGPU
	proving
	finishing // after its turn, or after its synthesis if it takes none
	stopped   // all of a run that was preempted; it is last so that no other hides it
	phases
)

// A barMaker turns a job's partitions into one bar, whose phase at any time is that
// of the running partition that is furthest along.
type barMaker struct{ edges []edge }

type edge struct {
	at             int64
	leaves, enters int // a partition that is not running is waiting
}

// bar returns segments from the job's arrival on, each as ticks*phases + phase.
func (m *barMaker) bar(j Job, c clock) []int64 {
	m.edges = m.edges[:0]
	at := c.ticks(j.Arrived)
	for _, p := range j.Partitions {
		floor, phase := at, waiting
		enter := func(next int, t time.Duration) {
			floor = max(floor, c.ticks(t))
			m.edges, phase = append(m.edges, edge{floor, phase, next}), next
		}
		enter(loading, p.Admitted)
		if p.Stopped {
			enter(stopped, p.Started)
		} else {
			enter(synthesizing, p.Started)
			enter(queuedForGPU, p.Synthesized)
			enter(proving, p.GPUStarted)
			enter(finishing, p.GPUEnded)
		}
		enter(waiting, p.Ended)
	}
	slices.SortFunc(m.edges, func(a, b edge) int { return cmp.Compare(a.at, b.at) })

	bar := []int64{}
	var inPhase [phases]int
	for _, e := range m.edges {
		if e.at > at {
			phase := int64(stopped)
			for phase > waiting && inPhase[phase] == 0 {
				phase--
			}
			if len(bar) == 0 || bar[len(bar)-1]%phases != phase {
				bar = append(bar, phase)
			}
			bar[len(bar)-1] += (e.at - at) * phases
			at = e.at
		}
		inPhase[e.leaves]--
		inPhase[e.enters]++
	}
	return bar
}

// sumPhases returns a bar of the same length with one segment for each phase.
func sumPhases(bar []int64) []int64 {
	var total [phases]int64
	for _, segment := range bar {
		total[segment%phases] += segment / phases
	}
	summed := []int64{}
	for phase, ticks := range total {
		if ticks > 0 {
			summed = append(summed, ticks*phases+int64(phase))
		}
	}
	return summed
}
