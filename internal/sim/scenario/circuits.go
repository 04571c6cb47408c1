package scenario

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/internal/trace"
)

// indexCircuits folds every name once, so that no lookup walks them.
func (b *builder) indexCircuits() {
	b.index = map[string]int{}
	b.configured = make(map[string]string, len(b.cfg.Circuits))
	for id := range b.cfg.Circuits {
		b.configured[text.Fold(id)] = id
	}
	b.recorded = make(map[string]*trace.Circuit, len(b.trace.Circuits))
	b.loaded = map[string]bool{}
	for _, l := range b.trace.Loads {
		if l.Kind == trace.SRS {
			b.loaded[text.Fold(l.Circuit)] = true
		}
	}
	// Backward, so that the first wins among names that differ only in letter case.
	for i, c := range slices.Backward(b.trace.Circuits) {
		b.recorded[text.Fold(c.ID)] = &b.trace.Circuits[i]
	}
}

// circuit returns the index of the named circuit, which it adds at its first use.
func (b *builder) circuit(name string) (int, error) {
	folded := text.Fold(name)
	if i, ok := b.index[folded]; ok {
		return i, nil
	}
	var c sim.Circuit
	id, configured := b.configured[folded]
	rec, recorded := b.recorded[folded]
	switch {
	case recorded && configured:
		c = b.recordedCircuit(b.reconfigured(*rec, id))
	case recorded:
		c = b.recordedCircuit(*rec)
	case configured:
		c = b.configuredCircuit(id)
		if c.WorkingSet < 1 {
			return 0, fmt.Errorf(`circuit %q: its working_set is "auto" and no state_file has measured it: replay a recording, or give a size`, id)
		}
	default:
		return 0, b.unknownCircuit(name)
	}
	if c.WorkingSet < 1 || max(c.WorkingSet, c.SRSBytes, c.PCEBytes, c.ExtractionSet, c.Uses) > sim.MaxSize {
		return 0, fmt.Errorf("circuit %q: its working set must be at least 1 byte, and no size more than %s", c.ID, size.Format(sim.MaxSize))
	}

	c.HasSRS = true
	c.Warm = b.flags.Warm
	c.Speedup = engine.Speedup
	if !c.Auto || c.Uses == 0 {
		c.Uses = max(c.Uses, c.WorkingSet)
	}
	if c.Warm || recorded && rec.Settled {
		c.Settle()
	}
	c.Deadline = builtins[folded].deadline
	override(&c.Deadline, key(b.cfg, b.cfg.Circuits[id].Deadline, "circuits", id, "deadline"))
	if b.flags.Extract && c.PCE == engine.File {
		c.PCE = engine.Extractor
	}
	c.Extraction = sim.Scale(porepExtraction, c.PCEBytes, porepPCE)
	c.Typical = builtins[folded].Work
	c.TimesFrom = sim.Default
	// A recording may use a built-in name for a scale model.
	if c.Typical == (sim.Work{}) || recorded && c.WorkingSet < estimates[folded].WorkingSet/2 {
		c.Typical = scaled(porepWork, c.WorkingSet, porepWorkingSet)
		c.TimesFrom = sim.Scaled
	}
	b.index[folded] = len(b.Circuits)
	b.Circuits = append(b.Circuits, c)
	return b.index[folded], nil
}

func (b *builder) unknownCircuit(name string) error {
	known := slices.Sorted(maps.Keys(b.cfg.Circuits))
	for _, c := range b.trace.Circuits {
		known = append(known, c.ID)
	}
	if nearest, ok := text.Nearest(name, known); ok {
		return fmt.Errorf("%w %q: did you mean %q?", admit.ErrUnknownCircuit, name, nearest)
	}
	const shown = 12
	return fmt.Errorf("%w %q: use one of %q, or define it in a --config", admit.ErrUnknownCircuit, name, known[:min(len(known), shown)])
}

