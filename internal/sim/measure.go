package sim

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/internal/trace"
)

// A sample is one measured partition. Its durations may be workload.Unknown.
type sample struct {
	Work
	job, index int32
	withPCE    bool
	busy       float64 // the share of the CPUs that the daemon used meanwhile
	whole      bool    // it ran to its end, so it says what is typical
}

// measure replaces the built-in times by the trace's, and returns how many GPUs that shows, or 0.
func (b *builder) measure() (gpus int) {
	samples, syntheses, waits, proofs := b.samples()
	b.Contention, b.From.Contention = engine.Contention, Default
	// cuzk runs on the kind of machine that the default was fitted to. Any program may link admit.
	if b.trace.Source != workload.DaemonLog {
		b.fit(samples, syntheses)
		b.measureLoads()
	}
	for i, t := range timesAlone(edgesOf(syntheses), len(syntheses), b.Contention) {
		if samples[i].Synthesis != workload.Unknown {
			samples[i].Synthesis = clamp(t)
		}
	}
	b.measureSpeedups(samples)
	b.measureTypical(samples)
	b.measureChildren()
	b.assign(samples)
	b.stateTimes()

	for _, c := range b.Circuits {
		switch {
		case c.TimesFrom == Scaled:
			b.warn("circuit %q has no measured times, so they are guessed from its working set: replay a recording, or give synthesis_time and gpu_time", c.ID)
		case c.Typical.NoGPU && len(proofs) == 0 && c.Typical.KeepsSlot:
			// The daemon marks no phase at all, as one with no GPU would.
		case c.Typical.NoGPU:
			b.warn("circuit %q was recorded without Grant.GPU or Grant.ProveStarted, so any wait for a GPU is replayed as work", c.ID)
		case c.Typical.KeepsSlot:
			b.warn("circuit %q was recorded without Grant.Synthesized, so any wait for a GPU is replayed as synthesis", c.ID)
		}
	}
	switch {
	case b.trace.Source == workload.DaemonLog:
		return b.trace.GPUs
	case b.tookTurns, b.trace.Settings.GPUs > 0:
		return max(b.trace.Settings.GPUs, 1)
	}
	return devices(proofs, waits)
}

// samples returns the measured partitions, the synthesis of each, and the times spent waiting for and on GPUs.
func (b *builder) samples() (samples []sample, syntheses, waits, proofs []span) {
	for i := range b.trace.Jobs {
		for _, t := range b.trace.Jobs[i].Timings {
			s := sample{job: int32(i), index: t.Index, withPCE: t.WithPCE, whole: !t.Failed && t.Ended != workload.Unknown}
			if c := &b.Circuits[b.Jobs[i].Circuit]; t.Measured > 0 || c.Measured && b.trace.Source == workload.Recording && !c.Auto {
				s.Uses = min(max(t.Measured, c.WorkingSet), largest)
			}
			s.Peak = min(t.Peak, largest)
			if life := t.Ended - t.Started; life > 0 {
				s.busy = min(float64(t.Busy)/float64(life), 1)
			}
			synthesized, proving := t.Synthesized, t.ProveStarted
			// In a log a missing instant was lost. In a recording, the daemon never marked it.
			proved := t.Ended
			switch {
			case b.trace.Source == workload.DaemonLog:
				s.Frees = AtTurnEnd
			case t.TurnEnded > 0:
				b.tookTurns = true
				s.Frees, s.Tail = momentOf(t), t.Ended-t.TurnEnded
				proving, proved = t.TurnBegan, t.TurnEnded
				if synthesized == workload.Unknown { // ProveStarted came first, and freed the slot
					synthesized = max(min(t.ProveStarted, proving), t.Started)
				}
			default:
				s.Shape = Shape{KeepsSlot: synthesized == workload.Unknown, NoGPU: proving == workload.Unknown}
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
				s.Synthesis, synthesis = synthesized-t.Started, span{t.Started, synthesized}
			}
			if proving != workload.Unknown && proved != workload.Unknown {
				if s.Proving = proved - proving; !s.NoGPU {
					proofs = append(proofs, span{proving, proved})
				}
			}
			if synthesized != workload.Unknown {
				waits = append(waits, span{synthesized, proving})
			}
			samples, syntheses = append(samples, s), append(syntheses, synthesis)
		}
		// A command that was stopped slowed the others until then. Other work may have been past its synthesis.
		for _, stop := range b.trace.Jobs[i].Stops {
			if stop.Peak > 0 {
				samples, syntheses = append(samples, sample{job: int32(i), index: math.MaxInt32}), append(syntheses, span{stop.Started, stop.Ended})
			}
		}
	}
	return samples, syntheses, waits, proofs
}

