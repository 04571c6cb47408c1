package admit

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/monitor"
	"github.com/headroom-go/headroom/internal/recovery"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/goheap"
	"github.com/headroom-go/headroom/internal/sys/highwater"
	"github.com/headroom-go/headroom/internal/sys/offheap"
	"github.com/headroom-go/headroom/internal/trace"
)

// A Controller admits the partitions of jobs into one budget. Make one with [Open].
type Controller struct {
	cfg      Config
	log      *slog.Logger
	engine   *engine.Engine
	circuits map[string]*served
	sorted   []*served
	loads    *semaphore.Weighted
	allocate Allocator // nil for anonymous mappings
	heap     *goheap.Collector

	// Each of these is nil when its feature is off.
	trace     atomic.Pointer[trace.Writer]
	monitor   *monitor.Monitor
	keeper    *recovery.Keeper
	heapLimit *goheap.Limit

	total     atomic.Int64 // the ledger's, readable under its lock
	allocated atomic.Int64 // by the user's allocator
	jobs      atomic.Int64 // submitted so far
	longest   atomic.Int64 // the longest that a partition has run

	recovering sync.Mutex
	full       int64 // the total before any was taken off for deaths
	reduced    int64 // the total as recovery last set it
	deaths     int   // as last logged

	watcher watcher
	closing sync.Once
}

// Open returns a controller for cfg. It loads nothing until a job needs it.
func Open(cfg Config, opts ...Option) (*Controller, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	cfg.Circuits = maps.Clone(cfg.Circuits)
	cfg.SynthesisSlots = cmp.Or(cfg.SynthesisSlots, defaultSynthesisSlots)
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	c := &Controller{
		cfg: cfg, log: cmp.Or(o.log, slog.Default()), circuits: map[string]*served{}, allocate: o.allocate,
		loads: semaphore.NewWeighted(int64(cfg.MaxConcurrentLoads)), heap: goheap.NewCollector(),
	}

	mem, hostErr := o.readHost()
	if hostErr != nil && cfg.TotalBudget == Auto {
		return nil, fmt.Errorf(`memory.total_budget = "auto": %w; give a size`, hostErr)
	}
	total, margin, err := cfg.total(mem.Limit)
	if err != nil {
		return nil, err
	}
	if cfg.UrgentReserve >= total {
		return nil, fmt.Errorf("memory.urgent_reserve = %s: leaves nothing of a budget of %s",
			size.Exact(cfg.UrgentReserve), size.Format(total))
	}
	c.full, c.reduced = total, total
	c.total.Store(total)
	if c.engine, err = engine.New(engine.Settings{
		Total: total, Reserve: cfg.UrgentReserve, Mode: engine.Mode(cfg.PCE),
		Slots: cfg.SynthesisSlots, MaxJobs: cfg.MaxQueuedJobs, MinIdle: cfg.EvictionMinIdle, MaxBypass: cfg.MaxBypass,
		Collect: c.heap.Collect, OnResize: c.resized,
	}); err != nil {
		return nil, err
	}
	if err := c.addCircuits(&o); err != nil {
		return nil, err
	}

	c.logStart(mem, hostErr)
	if cfg.StateFile != "" {
		if c.keeper, err = recovery.Open(cfg.StateFile, c.log); err != nil {
			return nil, fmt.Errorf("memory.state_file: %w", err)
		}
		c.recover()
	}
	if cfg.Adaptive {
		c.adapt(o.probes, margin)
	}
	if cfg.GoMemoryLimit {
		if c.heapLimit = goheap.NewLimit(); c.heapLimit == nil {
			c.log.Info("go_memory_limit is left to the limit that this program already has")
		}
		c.limitHeap()
	}
	if o.trace != nil {
		c.startTrace(o.trace)
	}
	c.startWatching()
	return c, nil
}

// readHost fills in the probes that a test has not, and takes a first reading.
func (o *options) readHost() (host.Memory, error) {
	if o.probes.Host == nil {
		w, err := host.Open("")
		o.probes = monitor.Probes{Resident: host.Resident, Heap: goheap.Size, Mark: highwater.Read, Host: host.Read}
		if err == nil {
			o.probes.Host = w.Read
		}
	}
	return o.probes.Host()
}

