package admit

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

// maxConfigWarnings keeps a file that is no config at all from flooding the log.
const maxConfigWarnings = 100

// configKeys holds a table's known keys, in lower case.
type configKeys map[string]configSetter

// configDecoder applies a parsed file to cfg.
type configDecoder struct {
	cfg     Config
	tables  map[string]configKeys
	unshown int // warnings beyond maxConfigWarnings
}

// knownTables lists every key outside [circuits]: Headroom's and cuzk's.
func (d *configDecoder) knownTables() map[string]configKeys {
	c := &d.cfg
	cuzkOnly := func(tomlValue) error { return nil }
	deprecated := func(key, instead string) configSetter {
		return func(tomlValue) error {
			d.warn("%s is deprecated and ignored: %s", key, instead)
			return nil
		}
	}
	return map[string]configKeys{
		"memory": {
			"total_budget":          setValue(&c.TotalBudget, orAuto(size.ParseBudget)),
			"safety_margin":         setValue(&c.SafetyMargin, orAuto(size.ParseMemory)),
			"urgent_reserve":        setValue(&c.UrgentReserve, orAuto(size.ParseMemory)),
			"eviction_min_idle":     setValue(&c.EvictionMinIdle, size.ParseDuration),
			"max_bypass":            setValue(&c.MaxBypass, size.ParseDuration),
			"pce":                   setName(&c.PCE),
			"adaptive":              setValue(&c.Adaptive, parseSwitch),
			"go_memory_limit":       setValue(&c.GoMemoryLimit, parseSwitch),
			"state_file":            setPath(&c.StateFile),
			"pinned_budget":         deprecated("memory.pinned_budget", "total_budget covers all memory"),
			"working_memory_budget": deprecated("memory.working_memory_budget", "total_budget covers all memory"),
		},
		"srs": {
			"param_cache":          setPath(&c.ParamCache),
			"manifest":             setPath(&c.Manifest),
			"max_concurrent_loads": setValue(&c.MaxConcurrentLoads, parseCount),
			"preload":              deprecated("srs.preload", "files load on demand"),
		},
		"gpus": {
			"devices":     setDeviceCount(&c.GPUs),
			"gpu_threads": cuzkOnly, "gpu_workers_per_device": cuzkOnly,
		},
		"synthesis": {
			"threads":           cuzkOnly,
			"partition_workers": deprecated("synthesis.partition_workers", "the budget decides how many partitions run"),
		},
		"pipeline": {
			"max_parallel_synthesis": setValue(&c.SynthesisSlots, parseCount),

			"enabled": cuzkOnly, "synthesis_concurrency": cuzkOnly, "max_gpu_queue_depth": cuzkOnly,
			"synthesis_lookahead": cuzkOnly, "slot_size": cuzkOnly,
		},
		"scheduler": {
			"max_queued_jobs": setValue(&c.MaxQueuedJobs, parseCount),
			"max_batch_size":  cuzkOnly, "max_batch_wait_ms": cuzkOnly, "sort_by_type": cuzkOnly,
		},
		"daemon":  {"listen": cuzkOnly, "status_listen": cuzkOnly},
		"logging": {"level": cuzkOnly, "format": cuzkOnly},
	}
}

func circuitKeys(c *Circuit) configKeys {
	return configKeys{
		"srs_file":       setPath(&c.SRSFile),
		"pce_file":       setPath(&c.PCEFile),
		"srs_size":       setValue(&c.SRSSize, size.ParseMemory),
		"pce_size":       setValue(&c.PCESize, size.ParseMemory),
		"working_set":    setValue(&c.WorkingSet, size.ParseMemory),
		"early_release":  setValue(&c.EarlyRelease, size.ParseMemory),
		"extraction_set": setValue(&c.ExtractionSet, size.ParseMemory),
		"partitions":     setValue(&c.Partitions, parseCount),
		"priority":       setName(&c.Priority),
	}
}

func (d *configDecoder) decode(document tomlTable) error {
	d.tables = d.knownTables()
	err := eachKey("", document, func(path, name string, value tomlValue) error {
		name = text.Fold(name)
		if name == "circuits" {
			return eachKey(path, value, d.circuit)
		}
		if keys, ok := d.tables[name]; ok {
			_, err := d.table(path, value, keys)
			return err
		}
		if _, ok := value.(tomlTable); ok {
			names := append(slices.Collect(maps.Keys(d.tables)), "circuits")
			d.warn("unknown table [%s] is ignored%s", path, didYouMean(name, names))
		} else {
			d.unknownKey(path, name, nil)
		}
		return nil
	})
	d.cfg.SynthesisSlots = cmp.Or(d.cfg.SynthesisSlots, defaultSynthesisSlots)
	if d.unshown > 0 {
		d.cfg.Warnings = append(d.cfg.Warnings, fmt.Sprintf("%d more keys are ignored", d.unshown))
	}
	return err
}

