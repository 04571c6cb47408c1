package admit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/recovery"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/goheap"
	"github.com/headroom-go/headroom/internal/sys/logqueue"
	"github.com/headroom-go/headroom/internal/trace"
)

// mostGPUs is far more than any machine has.
const mostGPUs = 1024

// A Controller admits the partitions of jobs into one budget. Make one with [Open].
type Controller struct {
	cfg      Config
	log      *slog.Logger // through logs
	logs     logqueue.Queue
	engine   *engine.Engine
	circuits registry
	fetches  *fetches
	allocate Allocator // nil for anonymous mappings
	heap     *goheap.Collector
	reclaim  *boundedCall // calls the daemon's, if it has one

	// Each of these is nil when its feature is off.
	trace     atomic.Pointer[trace.Writer]
	monitor   *monitor
	keeper    *recovery.Keeper
	heapLimit *goheap.Limit

	total     atomic.Int64 // the ledger's, readable under its lock
	allocated atomic.Int64 // by the user's allocator
	jobs      atomic.Int64 // submitted so far

	sizing          sizing
	sharing         sharing
	watcher         watcher
	children        children
	opened, closing atomic.Bool
}

// Open returns a controller for cfg. It loads nothing until a job needs it.
func Open(cfg Config, opts ...Option) (*Controller, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	cfg.GPUDevices = slices.Clone(cfg.GPUDevices)
	cfg.GPUs = cmp.Or(cfg.GPUs, len(cfg.GPUDevices))
	cfg.SynthesisSlots = cmp.Or(cfg.SynthesisSlots, defaultSynthesisSlots)
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	c := &Controller{cfg: cfg, fetches: newFetches(), allocate: o.allocate, heap: goheap.NewCollector()}
	c.log = c.logs.Logger(cmp.Or(o.log, slog.Default()))
	defer c.logs.Flush()

	if o.reclaim != nil {
		c.reclaim = c.guardReclaim(o.reclaim)
	}
	if o.probes.host == nil {
		o.probes = realProbes()
	}
	mem, hostErr := o.probes.host()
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
	c.sizing.full = total
	if cfg.TotalBudget == Auto {
		c.sizing.limit = c.followLimit(o.probes.host)
	}
	c.total.Store(total)
	c.engine, err = engine.New(engine.Settings{
		Total: total, Reserve: cfg.UrgentReserve, Mode: engine.Mode(cfg.PCE),
		Slots: cfg.SynthesisSlots, Loads: cfg.MaxConcurrentLoads, MaxJobs: cfg.MaxQueuedJobs,
		MinIdle: cfg.EvictionMinIdle, MaxBypass: cfg.MaxBypass, Reclaim: c.reclaimCredited, Needless: c.reclaimIsNeedless, OnResize: c.resized,
		AfterResize:  c.limitHeap,
		Changed:      c.sharing.changed(cfg),
		PreemptAfter: cfg.PreemptAfter, UnloadAfter: cfg.UnloadAfter,
		GPUs: engine.GPUSettings{Devices: min(cfg.GPUs, mostGPUs), Memory: cfg.GPUMemory, Workers: cfg.GPUWorkers, QueueDepth: cfg.MaxGPUQueueDepth},
	})
	if err != nil {
		return nil, err
	}
	if err := c.circuits.init(cfg, &o); err != nil {
		return nil, err
	}
	if err := c.start(o, margin); err != nil {
		return nil, err
	}
	if err := c.joinSharedBudget(o.probes, margin); err != nil {
		c.heapLimit.Close()
		c.keeper.Close()
		return nil, err
	}
	c.logStart(mem, hostErr)
	c.opened.Store(true)
	c.fitTotal(c.circuits.sorted()...)
	c.monitor.tick() // the first jobs must already see a co-tenant
	if o.trace != nil {
		c.startTrace(o.trace)
	}
	c.startWatching()
	return c, nil
}

// start turns on the features that the config asks for, and adds its circuits.
func (c *Controller) start(o options, margin int64) (err error) {
	cfg := c.cfg
	if cfg.Adaptive {
		c.monitor, err = newMonitor(c, o.probes, margin)
		if err != nil {
			c.log.Warn("adaptive is off: cannot read this process's memory use", "error", err)
			c.cfg.Adaptive = false
		}
		if err := c.cfg.Validate(); err != nil {
			return err
		}
	}
	if cfg.StateFile != "" {
		c.keeper, err = recovery.Open(cfg.StateFile, c.log)
		if err != nil {
			return fmt.Errorf("memory.state_file: %w", err)
		}
	}
	if cfg.GoMemoryLimit {
		c.heapLimit = goheap.NewLimit()
		if c.heapLimit == nil {
			c.log.Info("go_memory_limit is left to the limit that this program already has")
		}
		c.limitHeap()
	}
	c.circuits.mu.Lock()
	for _, id := range slices.Sorted(maps.Keys(cfg.Circuits)) {
		c.add(id, cfg.Circuits[id])
	}
	c.circuits.mu.Unlock()
	c.survey()
	return nil
}

