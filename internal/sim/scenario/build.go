// Package scenario builds what the simulator runs. It takes the jobs from a trace, each setting from
// the flags, the config or the trace, and the times from what the trace measured.
package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/internal/trace"
)

// DefaultBudget is the budget when nothing names one. It is not this machine's, so that a
// command gives the same result everywhere.
const DefaultBudget = 256 * size.GiB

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
func Build(t *workload.Trace, cfg *ConfigFile, flags Flags) (*sim.Scenario, error) {
	b := builder{Scenario: new(sim.Scenario), trace: t, cfg: cfg, flags: flags}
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
	if err := b.chooseSettings(gpus); err != nil {
		return nil, err
	}
	return b.Scenario, nil
}

// A builder fills in a scenario from its sources.
type builder struct {
	*sim.Scenario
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
	b.Jobs = make([]sim.Job, len(b.trace.Jobs))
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
		j := sim.Job{ID: a.ID, Circuit: index, At: a.At, Partitions: cmp.Or(a.Partitions, c.Partitions), WorkingSet: a.WorkingSet, Priority: c.Priority, Preemptible: a.Preemptible}
		j.Tenant = a.Tenant
		j.Deadline = a.Deadline
		if a.HasPriority {
			j.Priority = ledger.Priority(a.Priority)
		}
		// Why a job stopped is beyond the model, so it stops where it did.
		j.Abandoned = a.Outcome == trace.Failed || a.Outcome == trace.Cancelled
		if j.Abandoned {
			j.Partitions = measuredPartitions(a)
		}
		partitions += j.Partitions
		if partitions > workload.MaxPartitions {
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