func (c *Controller) logStart(mem host.Memory, hostErr error) {
	s := c.engine.Stats()
	c.log.Info("memory budget initialized", "total_budget", size.Format(s.Total),
		"max_partitions_in_budget", c.maxPartitions(s.Total),
		"total_bytes", s.Total, "urgent_reserve", size.Format(s.Reserve), "adaptive", c.cfg.Adaptive)
	for _, warning := range slices.Concat(c.cfg.Warnings, mem.Notes) {
		c.log.Warn(warning)
	}
	if hostErr != nil {
		c.log.Warn("cannot read what the host allows; total_budget is taken on trust", "error", hostErr)
	} else if s.Total > mem.Limit {
		c.log.Warn("total_budget is above what this process may use",
			"total_budget", size.Format(s.Total), "limit", size.Format(mem.Limit), "source", mem.Source)
	}
	for _, cc := range c.sorted {
		if fit := c.engine.Fit(cc.Circuit); fit.HasSRS {
			c.log.Info("circuit available", "circuit", cc.ID, "partitions_with_pce", fit.With,
				"partitions_without_pce", fit.Without, "uses_pce", fit.UsesPCE)
		}
	}
}

// maxPartitions is cuzk's figure: the budget over one PoRep working set.
func (c *Controller) maxPartitions(total int64) int64 {
	const id = "porep-32g"
	if porep, ok := c.cfg.Circuits[id]; ok {
		return total / porep.WorkingSet
	}
	return total / builtinCircuits()[id].WorkingSet
}

// resized runs under the ledger's lock.
func (c *Controller) resized(total int64) {
	c.total.Store(total)
	if w := c.trace.Load(); w != nil {
		w.Resize(trace.Resize{Budget: total, At: c.engine.Now()})
	}
	c.limitHeap()
}

// limitHeap keeps the runtime's soft limit at the heap's share of the budget.
func (c *Controller) limitHeap() {
	if c.heapLimit != nil {
		c.heapLimit.Set(func() int64 { return c.total.Load() - offheap.Mapped() - c.allocated.Load() })
	}
}

// Budget returns the budget underneath, for the daemon's other memory. Its requests wait in the
// same queue as jobs, and no job of their priority passes them.
func (c *Controller) Budget() *budget.Budget { return (*budget.Budget)(c.engine.Ledger) }

// Close fails the jobs that are waiting with [budget.ErrClosed], stops loads and extractions, and
// frees what is idle. It does not wait for running partitions: what they use is freed when they are
// released, and the error names them. Later calls return nil.
func (c *Controller) Close() error {
	var err error
	c.closing.Do(func() {
		c.stopWatching()
		err = c.engine.Close()
		c.heapLimit.Close()
		c.keeper.Close()
		err = errors.Join(err, c.trace.Load().Close())
	})
	return err
}

func (c *Controller) served(name string) (*served, error) {
	if cc := c.circuits[name]; cc != nil {
		return cc, nil
	}
	id, err := c.cfg.circuit(name)
	return c.circuits[id], err
}

func (c *Controller) addCircuits(o *options) error {
	builtin, err := srsLoader(c.cfg.path(c.cfg.Manifest))
	if err != nil {
		return err
	}
	srsLoaders, srsErr := assign(c.cfg, slices.Insert(o.srs, 0, forCircuits[loader]{value: builtin}))
	pceLoaders, pceErr := assign(c.cfg, slices.Insert(o.pce, 0, forCircuits[loader]{value: pceLoader}))
	extractors, extractorErr := assign(c.cfg, o.extractors)
	if err := cmp.Or(srsErr, pceErr, extractorErr); err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(c.cfg.Circuits)) {
		if err := cmp.Or(srsLoaders[id].check(), pceLoaders[id].check()); err != nil {
			return fmt.Errorf("circuit %q: %w", id, err)
		}
		spec := c.cfg.Circuits[id]
		cc := &served{c: c, spec: spec, extract: extractors[id]}
		cc.srs.init(cc, trace.SRS, spec.SRSFile, spec.SRSSize, srsLoaders[id])
		cc.pce.init(cc, trace.PCE, spec.PCEFile, spec.PCESize, pceLoaders[id])
		cc.Circuit = c.engine.Add(engine.Spec{
			ID: id, WorkingSet: spec.WorkingSet, EarlyRelease: spec.EarlyRelease,
			ExtractionSet: spec.ExtractionSet, Priority: ledger.Priority(spec.Priority),
		}, &cc.srs, &cc.pce)
		cc.srs.entry, cc.pce.entry = &cc.SRS, &cc.PCE
		c.circuits[id], c.sorted = cc, append(c.sorted, cc)
		_ = cc.refresh() // a missing file matters only to the circuit's jobs
	}
	return nil
}
