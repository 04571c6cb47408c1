package admit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/config"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
)

// Auto stands for "auto" in a [Config]'s TotalBudget, SafetyMargin and UrgentReserve, and a [Circuit]'s WorkingSet.
const Auto = -1

const (
	defaultSynthesisSlots = 18
	maxQueuedJobs         = engine.MostJobs
	// maxSize keeps the sum of everything that one partition needs within an int64.
	maxSize = 1 << 60
)

// PCEMode says when jobs use their circuit's PCE.
type PCEMode string

// The values of [memory] pce.
const (
	PCEAuto   PCEMode = "auto"   // when the total budget is large enough for it to pay
	PCEAlways PCEMode = "always" // whenever it fits beside the SRS and one partition
	PCENever  PCEMode = "never"  // none is loaded or extracted
)

func (m PCEMode) valid() bool { return m == PCEAuto || m == PCEAlways || m == PCENever }

// UnmarshalText reads a mode's name in any letter case.
func (m *PCEMode) UnmarshalText(name []byte) error {
	mode := PCEMode(text.Fold(string(name)))
	if !mode.valid() {
		return fmt.Errorf("unknown PCE mode %q: use auto, always or never", name)
	}
	*m = mode
	return nil
}

// Config holds a controller's settings. Get one from [LoadConfig], [DefaultConfig]
// or [EmptyConfig] and change its fields; the zero value is not valid.
// Sizes are in bytes. Each field's comment begins with its key in the file.
type Config struct {
	// [memory] total_budget: all that may be charged. Auto is the host's or
	// container's limit less SafetyMargin.
	TotalBudget int64
	// [memory] safety_margin: what is left free on the host. Auto is 5 GiB or a
	// tenth of the limit, whichever is smaller.
	SafetyMargin int64
	// [memory] urgent_reserve: the part of the budget kept for critical work.
	// Auto covers the critical circuits whose SRS can be loaded.
	UrgentReserve int64
	// [memory] eviction_min_idle: an SRS or PCE idle for less than this is
	// spared while running partitions will free enough without it, unless that
	// would leave too little for the circuit's other waiting partitions.
	EvictionMinIdle time.Duration
	// [memory] unload_after: an SRS or PCE that has been idle for this long is freed,
	// though nothing needs its bytes. Zero keeps it.
	UnloadAfter time.Duration
	// [memory] max_bypass: the longest that a job may be passed by jobs of a
	// circuit that its own does not run well beside. Zero turns passing off.
	MaxBypass time.Duration
	// [memory] pce: when jobs use a PCE.
	PCE PCEMode
	// [memory] adaptive: follow the host, and correct estimates from measured use.
	Adaptive bool
	// [memory] go_memory_limit: keep Go's soft memory limit at the heap's share of the budget.
	GoMemoryLimit bool
	// [memory] state_file: where measured use and unclean exits are remembered, if anywhere.
	StateFile string
	// [memory] shared_budget: a folder. All on this host that name the same one keep their
	// charges together within TotalBudget.
	SharedBudget string

	// [srs] param_cache: the directory of SRS and PCE files.
	ParamCache string
	// [srs] manifest: a parameters.json, relative to ParamCache unless absolute.
	// When it is set, each SRS's digest is checked as it loads.
	Manifest string
	// [srs] max_concurrent_loads: how many files may be loading at once. High and critical work loads beyond it.
	MaxConcurrentLoads int

	// [pipeline] max_parallel_synthesis: how many partitions may be in synthesis
	// at once. Zero acts as 18.
	SynthesisSlots int
	// [scheduler] max_queued_jobs: a job is refused if so many would be ahead of it, unless it is critical. At most 1,000,000.
	MaxQueuedJobs int
	// [scheduler] preempt_after: how long high work waits before it stops preemptible
	// work of a lower priority. Critical work does so at once.
	PreemptAfter time.Duration
	// [gpus] devices: how many are listed. Zero acts as the length of GPUDevices, or as 1 if that is empty.
	GPUs int
	// [gpus] devices: their numbers, for [Turn.Device]. Where none is given, a GPU's number is its position.
	GPUDevices []int
	// [gpus] memory: that of each device. With it, turns of circuits that give their GPUMemory share a device if they fit.
	GPUMemory int64
	// [gpus] gpu_workers_per_device: how many turns of unknown size a device takes at once. Zero acts as 1.
	GPUWorkers int
	// [pipeline] max_gpu_queue_depth: synthesis below high priority waits while this many
	// partitions wait for a GPU turn. Zero turns that off.
	MaxGPUQueueDepth int

	// [circuits.ID]: the built-in circuits, unless [scheduler] builtin_circuits is false,
	// with the file's changes and additions.
	Circuits map[string]Circuit

	// Warnings names the file's deprecated and unknown keys. [Open] logs them.
	Warnings []string
}

// DefaultConfig returns the settings of an empty file. Its Circuits map is the caller's own.
func DefaultConfig() Config {
	cfg := EmptyConfig()
	cfg.Circuits = builtinCircuits()
	return cfg
}

// EmptyConfig is [DefaultConfig] without Filecoin's circuits.
func EmptyConfig() Config {
	return Config{
		TotalBudget:        Auto,
		SafetyMargin:       Auto,
		UrgentReserve:      Auto,
		EvictionMinIdle:    5 * time.Minute,
		MaxBypass:          10 * time.Minute,
		PCE:                PCEAuto,
		Adaptive:           true,
		ParamCache:         "/data/zk/params",
		MaxConcurrentLoads: 2,
		SynthesisSlots:     defaultSynthesisSlots,
		MaxQueuedJobs:      maxQueuedJobs,
		PreemptAfter:       time.Minute,
		Circuits:           map[string]Circuit{},
	}
}

