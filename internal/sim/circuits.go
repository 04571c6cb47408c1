package sim

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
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

var (
	porepWork = Work{Synthesis: 29 * time.Second, Proving: 3600 * time.Millisecond}
	snapWork  = Work{Synthesis: 18 * time.Second, Proving: 2200 * time.Millisecond}

	builtinWork = map[string]Work{
		"porep-32g": porepWork, "porep-64g": porepWork,
		"snap-32g": snapWork, "snap-64g": snapWork,
		"wpost-32g":   {Synthesis: 28 * time.Second, Proving: 3500 * time.Millisecond},
		"winning-32g": {Synthesis: 50 * time.Millisecond, Proving: 670 * time.Millisecond},
	}
)

func scale(d time.Duration, n, per int64) time.Duration {
	return clamp(float64(d) * float64(n) / float64(per))
}

func (w Work) scaled(n, per int64) Work {
	return Work{scale(w.Synthesis, n, per), scale(w.Proving, n, per), w.Shape}
}

// indexCircuits folds every name once, so that no lookup walks them.
func (b *builder) indexCircuits() {
	b.index = map[string]int{}
	b.configured = make(map[string]string, len(b.cfg.Circuits))
	for id := range b.cfg.Circuits {
		b.configured[text.Fold(id)] = id
	}
	b.recorded = make(map[string]*trace.Circuit, len(b.trace.Circuits))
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
		c = b.configuredCircuit(id)
	default:
		return 0, b.unknownCircuit(name)
	}
	if c.WorkingSet < 1 || max(c.WorkingSet, c.SRSBytes, c.PCEBytes, c.ExtractionSet) > largest {
		return 0, fmt.Errorf("circuit %q: its working set must be at least 1 byte, and no size more than %s", c.ID, size.Format(largest))
	}

	c.HasSRS, c.Warm, c.Speedup = true, b.flags.Warm, engine.Speedup
	if b.flags.Extract && c.PCE == engine.File {
		c.PCE = engine.Extractor
	}
	c.Extraction = scale(porepExtraction, c.PCEBytes, porepPCE)
	c.Typical, c.TimesFrom = builtinWork[folded], Default
	// A recording may use a built-in name for a scale model.
	if c.Typical == (Work{}) || recorded && c.WorkingSet < admit.DefaultConfig().Circuits[folded].WorkingSet/2 {
		c.Typical, c.TimesFrom = porepWork.scaled(c.WorkingSet, porepWorkingSet), Scaled
	}
	b.index[folded], b.Circuits = len(b.Circuits), append(b.Circuits, c)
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

func (b *builder) configuredCircuit(id string) Circuit {
	spec := b.cfg.Circuits[id]
	c := Circuit{
		Spec: engine.Spec{
			ID: id, WorkingSet: spec.WorkingSet, EarlyRelease: spec.EarlyRelease,
			ExtractionSet: spec.ExtractionSet, Priority: ledger.Priority(spec.Priority),
		},
		Files:      engine.Files{SRSBytes: spec.SRSSize, PCEBytes: spec.PCESize},
		Partitions: spec.Partitions,
	}
	if n, ok := b.fileSize(spec.SRSFile); ok {
		c.SRSBytes = n
	} else if c.SRSBytes == 0 {
		b.warn("circuit %q has no SRS file here and no srs_size, so its SRS counts as 0 bytes", id)
	}
	if n, ok := b.fileSize(spec.PCEFile); ok {
		c.PCEBytes = n
	}
	if spec.PCEFile != "" && c.PCEBytes > 0 {
		c.PCE = engine.File
	} else if spec.PCEFile != "" {
		b.warn("circuit %q has no PCE file here and no pce_size, so it runs without a PCE", id)
	}
	return c
}

// fileSize looks at the disk only if there is a config.
func (b *builder) fileSize(name string) (int64, bool) {
	if !b.cfg.loaded || name == "" {
		return 0, false
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(b.cfg.ParamCache, name)
	}
	info, err := os.Stat(name)
	if err != nil || !info.Mode().IsRegular() {
		return 0, false
	}
	return info.Size(), true
}

// reconfigured is rec with the keys that the config gives for it. Files are not looked at:
// the recorded size is that of the loaded value, which may not be its file's.
func (b *builder) reconfigured(rec trace.Circuit, id string) trace.Circuit {
	spec := b.cfg.Circuits[id]
	override(&rec.SRSBytes, key(b.cfg, spec.SRSSize, "circuits", id, "srs_size"))
	override(&rec.PCEBytes, key(b.cfg, spec.PCESize, "circuits", id, "pce_size"))
	override(&rec.WorkingSet, key(b.cfg, spec.WorkingSet, "circuits", id, "working_set"))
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
			ExtractionSet: rec.ExtractionSet, Priority: ledger.Priority(rec.Priority),
		},
		Files:      engine.Files{SRSBytes: rec.SRSBytes, PCEBytes: rec.PCEBytes},
		Partitions: rec.Partitions,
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
		if spec := b.cfg.Circuits[id]; spec.Priority == budget.Critical {
			if _, ok := b.fileSize(spec.SRSFile); ok {
				_, _ = b.circuit(id) // it is known
			}
		}
	}
}
