package admit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/monitor"
	"github.com/headroom-go/headroom/internal/trace"
)

// served is a circuit as a controller runs it.
type served struct {
	*engine.Circuit
	c        *Controller
	spec     Circuit
	files    [2]file // by engine.Kind
	extract  Extractor
	estimate *monitor.Estimate // nil unless adaptive
	counts   circuitCounts

	recording sync.Mutex // keeps its trace records in order
}

func (c *Controller) served(name string) (*served, error) {
	if cc := c.circuits[name]; cc != nil {
		return cc, nil
	}
	id, err := c.cfg.circuit(name)
	return c.circuits[id], err
}

func (c *Controller) addCircuits(o *options) error {
	ownSRSLoader, err := srsLoader(c.cfg.path(c.cfg.Manifest))
	if err != nil {
		return err
	}
	srsLoaders, srsErr := assign(c.cfg, slices.Insert(o.srs, 0, forCircuits[loader]{value: ownSRSLoader}))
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
		cc.files[engine.SRS].init(cc, engine.SRS, spec.SRSFile, srsLoaders[id])
		cc.files[engine.PCE].init(cc, engine.PCE, spec.PCEFile, pceLoaders[id])
		files := engine.Files{SRSBytes: spec.SRSSize}
		if spec.PCEFile != "" {
			files.PCEBytes = spec.PCESize
		}
		cc.Circuit = c.engine.Add(engine.Spec{
			ID: id, WorkingSet: spec.WorkingSet, EarlyRelease: spec.EarlyRelease,
			ExtractionSet: spec.ExtractionSet, Priority: ledger.Priority(spec.Priority),
		}, files, func(kind engine.Kind, e *ledger.Entry) { cc.files[kind].bind(e) })
		c.circuits[id], c.sorted = cc, append(c.sorted, cc)
		if spec.Priority == budget.Critical {
			c.critical = append(c.critical, cc)
		}
	}
	return nil
}

// survey takes a first look at every circuit's files, a few at a time. If none of those
// answers, it leaves the rest to their first jobs.
func (c *Controller) survey() {
	const atOnce = 16
	reads := semaphore.NewWeighted(atOnce)
	for _, cc := range c.sorted {
		ctx, cancel := context.WithTimeout(context.Background(), inquiryPatience*3/4)
		err := reads.Acquire(ctx, 1)
		if cancel(); err != nil {
			break
		}
		go func() {
			defer reads.Release(1)
			_ = cc.refresh(context.Background()) // a missing file matters only to the circuit's jobs
		}()
	}
	_ = reads.Acquire(context.Background(), atOnce)
}

// refresh looks at the files of whatever is not loaded. The error says why the SRS cannot be, or is errNoAnswer.
func (cc *served) refresh(ctx context.Context) error {
	return inquire(ctx, cc.files[engine.SRS].toLookAt(), cc.files[engine.PCE].toLookAt())
}

// update changes what the engine knows of the files.
func (cc *served) update(change func(*engine.Files)) {
	cc.recording.Lock()
	files, changed := cc.c.engine.UpdateFiles(cc.Circuit, change)
	if changed {
		cc.record(files)
	}
	cc.recording.Unlock()
	if changed && cc.c.opened.Load() {
		cc.c.fitTotal(cc)
	}
}

func (cc *served) record(files engine.Files) {
	cc.c.trace.Load().Circuit(trace.Circuit{
		ID: cc.ID, SRSBytes: files.SRSBytes, PCEBytes: files.PCEBytes,
		WorkingSet: cc.WorkingSet, EarlyRelease: cc.spec.EarlyRelease, ExtractionSet: cc.ExtractionSet,
		Partitions: cc.spec.Partitions, Priority: cc.spec.Priority,
		PCEFile: files.PCE == engine.File, Extractor: cc.extract != nil && cc.spec.PCEFile != "",
	})
}

func (c *Controller) startTrace(w io.Writer) {
	s := c.engine.Stats()
	c.trace.Store(trace.NewWriter(w, trace.Header{
		Budget: s.Total, Reserve: s.Reserve, Slots: c.cfg.SynthesisSlots, ConcurrentLoads: c.cfg.MaxConcurrentLoads,
		PCEMode: string(c.cfg.PCE), MinIdle: c.cfg.EvictionMinIdle, MaxBypass: c.cfg.MaxBypass,
	}))
	for _, cc := range c.sorted {
		cc.recording.Lock()
		cc.record(c.engine.Fit(cc.Circuit).Files)
		cc.recording.Unlock()
	}
}

