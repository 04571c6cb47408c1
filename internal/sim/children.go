package sim

import (
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/sim/workload"
)

// A recording has the peak of a partition's child processes, but not their way there. The
// replay has them grow evenly, and reads them this many times meanwhile.
const readings = 32

// killTime is about how long child processes take to go. Were it none, a run would start again in
// the room that it had just left, before the others had grown into it.
const killTime = 25 * time.Millisecond

// usualGrowth is Circuit.Growth where no stopped run shows it.
const usualGrowth = 0.5

// measureChildren finds the typical peak of each circuit's child processes, and how fast they grow.
// A run that was stopped on its way up shows that, by how far it had come.
func (b *builder) measureChildren() {
	sums := make([]struct{ runs, peaks, timeShares, peakShares float64 }, len(b.Circuits))
	for i := range b.trace.Jobs {
		a, sum := &b.trace.Jobs[i], &sums[b.Jobs[i].Circuit]
		for _, t := range a.Timings {
			if t.Peak > 0 && !t.Failed {
				sum.runs, sum.peaks = sum.runs+1, sum.peaks+float64(t.Peak)
			}
		}
		for _, stop := range a.Stops {
			k, found := slices.BinarySearchFunc(a.Timings, stop.Index, func(t workload.Timing, index int) int { return int(t.Index) - index })
			if !found {
				continue
			}
			whole := a.Timings[k]
			life, ok := whole.Synthesis()
			if !ok {
				life = whole.Ended - whole.Started
			}
			if life > 0 && stop.Peak > 0 && stop.Peak < whole.Peak-whole.Peak/10 {
				sum.timeShares += float64(stop.Ended-stop.Started) / float64(life)
				sum.peakShares += float64(stop.Peak) / float64(whole.Peak)
			}
		}
	}
	for i, sum := range sums {
		c := &b.Circuits[i]
		c.Typical.Peak, c.Growth = int64(min(sum.peaks/max(sum.runs, 1), float64(largest))), usualGrowth
		if sum.peakShares > 0 {
			c.Growth = min(sum.timeShares/sum.peakShares, 1)
		}
		if c.Warm {
			c.Known.Children = c.Typical.Peak
		}
	}
}

// grow takes p's child processes from nothing to their peak, in the given time if nothing
// else runs. One more reading shows that they have stopped growing.
func (p *partition) grow(alone time.Duration) {
	m, n, grown := p.job.m, int64(0), int64(0)
	var read func()
	read = func() {
		if p.stage == over {
			return
		}
		step := p.work.Peak - p.work.Peak/readings*max(readings-n, 0) - grown
		p.use(p.uses + step)
		if n, grown = n+1, grown+step; n <= readings+1 {
			m.clock.After(clamp(float64(alone/readings)*slowdown(m.s.Contention, m.cpu.tasks.Len())), read)
		}
	}
	read()
}

// childrenEnded tells the adapter their peak, before the memory is granted again.
func (m *machine) childrenEnded(c *circuit, peak, jobsWorkingSet int64) {
	if m.monitor.adapter == nil {
		return
	}
	unsized := c.estimate.WorkingSet() == 0
	c.estimate.ChildrenUsed(peak, jobsWorkingSet, true)
	if n := c.estimate.WorkingSet(); n > 0 {
		if m.engine.Correct(c.served, c.estimate.Correction()); unsized {
			m.engine.SetWorkingSet(c.served, n)
		}
	}
}