// Validate returns the first setting that cannot work, naming its key and value.
// [LoadConfig] and [Open] call it.
func (c Config) Validate() error {
	if err := cmp.Or(
		checkAutoSize("memory.total_budget", c.TotalBudget, 1),
		checkAutoSize("memory.safety_margin", c.SafetyMargin, 0),
		checkAutoSize("memory.urgent_reserve", c.UrgentReserve, 0),
		checkAtLeast("memory.eviction_min_idle", c.EvictionMinIdle, 0),
		checkAtLeast("memory.unload_after", c.UnloadAfter, 0),
		checkAtLeast("memory.max_bypass", c.MaxBypass, 0),
		checkAtLeast("srs.max_concurrent_loads", c.MaxConcurrentLoads, 1),
		checkAtLeast("pipeline.max_parallel_synthesis", c.SynthesisSlots, 0),
		checkCount("scheduler.max_queued_jobs", c.MaxQueuedJobs, maxQueuedJobs),
		checkAtLeast("scheduler.preempt_after", c.PreemptAfter, 0),
		checkAtLeast("gpus.devices", c.GPUs, 0),
		checkSize("gpus.memory", c.GPUMemory, 0),
		checkAtLeast("gpus.gpu_workers_per_device", c.GPUWorkers, 0),
		checkAtLeast("pipeline.max_gpu_queue_depth", c.MaxGPUQueueDepth, 0),
	); err != nil {
		return err
	}
	if !c.PCE.valid() {
		return fmt.Errorf("memory.pce = %q: use auto, always or never", c.PCE)
	}
	if c.TotalBudget != Auto && c.UrgentReserve >= c.TotalBudget {
		return fmt.Errorf("memory.urgent_reserve = %s: leaves nothing of a total_budget of %s",
			size.Exact(c.UrgentReserve), size.Exact(c.TotalBudget))
	}
	ids := make(map[string]string, len(c.Circuits))
	for _, id := range slices.Sorted(maps.Keys(c.Circuits)) {
		key, folded := config.Key("circuits", id), text.Fold(id)
		if twin, ok := ids[folded]; ok {
			return config.TwinKeys(config.Key("circuits", twin), key)
		}
		ids[folded] = id
		if err := c.checkCircuit(id, c.Circuits[id]); err != nil {
			return err
		}
	}
	return nil
}

func (c Config) checkCircuit(id string, circuit Circuit) error {
	key := config.Key("circuits", id)
	if text.Fold(id) == "" {
		return fmt.Errorf("%s: a circuit needs a name", key)
	}
	if circuit.WorkingSet == Auto && !c.Adaptive {
		return fmt.Errorf(`%s.working_set = "auto" needs memory.adaptive, which does the measuring; turn that on, or give a size`, key)
	}
	return circuit.validate(key)
}

// device is the number of the GPU at a position.
func (c Config) device(position int) int {
	if position < len(c.GPUDevices) {
		return c.GPUDevices[position]
	}
	return position
}

func checkAutoSize(key string, n, least int64) error {
	if n == Auto {
		return nil
	}
	return checkSize(key, n, least)
}

func checkSize(key string, n, least int64) error {
	if n < least || n > maxSize {
		return fmt.Errorf("%s = %s: must be from %s to %s", key, size.Exact(n), size.Format(least), size.Format(maxSize))
	}
	return nil
}

func checkAtLeast[T int | time.Duration](key string, value, least T) error {
	if value < least {
		return fmt.Errorf("%s = %v: must be at least %v", key, value, least)
	}
	return nil
}

func checkCount(key string, n, most int) error {
	if n < 1 || n > most {
		return fmt.Errorf("%s = %d: must be from 1 to %d", key, n, most)
	}
	return nil
}

// path resolves a circuit's file or the manifest. No file stays no file.
func (c Config) path(file string) string {
	if file == "" || filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(c.ParamCache, file)
}

// TotalFor returns the total that [Open] would use where the process may take limit bytes,
// which package host finds. It is TotalBudget unless that is Auto.
func (c Config) TotalFor(limit int64) (int64, error) {
	total, _, err := c.total(limit)
	return total, err
}

// total returns the budget on a host that allows limit bytes, and the margin to keep free there.
func (c Config) total(limit int64) (total, margin int64, err error) {
	limit = max(limit, 0)
	fallback := min(5*size.GiB, limit/10)
	margin = c.SafetyMargin
	if margin == Auto {
		margin = fallback
	}
	if c.TotalBudget == Auto {
		switch {
		case limit == 0:
			return 0, 0, errors.New(`memory.total_budget = "auto": the host allows no memory at all`)
		case margin >= limit:
			return 0, 0, fmt.Errorf("memory.safety_margin = %s: leaves nothing of the %s that this process may use; lower it, or remove it to get %s",
				size.Exact(margin), size.Format(limit), size.Format(fallback))
		}
		return limit - margin, margin, nil
	}
	if margin >= limit {
		margin = fallback
	}
	// An explicit budget that fits the limit must be usable in full.
	if spare := limit - c.TotalBudget; spare >= 0 {
		margin = min(margin, spare)
	}
	return c.TotalBudget, margin, nil
}