// Preload loads a circuit's SRS now, and its PCE if jobs would use it, extracting that if need be.
// It waits its turn as a job of one partition does. What it loads can be evicted like anything idle.
func (c *Controller) Preload(ctx context.Context, circuit string) error {
	cc, err := c.served(circuit)
	if err != nil {
		return err
	}
	if err := cc.preload(ctx); err != nil {
		return fmt.Errorf("preloading %q: %w", cc.ID, err)
	}
	return nil
}

func (cc *served) preload(ctx context.Context) error {
	e, h := cc.c.engine, &Handle{cc: cc}
	h.job = engine.Job{ID: "preload", Circuit: cc.Circuit, Priority: cc.Priority, Waker: (*waker)(h)}
	if err := h.enqueue(ctx, cc.refresh(ctx)); err != nil {
		return err
	}
	if _, err := h.take(ctx); !engine.Done(err) {
		e.Stop(&h.job, err)
		return err
	}
	load := e.PCELoad(cc.Circuit)
	if load == nil {
		return nil
	}
	select {
	case <-load.Ended:
		return load.Err
	case <-ctx.Done():
		return ctx.Err()
	case <-e.Context().Done():
		return budget.ErrClosed
	}
}

// ErrInUse is wrapped by the error of [Controller.Evict] for an SRS or PCE that it could not free now.
var ErrInUse = errors.New("in use")

// Evict frees a circuit's PCE and SRS now. The next job loads them again from their files.
//
// One that is loading or in use stays for those who have it, but later jobs get a new one.
// One whose [Loader.TryClose] misses stays usable, and is tried again until it goes.
// Evict waits two seconds at most for a loader.
func (c *Controller) Evict(circuit string) error {
	cc, err := c.served(circuit)
	if err != nil {
		return err
	}
	if busy, overdue := c.engine.Evict(cc.Circuit); busy != "" {
		return errors.Join(fmt.Errorf("evicting %q: %w", busy, ErrInUse), overdue)
	}
	return nil
}

// Capacity is what a controller could take on at one moment.
type Capacity struct {
	// Jobs is how many more jobs would have a partition start at once, each after the one before has started all of its own.
	Jobs int `json:"jobs"`
	// Partitions is how many partitions would start at once, counting what they would evict.
	Partitions int `json:"partitions"`
	// SRSResident is whether they would start without loading the SRS.
	SRSResident bool `json:"srs_resident"`
}

// Capacity says, without waiting for room, how much more of a circuit could start now. It reserves nothing.
// The error is the one that a job would get because the circuit is unknown or too large, or its SRS file
// is missing or damaged. While that file's system does not answer, the capacity is zero.
func (c *Controller) Capacity(circuit string) (Capacity, error) {
	cc, err := c.served(circuit)
	if err != nil {
		return Capacity{}, err
	}
	fileErr := cc.refresh(context.Background())
	if errors.Is(fileErr, errNoAnswer) {
		return Capacity{}, nil
	}
	if err := cc.refusal(context.Background(), cc.Priority, fileErr); err != nil {
		return Capacity{}, fmt.Errorf("circuit %q: %w", cc.ID, err)
	}
	n, resident := c.engine.Vacancies(cc.Circuit, cc.Priority, maxQueuedJobs)
	return Capacity{Jobs: (n + cc.spec.Partitions - 1) / cc.spec.Partitions, Partitions: n, SRSResident: resident}, nil
}

// refusal returns why a job cannot run, if it cannot. Being too large goes before a missing file, as finding it would not help.
func (cc *served) refusal(ctx context.Context, p ledger.Priority, fileErr error) error {
	if fileErr != nil && !errors.Is(fileErr, fs.ErrNotExist) {
		return fileErr
	}
	return cmp.Or(cc.fits(ctx, p), fileErr)
}

// fits returns the error for a job that can never fit, unless the host's limit has just been raised far enough.
func (cc *served) fits(ctx context.Context, p ledger.Priority) error {
	e := cc.c.engine
	if e.Fits(cc.Circuit, p) == nil {
		return nil
	}
	_ = inquire(ctx, cc.c.sizing.limit, nil)
	return e.Fits(cc.Circuit, p)
}
