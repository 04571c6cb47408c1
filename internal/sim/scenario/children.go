package scenario

import (
	"slices"

	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/workload"
)

// usualGrowth is Circuit.Growth where no stopped run shows it.
const usualGrowth = 0.5

// measureChildren finds the typical peak of each circuit's child processes, and how fast they grow.
// A run that was stopped on its way up shows that, by how far it had come.
func (b *builder) measureChildren() {
	sums := make([]struct{ runs, peaks, timeShares, peakShares float64 }, len(b.Circuits))
	for i := range b.trace.Jobs {
		a := &b.trace.Jobs[i]
		sum := &sums[b.Jobs[i].Circuit]
		for _, t := range a.Timings {
			if t.Peak > 0 && !t.Failed {
				sum.runs++
				sum.peaks += float64(t.Peak)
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
		c.Typical.Peak = int64(min(sum.peaks/max(sum.runs, 1), float64(sim.MaxSize)))
		c.Growth = usualGrowth
		if sum.peakShares > 0 {
			c.Growth = min(sum.timeShares/sum.peakShares, 1)
		}
		if c.Warm {
			c.Known.Children = c.Typical.Peak
			c.Known.Readings[0] = max(c.Known.Readings[0], c.Typical.Peak)
		}
	}
}