// momentOf places ProveStarted among the instants of a partition that took a turn. Within the turn, it goes to the nearer end.
func momentOf(t workload.Timing) Moment {
	switch {
	case t.ProveStarted == workload.Unknown:
		return AtRelease
	case t.ProveStarted < t.TurnBegan:
		return AtSynthesisEnd
	case t.ProveStarted-t.TurnBegan < t.TurnEnded-t.ProveStarted:
		return AtTurnStart
	}
	return AtTurnEnd
}

func (b *builder) fit(samples []sample, syntheses []span) {
	groups := make([]int, len(samples))
	for i, s := range samples {
		groups[i] = 2 * b.Jobs[s.job].Circuit
		if !s.whole {
			groups[i] = -1
		} else if s.withPCE {
			groups[i]++
		}
	}
	// Times that vary with concurrency are the best evidence, but a short run has little of it.
	// A daemon that kept its CPUs busy says as much by that alone.
	var busy float64
	for i, s := range samples {
		busy += s.busy * float64(syntheses[i].to-syntheses[i].from)
	}
	if c := contentionOfUse(syntheses, busy); c > 2*engine.Contention {
		b.Contention, b.From.Contention = c, Recorded
	}
	if c, ok := fitContention(syntheses, groups, b.Contention); ok {
		b.Contention, b.From.Contention = c, Recorded
	}
}

// measureSpeedups finds what the PCE gains where a circuit ran both ways, and makes every
// synthesis a time with the PCE.
func (b *builder) measureSpeedups(samples []sample) {
	const fewest = 3
	with, without := make([]Durations, len(b.Circuits)), make([]Durations, len(b.Circuits))
	for _, s := range samples {
		switch c := b.Jobs[s.job].Circuit; {
		case !s.whole || s.Synthesis <= 0:
		case s.withPCE:
			with[c].add(s.Synthesis)
		default:
			without[c].add(s.Synthesis)
		}
	}
	for i := range b.Circuits {
		if min(with[i].count, without[i].count) >= fewest {
			b.Circuits[i].Speedup = float64(without[i].Mean()) / float64(with[i].Mean())
		}
	}
	for i, s := range samples {
		if !s.withPCE && s.Synthesis > 0 {
			samples[i].Synthesis = clamp(float64(s.Synthesis) / b.Circuits[b.Jobs[s.job].Circuit].Speedup)
		}
	}
}

func (b *builder) measureTypical(samples []sample) {
	synthesis, proving := make([]Durations, len(b.Circuits)), make([]Durations, len(b.Circuits))
	for _, s := range samples {
		i := b.Jobs[s.job].Circuit
		if !s.whole {
			continue
		}
		b.Circuits[i].Typical.Shape, b.Circuits[i].Typical.Tail = s.Shape, s.Tail
		if s.Synthesis != workload.Unknown {
			synthesis[i].add(s.Synthesis)
		}
		if s.Proving != workload.Unknown {
			proving[i].add(s.Proving)
		}
	}
	best := 0
	for i := range b.Circuits {
		c := &b.Circuits[i]
		if synthesis[i].count > 0 {
			c.Typical.Synthesis, c.TimesFrom = synthesis[i].Mean(), Recorded
		}
		if proving[i].count > 0 {
			c.Typical.Proving = proving[i].Mean()
		}
		if synthesis[i].count > synthesis[best].count {
			best = i
		}
	}
	// A circuit measured on this machine is a better guide than PoRep.
	for i, guide := 0, b.Circuits[best]; i < len(b.Circuits) && guide.TimesFrom == Recorded; i++ {
		if c := &b.Circuits[i]; c.TimesFrom == Scaled {
			c.Typical = guide.Typical.scaled(c.WorkingSet, guide.WorkingSet)
		}
	}
}

