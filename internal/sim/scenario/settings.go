package scenario

import (
	"fmt"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/workload"
)

// A choice is a setting's value as one source has it, if it does.
type choice[T any] struct {
	value T
	given bool
}

func ifSet[T comparable](v T) choice[T] {
	var zero T
	return choice[T]{v, v != zero}
}

func ifKnown[T int64 | time.Duration](v T) choice[T] { return choice[T]{v, v != workload.Unknown} }

// choose applies the order of precedence. A config that does not give the value has the default.
func choose[T any](flag, config, recorded choice[T]) (T, sim.Origin) {
	switch {
	case flag.given:
		return flag.value, sim.Flag
	case config.given:
		return config.value, sim.Config
	case recorded.given:
		return recorded.value, sim.Recorded
	}
	return config.value, sim.Default
}

// noFlag is choose for a setting that has no flag.
func noFlag[T any](config, recorded choice[T]) T {
	v, _ := choose(choice[T]{}, config, recorded)
	return v
}

// recordedReserve is the header's, unless that is only what was known at the start: a critical circuit
// may have been measured or added since.
func (b *builder) recordedReserve() choice[int64] {
	rec := b.trace.Settings
	var least int64
	for _, c := range b.Circuits {
		if c.Priority == ledger.Critical {
			least = ledger.Sum(least, c.WorkingSet, c.SRSBytes)
		}
	}
	if rec.AutoReserve && rec.Reserve < least {
		return choice[int64]{engine.AutoReserve, true}
	}
	return ifKnown(rec.Reserve)
}

// chooseSettings sets all that belongs to the machine, and not to a circuit or a job.
func (b *builder) chooseSettings(recordedGPUs int) error {
	cfg := b.cfg
	rec := b.trace.Settings
	from := &b.From
	b.Slots, from.Slots = choose(ifSet(b.flags.Slots), key(cfg, cfg.SynthesisSlots, "pipeline", "max_parallel_synthesis"), ifSet(rec.Slots))
	b.GPUs, from.GPUs = choose(ifSet(b.flags.GPUs), choice[int]{max(cfg.GPUs, 1), cfg.GPUs > 0}, ifSet(recordedGPUs))
	b.Mode, from.Mode = choose(ifSet(b.flags.Mode), key(cfg, engine.Mode(cfg.PCE), "memory", "pce"), ifSet(engine.Mode(rec.PCEMode)))
	b.Reserve = noFlag(key(cfg, cfg.UrgentReserve, "memory", "urgent_reserve"), b.recordedReserve())
	b.MinIdle = noFlag(key(cfg, cfg.EvictionMinIdle, "memory", "eviction_min_idle"), ifKnown(rec.MinIdle))
	b.MaxBypass = noFlag(key(cfg, cfg.MaxBypass, "memory", "max_bypass"), ifKnown(rec.MaxBypass))
	b.PreemptAfter = noFlag(key(cfg, cfg.PreemptAfter, "scheduler", "preempt_after"), ifKnown(rec.PreemptAfter))
	b.Loads = noFlag(key(cfg, cfg.MaxConcurrentLoads, "srs", "max_concurrent_loads"), ifSet(rec.ConcurrentLoads))
	b.Adaptive, from.Adaptive = choose(choice[bool]{}, key(cfg, cfg.Adaptive, "memory", "adaptive"), choice[bool]{rec.Adaptive, !rec.Adaptive})
	b.GPUMemory = noFlag(key(cfg, cfg.GPUMemory, "gpus", "memory"), ifSet(rec.GPUMemory))
	b.GPUQueueDepth = noFlag(key(cfg, cfg.MaxGPUQueueDepth, "pipeline", "max_gpu_queue_depth"), ifSet(rec.GPUQueueDepth))
	// Only recorded turns overlap. Any other GPU time is that of kernels, which run one at a time.
	b.GPUWorkers = rec.GPUWorkers
	if b.GPUs > mostGPUs {
		return fmt.Errorf("%d GPUs are more than the limit of %d", b.GPUs, mostGPUs)
	}
	for i := range b.Circuits {
		// With nothing to measure it, an operator would state what was measured.
		b.Circuits[i].Auto = b.Circuits[i].Auto && b.Adaptive
	}
	b.MaxJobs = noFlag(key(cfg, cfg.MaxQueuedJobs, "scheduler", "max_queued_jobs"), ifSet(rec.MaxQueuedJobs))
	b.UnloadAfter = noFlag(key(cfg, cfg.UnloadAfter, "memory", "unload_after"), ifSet(rec.UnloadAfter))
	b.Restarts = b.trace.Restarts
	if b.flags.Sweep {
		return nil
	}
	return b.chooseBudget()
}

func (b *builder) chooseBudget() error {
	cfg := b.cfg
	from := &b.From
	b.Budget, from.Budget = choose(ifSet(b.flags.Budget), key(cfg, cfg.TotalBudget, "memory", "total_budget"), ifSet(b.trace.Settings.Budget))
	if from.Budget == sim.Recorded {
		b.Resizes = b.trace.Resizes
	} else if n := len(b.trace.Resizes); n > 0 {
		b.warn("the trace's %d resize(s) are left out, since its budget is not the one simulated", n)
	}
	if b.Budget != admit.Auto {
		return nil
	}
	if !cfg.loaded {
		b.Budget = DefaultBudget
		return nil
	}
	from.Budget = sim.Host
	mem, err := host.Read()
	if err == nil {
		b.Budget, err = cfg.TotalFor(mem.Limit)
	}
	if err != nil {
		return fmt.Errorf(`the config's budget is "auto": %w; give one with --budget`, err)
	}
	return nil
}

// key is a setting as the config has it.
func key[T any](c *ConfigFile, value T, path ...string) choice[T] {
	return choice[T]{value, c.given.Has(path...)}
}

// override sets v if c is given.
func override[T any](v *T, c choice[T]) {
	if c.given {
		*v = c.value
	}
}
