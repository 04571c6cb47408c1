package scenario

import (
	"cmp"
	"slices"
	"sort"

	"github.com/headroom-go/headroom/admit"
	configfile "github.com/headroom-go/headroom/internal/config"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
)

// ConfigFor returns the config that makes a daemon run as s does, in the given budget. It is the reverse of [Build],
// which made s from t and cfg: it keeps all of cfg, which may be nil, and adds what came from the flags or the trace.
func ConfigFor(s *sim.Scenario, t *workload.Trace, cfg *ConfigFile, budget int64) (string, error) {
	cfg = cmp.Or(cfg, DefaultConfig())
	devices := make([]int, s.GPUs)
	for i := range devices {
		devices[i] = i
	}
	var changes []configfile.Change
	set := func(needed bool, table, key string, value any) {
		if needed {
			changes = append(changes, configfile.Change{Table: table, Key: key, Value: value})
		}
	}
	set(true, "memory", "total_budget", size.Exact(budget))
	// A flag that gives the default is written too, since it may have overruled the trace.
	set(s.From.Mode == sim.Flag || s.Mode != engine.Mode(cfg.PCE), "memory", "pce", string(s.Mode))
	set(s.From.Slots == sim.Flag || s.Slots != cfg.SynthesisSlots, "pipeline", "max_parallel_synthesis", s.Slots)
	set(s.From.GPUs == sim.Flag && cfg.GPUs == 0 || s.GPUs != max(cfg.GPUs, 1), "gpus", "devices", devices)

	preempts := slices.ContainsFunc(s.Jobs, func(j sim.Job) bool { return j.Preemptible })
	set(s.Adaptive != cfg.Adaptive, "memory", "adaptive", s.Adaptive)
	set(s.Reserve > 0 && s.Reserve != cfg.UrgentReserve && !t.Settings.AutoReserve, "memory", "urgent_reserve", size.Exact(s.Reserve))
	set(s.MinIdle != cfg.EvictionMinIdle, "memory", "eviction_min_idle", s.MinIdle.String())
	set(s.MaxBypass != cfg.MaxBypass, "memory", "max_bypass", s.MaxBypass.String())
	set(s.UnloadAfter != cfg.UnloadAfter, "memory", "unload_after", s.UnloadAfter.String())
	set(s.Loads != cfg.MaxConcurrentLoads, "srs", "max_concurrent_loads", s.Loads)
	set(s.MaxJobs != cfg.MaxQueuedJobs, "scheduler", "max_queued_jobs", s.MaxJobs)
	set(preempts && s.PreemptAfter != cfg.PreemptAfter, "scheduler", "preempt_after", s.PreemptAfter.String())
	set(s.GPUMemory != cfg.GPUMemory, "gpus", "memory", size.Exact(s.GPUMemory))
	set(s.GPUWorkers > 1, "gpus", "gpu_workers_per_device", s.GPUWorkers)
	set(s.GPUQueueDepth != cfg.MaxGPUQueueDepth, "pipeline", "max_gpu_queue_depth", s.GPUQueueDepth)
	return configfile.Rewrite(cfg.source, changes)
}

// MachineFor returns the least memory, in whole units, that leaves the safety margin of cfg free beside
// a budget. It is the least on which "auto" would give that budget. cfg may be nil.
func MachineFor(cfg *ConfigFile, budget, unit int64) int64 {
	auto := cmp.Or(cfg, DefaultConfig()).Config
	auto.TotalBudget = admit.Auto
	const mostUnits = 1 << 30
	first := budget / unit
	further := sort.Search(mostUnits, func(n int) bool {
		total, err := auto.TotalFor((first + int64(n)) * unit)
		return err == nil && total >= budget
	})
	return (first + int64(further)) * unit
}