// assign gives each job its measured work, with typical times in the gaps.
func (b *builder) assign(samples []sample) {
	for _, s := range samples {
		j := &b.Jobs[s.job]
		typical := b.Circuits[j.Circuit].Typical
		if j.Work == nil {
			j.Work = slices.Repeat([]Work{typical}, min(measuredPartitions(&b.trace.Jobs[s.job]), j.Partitions))
		}
		if s.Synthesis == workload.Unknown {
			s.Synthesis = typical.Synthesis
		}
		if s.Proving == workload.Unknown {
			s.Proving = typical.Proving
		}
		if int(s.index) < len(j.Work) {
			j.Work[s.index] = s.Work
		}
	}
}

// stateTimes puts the times that the config gives in place of all others.
func (b *builder) stateTimes() {
	stated := make([]Work, len(b.Circuits))
	for i := range b.Circuits {
		c := &b.Circuits[i]
		spec := b.cfg.Circuits[b.configured[text.Fold(c.ID)]]
		stated[i] = Work{Synthesis: min(spec.SynthesisTime, horizon), Proving: min(spec.GPUTime, horizon)}
		if stated[i] == (Work{}) {
			continue
		}
		if min(spec.SynthesisTime, spec.GPUTime) == 0 && c.TimesFrom == Scaled {
			b.warn("circuit %q has only one of synthesis_time and gpu_time, so the other is guessed from its working set", c.ID)
		}
		if c.Typical.take(stated[i]); spec.SynthesisTime > 0 && spec.PCEFile == "" {
			c.Speedup = 1 // it has no PCE to be timed with
		}
		c.TimesFrom = Config
	}
	for _, j := range b.Jobs {
		for i := range j.Work {
			j.Work[i].take(stated[j.Circuit])
		}
	}
}

func (w *Work) take(stated Work) {
	w.Synthesis, w.Proving = cmp.Or(stated.Synthesis, w.Synthesis), cmp.Or(stated.Proving, w.Proving)
}

// measureLoads takes a recording's loads and extractions.
func (b *builder) measureLoads() {
	loads := b.trace.Loads
	spans := make([]span, len(loads))
	for i, l := range loads {
		if !l.Extraction {
			spans[i] = span{l.Start, l.Start + l.Duration}
		}
	}
	alone := timesAlone(edgesOf(spans), len(spans), 1)
	failed, worked := make([]bool, len(b.Circuits)), make([]bool, len(b.Circuits))
	for i, l := range loads {
		index, ok := b.index[text.Fold(l.Circuit)]
		if !ok {
			continue
		}
		if l.Kind == trace.PCE {
			failed[index], worked[index] = failed[index] || l.Err != "", worked[index] || l.Err == ""
		}
		if l.Err == "" {
			b.addLoad(&b.Circuits[index], l, clamp(alone[i]))
		}
	}
	for i := range b.Circuits {
		switch c := &b.Circuits[i]; {
		case failed[i] && !worked[i]:
			c.PCE = engine.Nowhere
			b.warn("the PCE of %q never loaded when recorded, so it is replayed without one", c.ID)
		case worked[i] && c.PCE == engine.Nowhere:
			c.PCE = engine.File // it appeared while the daemon ran
		}
	}
}

func (b *builder) addLoad(c *Circuit, l trace.Load, alone time.Duration) {
	switch {
	case l.Extraction:
		c.Extraction = l.Duration
	case l.Kind == trace.PCE:
		c.PCELoads = append(c.PCELoads, alone)
	default:
		c.SRSLoads = append(c.SRSLoads, alone)
		if l.Start+l.Duration < b.Jobs[0].At && !b.flags.Extract {
			c.Warm = true // the daemon called Preload
		}
	}
}
