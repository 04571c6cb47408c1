package admit

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/headroom-go/headroom/internal/config"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

// configTables lists every key outside [circuits]: Headroom's and cuzk's.
func configTables(c *Config) map[string]config.Keys {
	cuzkOnly := config.Ignored
	return map[string]config.Keys{
		"memory": {
			"total_budget":          config.Value(&c.TotalBudget, orAuto(size.ParseBudget)),
			"safety_margin":         config.Value(&c.SafetyMargin, orAuto(size.ParseMemory)),
			"urgent_reserve":        config.Value(&c.UrgentReserve, orAuto(size.ParseMemory)),
			"eviction_min_idle":     config.Value(&c.EvictionMinIdle, size.ParseDuration),
			"unload_after":          config.Value(&c.UnloadAfter, size.ParseDuration),
			"max_bypass":            config.Value(&c.MaxBypass, size.ParseDuration),
			"pce":                   config.Name(&c.PCE),
			"adaptive":              config.Value(&c.Adaptive, config.ParseSwitch),
			"go_memory_limit":       config.Value(&c.GoMemoryLimit, config.ParseSwitch),
			"state_file":            config.Path(&c.StateFile),
			"shared_budget":         config.Path(&c.SharedBudget),
			"pinned_budget":         config.Deprecated("total_budget covers all memory"),
			"working_memory_budget": config.Deprecated("total_budget covers all memory"),
		},
		"srs": {
			"param_cache":          config.Path(&c.ParamCache),
			"manifest":             config.Path(&c.Manifest),
			"max_concurrent_loads": config.Value(&c.MaxConcurrentLoads, config.ParseCount),
			"preload":              config.Deprecated("files load on demand"),
		},
		"gpus": {
			"devices":     config.Devices(&c.GPUs, &c.GPUDevices),
			"memory":      config.Value(&c.GPUMemory, size.ParseMemory),
			"gpu_threads": cuzkOnly,

			"gpu_workers_per_device": config.Lenient(config.Value(&c.GPUWorkers, parseWorkers)),
		},
		"synthesis": {
			"threads":           cuzkOnly,
			"partition_workers": config.Deprecated("the budget decides how many partitions run"),
		},
		"pipeline": {
			"max_parallel_synthesis": config.Value(&c.SynthesisSlots, config.ParseCount),
			"max_gpu_queue_depth":    config.Lenient(config.Value(&c.MaxGPUQueueDepth, parseDepth)),

			"enabled": cuzkOnly, "synthesis_concurrency": cuzkOnly,
			"synthesis_lookahead": cuzkOnly, "slot_size": cuzkOnly,
		},
		"scheduler": {
			"builtin_circuits": config.Value(&c.Circuits, parseBuiltins),
			"max_queued_jobs":  config.Value(&c.MaxQueuedJobs, config.ParseCount),
			"preempt_after":    config.Value(&c.PreemptAfter, size.ParseDuration),
			"max_batch_size":   cuzkOnly, "max_batch_wait_ms": cuzkOnly, "sort_by_type": cuzkOnly,
		},
		"daemon":  {"listen": cuzkOnly, "status_listen": cuzkOnly},
		"logging": {"level": cuzkOnly, "format": cuzkOnly},
	}
}

func circuitKeys(c *Circuit) config.Keys {
	return config.Keys{
		"srs_file":       config.Path(&c.SRSFile),
		"pce_file":       config.Path(&c.PCEFile),
		"srs_size":       config.Value(&c.SRSSize, size.ParseMemory),
		"pce_size":       config.Value(&c.PCESize, size.ParseMemory),
		"working_set":    config.Value(&c.WorkingSet, orAuto(size.ParseMemory)),
		"srs_memory":     config.Value(&c.SRSMemory, size.ParseMemory),
		"pce_memory":     config.Value(&c.PCEMemory, size.ParseMemory),
		"gpu_memory":     config.Value(&c.GPUMemory, size.ParseMemory),
		"keep_loaded":    config.Value(&c.KeepLoaded, config.ParseSwitch),
		"deadline":       config.Value(&c.Deadline, size.ParseDuration),
		"synthesis_time": config.Value(&c.SynthesisTime, size.ParseDuration),
		"gpu_time":       config.Value(&c.GPUTime, size.ParseDuration),
		"early_release":  config.Value(&c.EarlyRelease, size.ParseMemory),
		"extraction_set": config.Value(&c.ExtractionSet, size.ParseMemory),
		"partitions":     config.Value(&c.Partitions, config.ParseCount),
		"priority":       config.Name(&c.Priority),
	}
}

