package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/internal/trace"
)

// PoRep is the circuit that was measured best, so others are scaled from it.
const (
	porepWorkingSet = 14 * size.GiB
	porepPCE        = 26 * size.GiB
	porepExtraction = 47 * time.Second
)

// largest keeps all that a partition needs within a budget of unlimited.
const largest = unlimited / 8

// A builtin is what is known of one of Filecoin's circuits beyond the daemon's estimates.
type builtin struct {
	Work
	uses     int64 // if that is more than cuzk charges
	deadline time.Duration
}

// cuzkWork frees the early part when the GPU's kernels end, as they read it until then.
func cuzkWork(synthesis, proving time.Duration) Work {
	return Work{Synthesis: synthesis, Proving: proving, Shape: Shape{Frees: AtTurnEnd}}
}

var (
	porepWork = Work{Synthesis: 29 * time.Second, Proving: 3600 * time.Millisecond}
	// Its 130 million constraints and as many variables take 15.5 GiB.
	builtinPoRep = builtin{Work: cuzkWork(porepWork.Synthesis, porepWork.Proving), uses: 31 * size.GiB / 2}
	builtinSnap  = builtin{Work: cuzkWork(18*time.Second, 2200*time.Millisecond)}

	builtins = map[string]builtin{
		"porep-32g": builtinPoRep, "porep-64g": builtinPoRep,
		"snap-32g": builtinSnap, "snap-64g": builtinSnap,
		"wpost-32g":   {Work: cuzkWork(28*time.Second, 3500*time.Millisecond), deadline: 30 * time.Minute},
		"winning-32g": {Work: cuzkWork(50*time.Millisecond, 670*time.Millisecond), deadline: 30 * time.Second},
	}
	estimates = admit.DefaultConfig().Circuits
)

func scale(d time.Duration, n, per int64) time.Duration {
	return clamp(float64(d) * float64(n) / float64(per))
}

func (w Work) scaled(n, per int64) Work {
	return Work{Synthesis: scale(w.Synthesis, n, per), Proving: scale(w.Proving, n, per), Tail: scale(w.Tail, n, per), Shape: w.Shape}
}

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
	var c Circuit
	id, configured := b.configured[folded]
	rec, recorded := b.recorded[folded]
	switch {
	case recorded && configured:
		c = b.recordedCircuit(b.reconfigured(*rec, id))
	case recorded:
		c = b.recordedCircuit(*rec)
	case configured:
		if c = b.configuredCircuit(id); c.WorkingSet < 1 {
			return 0, fmt.Errorf(`circuit %q: its working_set is "auto" and no state_file has measured it: replay a recording, or give a size`, id)
		}
	default:
		return 0, b.unknownCircuit(name)
	}
	if c.WorkingSet < 1 || max(c.WorkingSet, c.SRSBytes, c.PCEBytes, c.ExtractionSet, c.Uses) > largest {
		return 0, fmt.Errorf("circuit %q: its working set must be at least 1 byte, and no size more than %s", c.ID, size.Format(largest))
	}

	c.HasSRS, c.Warm, c.Speedup = true, b.flags.Warm, engine.Speedup
	if c.Uses = max(c.Uses, c.WorkingSet); c.Warm || recorded && rec.Settled {
		c.Known = c.settled()
	}
	c.Deadline = builtins[folded].deadline
	override(&c.Deadline, key(b.cfg, b.cfg.Circuits[id].Deadline, "circuits", id, "deadline"))
	if b.flags.Extract && c.PCE == engine.File {
		c.PCE = engine.Extractor
	}
	c.Extraction = scale(porepExtraction, c.PCEBytes, porepPCE)
	c.Typical, c.TimesFrom = builtins[folded].Work, Default
	// A recording may use a built-in name for a scale model.
	if c.Typical == (Work{}) || recorded && c.WorkingSet < estimates[folded].WorkingSet/2 {
		c.Typical, c.TimesFrom = porepWork.scaled(c.WorkingSet, porepWorkingSet), Scaled
	}
	b.index[folded], b.Circuits = len(b.Circuits), append(b.Circuits, c)
	return b.index[folded], nil
}

// settled is what a daemon knows once it has measured c.
func (c *Circuit) settled() adapt.Memory {
	return adapt.Memory{WorkingSet: c.WorkingSet, Measured: c.Uses, Settled: true, Auto: c.Auto}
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

func (b *builder) configuredCircuit(id string) Circuit {
	spec, known := b.cfg.Circuits[id], b.cfg.Sizes(id)
	c := Circuit{
		Spec: engine.Spec{
			ID: id, WorkingSet: spec.WorkingSet, EarlyRelease: spec.EarlyRelease, ExtractionSet: spec.ExtractionSet,
			Priority: ledger.Priority(spec.Priority), GPUMemory: spec.GPUMemory, Keyless: spec.SRSFile == "",
		},
		Files:      engine.Files{SRSBytes: known.SRS, PCEBytes: known.PCE, Scratch: [2]int64{engine.SRS: known.SRSPeak - known.SRS}},
		Partitions: spec.Partitions, Auto: spec.WorkingSet == admit.Auto, Known: known.Use,
	}
	switch {
	case known.Use.WorkingSet > 0:
		c.WorkingSet, c.Uses, c.Measured = known.Use.WorkingSet, known.Use.Measured, true
	case c.Auto:
		c.WorkingSet = cmp.Or(builtins[id].uses, estimates[id].WorkingSet)
	case !b.cfg.given.Has("circuits", id, "working_set"):
		c.Uses = builtins[id].uses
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
		if rec.Auto = spec.WorkingSet == admit.Auto; rec.Auto {
			rec.WorkingSet = max(rec.Measured, rec.WorkingSet)
		} else {
			rec.WorkingSet = spec.WorkingSet
		}
	}
	override(&rec.EarlyRelease, key(b.cfg, spec.EarlyRelease, "circuits", id, "early_release"))
	override(&rec.ExtractionSet, key(b.cfg, spec.ExtractionSet, "circuits", id, "extraction_set"))
	override(&rec.Partitions, key(b.cfg, spec.Partitions, "circuits", id, "partitions"))
	override(&rec.Priority, key(b.cfg, spec.Priority, "circuits", id, "priority"))
	return rec
}

func override[T any](v *T, c choice[T]) {
	if c.given {
		*v = c.value
	}
}

func (b *builder) recordedCircuit(rec trace.Circuit) Circuit {
	c := Circuit{
		Spec: engine.Spec{
			ID: rec.ID, WorkingSet: rec.WorkingSet, EarlyRelease: rec.EarlyRelease,
			ExtractionSet: rec.ExtractionSet, Priority: ledger.Priority(rec.Priority), GPUMemory: rec.GPUMemory,
			Keyless: rec.SRSBytes == 0 && !b.loaded[text.Fold(rec.ID)],
		},
		Files:      engine.Files{SRSBytes: rec.SRSBytes, PCEBytes: rec.PCEBytes},
		Partitions: rec.Partitions, Auto: rec.Auto, Uses: rec.Measured, Measured: rec.Measured > 0,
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