func (b *builder) configuredCircuit(id string) sim.Circuit {
	spec := b.cfg.Circuits[id]
	known := b.cfg.Sizes(id)
	c := sim.Circuit{
		Spec: engine.Spec{
			ID: id, WorkingSet: spec.WorkingSet, EarlyRelease: spec.EarlyRelease, ExtractionSet: spec.ExtractionSet,
			Priority: ledger.Priority(spec.Priority), GPUMemory: spec.GPUMemory, Keyless: spec.SRSFile == "", KeepLoaded: spec.KeepLoaded,
		},
		Files: engine.Files{
			SRSBytes: known.SRS, PCEBytes: known.PCE, Scratch: [2]int64{engine.SRS: known.SRSPeak - known.SRS},
			KeyFileBytes: known.SRSFile,
		},
		Partitions: spec.Partitions, Auto: spec.WorkingSet == admit.Auto, Known: known.Use,
	}
	switch {
	case known.Use.WorkingSet > 0 && c.Auto:
		c.WorkingSet = known.Charge
		c.Uses = adapt.WithoutShortfall(known.Charge)
	case known.Use.WorkingSet > 0:
		c.WorkingSet = known.Use.WorkingSet
		c.Uses = known.Use.Measured
		c.Measured = true
	case c.Auto:
		c.WorkingSet = cmp.Or(builtins[id].uses, estimates[id].WorkingSet)
	case !b.cfg.given.Has("circuits", id, "working_set"):
		c.Uses = builtins[id].uses
	}

	if c.Auto {
		c.Known.KeyBytes = c.KeyFileBytes
	}

	// Where the SRS is, the daemon runs, so a PCE that is not there too is one that it lacks.
	srsDamage := b.cfg.damage(id, engine.SRS)
	here := known.HasSRS && srsDamage == ""
	switch {
	case srsDamage != "":
		b.warn("circuit %q is simulated as if its SRS were sound, but a daemon here could not run it: %s", id, srsDamage)
	case !known.HasSRS && !c.Keyless && c.SRSBytes == 0:
		b.warn("circuit %q has no SRS file here and no srs_size, so its SRS counts as 0 bytes", id)
	}
	switch {
	case spec.PCEFile == "":
	case c.PCEBytes == 0:
		b.warn("circuit %q has no PCE file here and no pce_size, so it runs without a PCE", id)
	case here && !b.flags.Extract && (!known.HasPCE || b.cfg.damage(id, engine.PCE) != ""):
		b.warn("circuit %q has its SRS here but no sound PCE, so it runs without one; --extract simulates making it", id)
	default:
		c.PCE = engine.File
	}
	return c
}

// reconfigured is rec with the keys that the config gives for it. Files are not looked at:
// the recorded size is that of the loaded value, which may not be its file's.
func (b *builder) reconfigured(rec trace.Circuit, id string) trace.Circuit {
	spec := b.cfg.Circuits[id]
	override(&rec.SRSBytes, key(b.cfg, spec.SRSSize, "circuits", id, "srs_size"))
	override(&rec.PCEBytes, key(b.cfg, spec.PCESize, "circuits", id, "pce_size"))
	override(&rec.SRSBytes, ifSet(spec.SRSMemory))
	override(&rec.PCEBytes, ifSet(spec.PCEMemory))
	override(&rec.GPUMemory, key(b.cfg, spec.GPUMemory, "circuits", id, "gpu_memory"))
	if b.cfg.given.Has("circuits", id, "working_set") {
		if rec.Auto {
			rec.Measured = max(rec.Measured, rec.WorkingSet)
		}
		rec.Auto = spec.WorkingSet == admit.Auto
		if rec.Auto {
			rec.WorkingSet = max(rec.Measured, rec.WorkingSet)
		} else {
			rec.WorkingSet = spec.WorkingSet
		}
	}
	override(&rec.EarlyRelease, key(b.cfg, spec.EarlyRelease, "circuits", id, "early_release"))
	override(&rec.ExtractionSet, key(b.cfg, spec.ExtractionSet, "circuits", id, "extraction_set"))
	override(&rec.Partitions, key(b.cfg, spec.Partitions, "circuits", id, "partitions"))
	override(&rec.Priority, key(b.cfg, spec.Priority, "circuits", id, "priority"))
	override(&rec.KeepLoaded, key(b.cfg, spec.KeepLoaded, "circuits", id, "keep_loaded"))
	return rec
}

func (b *builder) recordedCircuit(rec trace.Circuit) sim.Circuit {
	c := sim.Circuit{
		Spec: engine.Spec{
			ID: rec.ID, WorkingSet: rec.WorkingSet, EarlyRelease: rec.EarlyRelease,
			ExtractionSet: rec.ExtractionSet, Priority: ledger.Priority(rec.Priority), GPUMemory: rec.GPUMemory, KeepLoaded: rec.KeepLoaded,
			Keyless: rec.SRSBytes == 0 && !b.loaded[text.Fold(rec.ID)],
		},
		Files:      engine.Files{SRSBytes: rec.SRSBytes, PCEBytes: rec.PCEBytes},
		Partitions: rec.Partitions, Auto: rec.Auto, Uses: rec.Measured, Measured: rec.Measured > 0,
	}
	if rec.Auto {
		c.Uses = max(rec.Measured, adapt.WithoutShortfall(rec.WorkingSet))
		c.KeyFileBytes = cmp.Or(rec.SRSFileBytes, rec.SRSBytes)
		c.MeasuredSRS = rec.SRSFileBytes > 0
	}
	if rec.Auto && rec.WorkingSet == 1 {
		b.warn("circuit %q was never measured when recorded, so its working set counts as 1 byte", rec.ID)
	}
	switch {
	case rec.PCEFile, b.trace.Source == workload.JobLines && !rec.Extractor && c.PCEBytes > 0:
		c.PCE = engine.File
	case rec.Extractor:
		c.PCE = engine.Extractor
	}
	return c
}

// addReserved adds the critical circuits that have no jobs, but that a daemon with the config
// would keep a reserve for.
func (b *builder) addReserved() {
	for _, id := range slices.Sorted(maps.Keys(b.cfg.Circuits)) {
		if spec := b.cfg.Circuits[id]; spec.Priority == budget.Critical && b.cfg.Sizes(id).HasSRS {
			_, _ = b.circuit(id) // one of no known size has no reserve yet
		}
	}
}