// table applies one table, and returns which known keys it has.
func (d *configDecoder) table(path string, table tomlValue, keys configKeys) (given map[string]bool, err error) {
	given = map[string]bool{}
	return given, eachKey(path, table, func(path, name string, value tomlValue) error {
		name = text.Fold(name)
		set, ok := keys[name]
		if !ok {
			d.unknownKey(path, name, keys)
			return nil
		}
		given[name] = true
		if err := set(value); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return nil
	})
}

// circuit applies one [circuits.ID] table, to a built-in circuit or a new one.
func (d *configDecoder) circuit(path, name string, table tomlValue) error {
	id := text.Fold(name)
	base, builtin := d.cfg.Circuits[id]
	if !builtin {
		id, base = strings.TrimSpace(name), Circuit{Partitions: 1}
	}
	c := base
	given, err := d.table(path, table, circuitKeys(&c))
	if err != nil {
		return err
	}
	switch {
	case !builtin && (!given["srs_file"] || !given["working_set"]):
		return d.incompleteCircuit(path, id, table, given)
	case builtin && given["working_set"]:
		// The other estimates belong to the working set that was replaced.
		if !given["extraction_set"] {
			c.ExtractionSet = 0
		}
		if !given["early_release"] && c.WorkingSet < base.EarlyRelease {
			hi, lo := bits.Mul64(uint64(base.EarlyRelease), uint64(c.WorkingSet))
			scaled, _ := bits.Div64(hi, lo, uint64(base.WorkingSet))
			c.EarlyRelease = int64(scaled)
		}
	}
	d.cfg.Circuits[id] = c
	return nil
}

// incompleteCircuit explains a new circuit that lacks a required key. The cause
// is often a slip in that key or in a built-in circuit's name.
func (d *configDecoder) incompleteCircuit(path, id string, table tomlValue, given map[string]bool) error {
	missing := "srs_file"
	if given[missing] {
		missing = "working_set"
	}
	hint := didYouMean(id, slices.Collect(maps.Keys(builtinCircuits())))
	written, _ := table.(tomlTable)
	known := slices.Collect(maps.Keys(circuitKeys(new(Circuit))))
	for _, name := range slices.Sorted(maps.Keys(written)) {
		if nearest, _ := text.Nearest(name, known); nearest == missing {
			hint = fmt.Sprintf("; is %q a slip for it?", name)
		}
	}
	return fmt.Errorf("%s: a new circuit needs %s%s", path, missing, hint)
}

// unknownKey warns about a key, pointing to the table that has such a key or
// else to the nearest one among its siblings.
func (d *configDecoder) unknownKey(path, name string, siblings configKeys) {
	if len(d.cfg.Warnings) == maxConfigWarnings {
		d.unshown++
		return
	}
	homes := map[string]string{}
	for key := range circuitKeys(new(Circuit)) {
		homes[key] = "circuits.ID"
	}
	for table, keys := range d.tables {
		for key := range keys {
			homes[key] = table
		}
	}
	hint := didYouMean(name, slices.Collect(maps.Keys(siblings)))
	if nearest, ok := text.Nearest(name, slices.Collect(maps.Keys(homes))); ok && (hint == "" || nearest == name) {
		hint = fmt.Sprintf("; did you mean %s in [%s]?", nearest, homes[nearest])
	}
	d.warn("unknown key %s is ignored%s", path, hint)
}

func (d *configDecoder) warn(format string, args ...any) {
	if len(d.cfg.Warnings) == maxConfigWarnings {
		d.unshown++
		return
	}
	d.cfg.Warnings = append(d.cfg.Warnings, fmt.Sprintf(format, args...))
}

func didYouMean(name string, known []string) string {
	if nearest, ok := text.Nearest(name, known); ok {
		return "; did you mean " + nearest + "?"
	}
	return ""
}

// eachKey visits the keys of the table at parent in sorted order. Letter case
// does not tell keys apart, so two that differ in nothing else are an error.
func eachKey(parent string, value tomlValue, visit func(path, name string, value tomlValue) error) error {
	table, ok := value.(tomlTable)
	if !ok {
		return fmt.Errorf("%s: expected a table [%[1]s], found %s", parent, describeValue(value))
	}
	seen := make(map[string]string, len(table))
	for _, name := range slices.Sorted(maps.Keys(table)) {
		path := keyPath(parent, name)
		if twin, ok := seen[text.Fold(name)]; ok {
			return errTwinKeys(twin, path)
		}
		seen[text.Fold(name)] = path
		if err := visit(path, name, table[name]); err != nil {
			return err
		}
	}
	return nil
}

func errTwinKeys(a, b string) error {
	return fmt.Errorf("%s and %s differ only in letter case or spaces: keep one", a, b)
}

// keyPath appends name to a dotted key, in quotes unless it is a bare TOML key.
func keyPath(parent, name string) string {
	const bare = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	if name == "" || strings.Trim(name, bare) != "" {
		name = strconv.Quote(name)
	}
	if parent == "" {
		return name
	}
	return parent + "." + name
}
