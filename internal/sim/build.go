package sim

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/internal/trace"
)

// DefaultBudget is the budget when nothing names one. It is not this machine's, so that a
// command gives the same result everywhere.
const DefaultBudget = 256 * size.GiB

// TrustedSlots is the most for which the default contention agrees with published times.
const TrustedSlots = 20

// mostGPUs is the daemon's limit.
const mostGPUs = 1024

// Flags are the settings that win over the config's and the trace's. Zero means not given.
type Flags struct {
	Budget      int64
	Slots, GPUs int
	Mode        engine.Mode
	Warm        bool // caches start loaded, and circuits measured
	Extract     bool // no PCE file exists yet
	Sweep       bool // the scenario is for Plan, and needs no budget
	Deadlines   []Deadline
	Fill        string // a circuit that Capacity will add jobs of
}

// A Deadline is how long a circuit's jobs may take. Zero means any time.
type Deadline struct {
	Circuit string
	Within  time.Duration
}

// A FlagError is a mistake on the command line, and not in a file.
type FlagError struct {
	Flag string
	Err  error
}

func (e *FlagError) Error() string { return e.Flag + ": " + e.Err.Error() }
func (e *FlagError) Unwrap() error { return e.Err }

// Build makes the scenario that replays t. Each setting comes from the flags, or else from
// cfg, which may be nil, or else from the trace, or else is the daemon's default.
func Build(t *workload.Trace, cfg *ConfigFile, flags Flags) (*Scenario, error) {
	b := builder{Scenario: new(Scenario), trace: t, cfg: cfg, flags: flags}
	if cfg == nil {
		b.cfg = &ConfigFile{Config: admit.DefaultConfig()}
	}
	b.indexCircuits()
	if err := b.addJobs(); err != nil {
		return nil, err
	}
	if flags.Fill != "" {
		if _, err := b.circuit(flags.Fill); err != nil {
			return nil, &FlagError{"--fill", err}
		}
	}
	gpus := b.measure()
	b.addReserved()
	if err := b.setDeadlines(); err != nil {
		return nil, err
	}
	if err := b.settle(gpus); err != nil {
		return nil, err
	}
	return b.Scenario, nil
}

type builder struct {
	*Scenario
	trace *workload.Trace
	cfg   *ConfigFile
	flags Flags

	tookTurns bool // the recorded daemon called Grant.GPU

	// Circuits by folded name.
	index      map[string]int    // in Circuits
	configured map[string]string // the ID in cfg
	recorded   map[string]*trace.Circuit
	loaded     map[string]bool // the trace has a load of its SRS
}

func (b *builder) warn(format string, args ...any) {
	b.Warnings = append(b.Warnings, fmt.Sprintf(format, args...))
}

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
func choose[T any](flag, config, recorded choice[T]) (T, Origin) {
	switch {
	case flag.given:
		return flag.value, Flag
	case config.given:
		return config.value, Config
	case recorded.given:
		return recorded.value, Recorded
	}
	return config.value, Default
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

func (b *builder) settle(recordedGPUs int) error {
	cfg, rec, from := b.cfg, b.trace.Settings, &b.From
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
	b.MaxJobs, b.Restarts = cfg.MaxQueuedJobs, b.trace.Restarts
	if b.flags.Sweep {
		return nil
	}

	b.Budget, from.Budget = choose(ifSet(b.flags.Budget), key(cfg, cfg.TotalBudget, "memory", "total_budget"), ifSet(rec.Budget))
	if from.Budget == Recorded {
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
	from.Budget = Host
	mem, err := host.Read()
	if err == nil {
		b.Budget, err = cfg.TotalFor(mem.Limit)
	}
	if err != nil {
		return fmt.Errorf(`the config's budget is "auto": %w; give one with --budget`, err)
	}
	return nil
}

func (b *builder) setDeadlines() error {
	for _, d := range b.flags.Deadlines {
		name := text.Fold(d.Circuit)
		if i, ok := b.index[name]; ok {
			b.Circuits[i].Deadline = d.Within
		} else if b.configured[name] == "" && b.recorded[name] == nil {
			return &FlagError{"--deadline", b.unknownCircuit(d.Circuit)}
		}
	}
	return nil
}

func (b *builder) addJobs() error {
	b.Jobs = make([]Job, len(b.trace.Jobs))
	partitions := 0
	for i := range b.trace.Jobs {
		a := &b.trace.Jobs[i]
		index, err := b.circuit(a.Circuit)
		switch {
		case err == nil:
		case a.Line > 0:
			return fmt.Errorf("line %d: %w", a.Line, err)
		case errors.Is(err, admit.ErrUnknownCircuit):
			return &FlagError{"--workload", err}
		default:
			return err
		}
		c := &b.Circuits[index]
		j := Job{ID: a.ID, Circuit: index, At: a.At, Partitions: cmp.Or(a.Partitions, c.Partitions), WorkingSet: a.WorkingSet, Priority: c.Priority, Preemptible: a.Preemptible}
		if a.HasPriority {
			j.Priority = ledger.Priority(a.Priority)
		}
		// Why a job stopped is beyond the model, so it stops where it did.
		if j.Abandoned = a.Outcome == trace.Failed || a.Outcome == trace.Cancelled; j.Abandoned {
			j.Partitions = measuredPartitions(a)
		}
		if partitions += j.Partitions; partitions > workload.MaxPartitions {
			return fmt.Errorf("more than %d partitions, the limit for a simulation", workload.MaxPartitions)
		}
		b.Jobs[i] = j
	}
	return nil
}

// measuredPartitions counts a's partitions up to the last that has times.
func measuredPartitions(a *workload.Arrival) int {
	if n := len(a.Timings); n > 0 {
		return int(a.Timings[n-1].Index) + 1
	}
	return 0
}
