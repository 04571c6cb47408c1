package scenario

import (
	"cmp"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/internal/trace"
)

// measure replaces the built-in times by the trace's, and returns how many GPUs that shows, or 0.
func (b *builder) measure() (gpus int) {
	samples, syntheses, waits, proofs := b.samples()
	b.Contention = engine.Contention
	b.From.Contention = sim.Default
	// cuzk runs on the kind of machine that the default was fitted to. Any program may link admit.
	if b.trace.Source != workload.DaemonLog {
		b.fit(samples, syntheses)
		b.measureLoads()
	}
	for i, t := range timesAlone(edgesOf(syntheses), len(syntheses), b.Contention) {
		if samples[i].Synthesis != workload.Unknown {
			samples[i].Synthesis = sim.Clamp(t)
		}
	}
	b.measureSpeedups(samples)
	b.measureTypical(samples)
	b.measureChildren()
	b.assign(samples)
	b.stateTimes()

	for _, c := range b.Circuits {
		switch {
		case c.TimesFrom == sim.Scaled:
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

// fit takes the contention from the trace, if the trace shows it clearly.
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
		b.Contention = c
		b.From.Contention = sim.Recorded
	}
	if c, ok := fitContention(syntheses, groups, b.Contention); ok {
		b.Contention = c
		b.From.Contention = sim.Recorded
	}
}

// measureSpeedups finds what the PCE gains where a circuit ran both ways, and makes every
// synthesis a time with the PCE.
func (b *builder) measureSpeedups(samples []sample) {
	const fewest = 3
	with := make([]sim.Durations, len(b.Circuits))
	without := make([]sim.Durations, len(b.Circuits))
	for _, s := range samples {
		switch c := b.Jobs[s.job].Circuit; {
		case !s.whole || s.Synthesis <= 0:
		case s.withPCE:
			with[c].Add(s.Synthesis)
		default:
			without[c].Add(s.Synthesis)
		}
	}
	for i := range b.Circuits {
		if min(with[i].Count(), without[i].Count()) >= fewest {
			b.Circuits[i].Speedup = float64(without[i].Mean()) / float64(with[i].Mean())
		}
	}
	for i, s := range samples {
		if !s.withPCE && s.Synthesis > 0 {
			samples[i].Synthesis = sim.Clamp(float64(s.Synthesis) / b.Circuits[b.Jobs[s.job].Circuit].Speedup)
		}
	}
}

// measureTypical gives each circuit the mean of its measured times.
func (b *builder) measureTypical(samples []sample) {
	synthesis := make([]sim.Durations, len(b.Circuits))
	proving := make([]sim.Durations, len(b.Circuits))
	for _, s := range samples {
		i := b.Jobs[s.job].Circuit
		if !s.whole {
			continue
		}
		b.Circuits[i].Typical.Shape = s.Shape
		b.Circuits[i].Typical.Tail = s.Tail
		if s.Synthesis != workload.Unknown {
			synthesis[i].Add(s.Synthesis)
		}
		if s.Proving != workload.Unknown {
			proving[i].Add(s.Proving)
		}
	}
	best := 0
	for i := range b.Circuits {
		c := &b.Circuits[i]
		if synthesis[i].Count() > 0 {
			c.Typical.Synthesis = synthesis[i].Mean()
			c.TimesFrom = sim.Recorded
		}
		if proving[i].Count() > 0 {
			c.Typical.Proving = proving[i].Mean()
		}
		if synthesis[i].Count() > synthesis[best].Count() {
			best = i
		}
	}
	// A circuit measured on this machine is a better guide than PoRep.
	guide := b.Circuits[best]
	if guide.TimesFrom != sim.Recorded {
		return
	}
	for i := range b.Circuits {
		if c := &b.Circuits[i]; c.TimesFrom == sim.Scaled {
			c.Typical = scaled(guide.Typical, c.WorkingSet, guide.WorkingSet)
		}
	}
}

// assign gives each job its measured work, with typical times in the gaps.
func (b *builder) assign(samples []sample) {
	for _, s := range samples {
		j := &b.Jobs[s.job]
		typical := b.Circuits[j.Circuit].Typical
		if j.Work == nil {
			j.Work = slices.Repeat([]sim.Work{typical}, min(measuredPartitions(&b.trace.Jobs[s.job]), j.Partitions))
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
	stated := make([]sim.Work, len(b.Circuits))
	for i := range b.Circuits {
		c := &b.Circuits[i]
		spec := b.cfg.Circuits[b.configured[text.Fold(c.ID)]]
		stated[i] = sim.Work{Synthesis: min(spec.SynthesisTime, sim.Horizon), Proving: min(spec.GPUTime, sim.Horizon)}
		if stated[i] == (sim.Work{}) {
			continue
		}
		if min(spec.SynthesisTime, spec.GPUTime) == 0 && c.TimesFrom == sim.Scaled {
			b.warn("circuit %q has only one of synthesis_time and gpu_time, so the other is guessed from its working set", c.ID)
		}
		overrideTimes(&c.Typical, stated[i])
		if spec.SynthesisTime > 0 && spec.PCEFile == "" {
			c.Speedup = 1 // it has no PCE to be timed with
		}
		c.TimesFrom = sim.Config
	}
	for _, j := range b.Jobs {
		for i := range j.Work {
			overrideTimes(&j.Work[i], stated[j.Circuit])
		}
	}
}

// overrideTimes replaces those of w's times that are stated.
func overrideTimes(w *sim.Work, stated sim.Work) {
	w.Synthesis = cmp.Or(stated.Synthesis, w.Synthesis)
	w.Proving = cmp.Or(stated.Proving, w.Proving)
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
	failed := make([]bool, len(b.Circuits))
	worked := make([]bool, len(b.Circuits))
	for i, l := range loads {
		index, ok := b.index[text.Fold(l.Circuit)]
		if !ok {
			continue
		}
		if l.Kind == trace.PCE {
			failed[index] = failed[index] || l.Err != ""
			worked[index] = worked[index] || l.Err == ""
		}
		if l.Err == "" {
			b.addLoad(&b.Circuits[index], l, sim.Clamp(alone[i]))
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

func (b *builder) addLoad(c *sim.Circuit, l trace.Load, alone time.Duration) {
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