func parseDepth(s string) (int, error) {
	n, err := config.ParseCount(s)
	return max(n, 0), cmp.Or(err, checkAtLeast("the depth", n, 0))
}

// parseWorkers gives 0 for one worker, so that a file which spells out the default equals one that does not.
func parseWorkers(s string) (int, error) {
	n, err := config.ParseCount(s)
	if err != nil || n <= 1 {
		return 0, cmp.Or(err, checkAtLeast("the number of workers", n, 0))
	}
	return n, nil
}

func parseBuiltins(s string) (map[string]Circuit, error) {
	if on, err := config.ParseSwitch(s); !on {
		return map[string]Circuit{}, err
	}
	return builtinCircuits(), nil
}

func orAuto(parse func(string) (int64, error)) func(string) (int64, error) {
	return func(s string) (int64, error) {
		if text.Fold(s) == "auto" {
			return Auto, nil
		}
		n, err := parse(s)
		if err != nil && !strings.ContainsAny(s, "0123456789") {
			return 0, fmt.Errorf(`%q is neither "auto" nor a size such as "400GiB"`, s)
		}
		return n, err
	}
}

// applyCircuit applies one [circuits.ID] table, to a built-in circuit or a new one.
func (c *Config) applyCircuit(table config.Entry) error {
	id := text.Fold(table.Name())
	base, builtin := c.Circuits[id]
	if !builtin {
		id = strings.TrimSpace(table.Name())
		base = Circuit{Partitions: 1}
	}
	circuit := base
	if err := table.Apply(circuitKeys(&circuit)); err != nil {
		return err
	}
	switch {
	// A circuit needs no key, but a slip must not make one that has none.
	case !builtin && !table.Has("srs_file") && c.slipHint(table, "srs_file") != "":
		return c.incompleteCircuit(table, "srs_file")
	case !builtin && !table.Has("working_set"):
		return c.incompleteCircuit(table, "working_set")
	case builtin && table.Has("working_set"):
		// The other estimates belong to the working set that was replaced.
		if !table.Has("extraction_set") {
			circuit.ExtractionSet = 0
		}
		if !table.Has("early_release") && circuit.WorkingSet != Auto && circuit.WorkingSet < base.EarlyRelease {
			hi, lo := bits.Mul64(uint64(base.EarlyRelease), uint64(circuit.WorkingSet))
			scaled, _ := bits.Div64(hi, lo, uint64(base.WorkingSet))
			circuit.EarlyRelease = int64(scaled)
		}
	}
	c.Circuits[id] = circuit
	return nil
}

func (c *Config) incompleteCircuit(table config.Entry, missing string) error {
	return fmt.Errorf("%s: a new circuit needs %s%s", table, missing, c.slipHint(table, missing))
}

// slipHint suggests why a new circuit lacks a key: often it is a slip in that key, or in a built-in circuit's name.
func (c *Config) slipHint(table config.Entry, missing string) string {
	if slip, ok := table.SlipFor(missing); ok {
		return fmt.Sprintf("; is %q a slip for it?", slip)
	}
	if _, on := c.Circuits[porepID]; !on {
		return ""
	}
	return config.DidYouMean(strings.TrimSpace(table.Name()), slices.Collect(maps.Keys(builtinCircuits())))
}