func (c *Controller) logStart(mem host.Memory, hostErr error) {
	s := c.engine.Stats()
	details := []any{"total_budget", size.Format(s.Total)}
	if _, ok := c.cfg.Circuits[porepID]; ok {
		details = append(details, "max_partitions_in_budget", c.maxPartitions(s.Total))
	}
	c.log.Info("memory budget initialized",
		append(details, "total_bytes", s.Total, "urgent_reserve", size.Format(s.Reserve), "adaptive", c.cfg.Adaptive)...)
	for _, warning := range slices.Concat(c.cfg.Warnings, mem.Notes) {
		c.log.Warn(warning)
	}
	if hostErr != nil {
		c.log.Warn("cannot read what the host allows; total_budget is taken on trust", "error", hostErr)
	} else if s.Total > mem.Limit {
		c.log.Warn("total_budget is above what this process may use",
			"total_budget", size.Format(s.Total), "limit", size.Format(mem.Limit), "source", mem.Source)
	}
	const mostLines = 100 // Status has them all
	lines := 0
	for _, cc := range c.circuits.sorted() {
		if fit := c.engine.Fit(cc.Circuit); fit.HasSRS && lines < mostLines {
			lines++
			c.log.Info("circuit available", "circuit", cc.ID, "partitions_with_pce", fit.With,
				"partitions_without_pce", fit.Without, "uses_pce", fit.UsesPCE)
		}
	}
}

const porepID = "porep-32g"

// maxPartitions is cuzk's figure: the budget over one PoRep working set. It is 0 without that circuit.
func (c *Controller) maxPartitions(total int64) int64 {
	c.circuits.mu.RLock()
	cc := c.circuits.byID[porepID]
	c.circuits.mu.RUnlock()
	if cc != nil && cc.workingSet() > 0 {
		return total / cc.workingSet()
	}
	return 0
}

// resized runs under the ledger's lock.
func (c *Controller) resized(total int64) {
	c.total.Store(total)
	if w := c.trace.Load(); w != nil {
		w.Resize(trace.Resize{Budget: total, At: c.engine.Now()})
	}
}

// filesChanged follows the end of a load or an eviction.
func (c *Controller) filesChanged() {
	c.limitHeap()
	if c.monitor != nil {
		c.monitor.filesChanged.Store(true)
	}
}

// limitHeap keeps the runtime's soft limit at the heap's share of the budget. It may stop the world.
func (c *Controller) limitHeap() {
	if c.heapLimit != nil {
		c.heapLimit.Set(func() int64 { return c.total.Load() - c.allocated.Load() })
	}
}

// Budget returns the budget underneath, for the daemon's other memory. Its requests wait in the
// same queue as jobs, and no job of their priority passes them.
func (c *Controller) Budget() *budget.Budget { return (*budget.Budget)(c.engine.Ledger) }

// closeTime is the longest that Close takes, if several things are stuck at once.
const closeTime = 2900 * time.Millisecond

// Close fails the jobs that are waiting with [budget.ErrClosed], stops loads and extractions, and
// frees what is idle. It does not wait for running partitions: what they use is freed when they are
// released, and the error names them. It returns within three seconds, naming any loader that is
// stuck; that one's memory is freed if it ever ends. Later calls return nil.
func (c *Controller) Close() error {
	if c.closing.Swap(true) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTime)
	defer cancel()
	close(c.watcher.quit)
	err := c.engine.Close()
	c.heapLimit.Close()

	ended := make(chan struct{})
	go func() {
		defer close(ended)
		<-c.watcher.done
		c.monitor.close()
		c.sharing.leave(ctx, c.engine)
		c.keeper.Close()
		c.logs.Flush()
	}()
	err = errors.Join(err, c.trace.Load().Close(ctx))
	select {
	case <-ended:
	case <-ctx.Done():
	}
	return err
}

func (c *Controller) closed() bool { return c.engine.Context().Err() != nil }
