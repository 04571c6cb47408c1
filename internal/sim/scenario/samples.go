package scenario

import (
	"math"

	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/workload"
)

// A sample is one measured partition. Its durations may be workload.Unknown.
type sample struct {
	sim.Work
	job, index int32
	withPCE    bool
	busy       float64 // the share of the CPUs that the daemon used meanwhile
	whole      bool    // it ran to its end, so it says what is typical
}

// samples returns the measured partitions, the synthesis of each, and the times spent waiting for and on GPUs.
func (b *builder) samples() (samples []sample, syntheses, waits, proofs []span) {
	for i := range b.trace.Jobs {
		for _, t := range b.trace.Jobs[i].Timings {
			s := sample{job: int32(i), index: t.Index, withPCE: t.WithPCE, whole: !t.Failed && t.Ended != workload.Unknown}
			c := &b.Circuits[b.Jobs[i].Circuit]
			if t.Measured > 0 || c.Measured && b.trace.Source == workload.Recording && !c.Auto {
				s.Uses = min(max(t.Measured, c.WorkingSet), sim.MaxSize)
			}
			s.Peak = min(t.Peak, sim.MaxSize)
			if life := t.Ended - t.Started; life > 0 {
				s.busy = min(float64(t.Busy)/float64(life), 1)
			}
			synthesized, proving := t.Synthesized, t.ProveStarted
			// In a log a missing instant was lost. In a recording, the daemon never marked it.
			proved := t.Ended
			switch {
			case b.trace.Source == workload.DaemonLog:
				s.Frees = sim.AtTurnEnd
			case t.TurnEnded > 0:
				b.tookTurns = true
				s.Frees = momentOf(t)
				s.Tail = t.Ended - t.TurnEnded
				proving, proved = t.TurnBegan, t.TurnEnded
				if synthesized == workload.Unknown { // ProveStarted came first, and freed the slot
					synthesized = max(min(t.ProveStarted, proving), t.Started)
				}
			default:
				s.Shape = sim.Shape{KeepsSlot: synthesized == workload.Unknown, NoGPU: proving == workload.Unknown}
				switch {
				case s.KeepsSlot && s.NoGPU:
					synthesized, proving = t.Ended, t.Ended
				case s.KeepsSlot:
					synthesized = proving
				case s.NoGPU:
					proving = synthesized
				}
			}
			var synthesis span
			s.Synthesis, s.Proving = workload.Unknown, workload.Unknown
			if synthesized != workload.Unknown {
				s.Synthesis = synthesized - t.Started
				synthesis = span{t.Started, synthesized}
			}
			if proving != workload.Unknown && proved != workload.Unknown {
				s.Proving = proved - proving
				if !s.NoGPU {
					proofs = append(proofs, span{proving, proved})
				}
			}
			if synthesized != workload.Unknown {
				waits = append(waits, span{synthesized, proving})
			}
			samples = append(samples, s)
			syntheses = append(syntheses, synthesis)
		}
		// A command that was stopped slowed the others until then. Other work may have been past its synthesis.
		for _, stop := range b.trace.Jobs[i].Stops {
			if stop.Peak > 0 {
				samples = append(samples, sample{job: int32(i), index: math.MaxInt32})
				syntheses = append(syntheses, span{stop.Started, stop.Ended})
			}
		}
	}
	return samples, syntheses, waits, proofs
}

// momentOf places ProveStarted among the instants of a partition that took a turn. Within the turn, it goes to the nearer end.
func momentOf(t workload.Timing) sim.Moment {
	switch {
	case t.ProveStarted == workload.Unknown:
		return sim.AtRelease
	case t.ProveStarted < t.TurnBegan:
		return sim.AtSynthesisEnd
	case t.ProveStarted-t.TurnBegan < t.TurnEnded-t.ProveStarted:
		return sim.AtTurnStart
	}
	return sim.AtTurnEnd
}
