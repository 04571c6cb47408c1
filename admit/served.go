package admit

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/trace"
)

// served is a circuit as a controller runs it.
type served struct {
	*engine.Circuit
	c       *Controller
	spec    Circuit
	files   [2]file // by engine.Kind
	extract Extractor
	ctx     context.Context // ends when it is removed
	cancel  context.CancelFunc
	counts  circuitCounts

	// These are zero unless adaptive.
	estimate  *adapt.Estimate              // under the monitor's lock
	use       atomic.Pointer[adapt.Memory] // as it was last recorded
	unsettled atomic.Bool

	recording sync.Mutex // keeps its trace records in order
}

// survey takes a first look at every circuit's files, a few at a time. If none of those
// answers, it leaves the rest to their first jobs.
func (c *Controller) survey() {
	const atOnce = 16
	reads := semaphore.NewWeighted(atOnce)
	for _, cc := range c.circuits.sorted() {
		ctx, cancel := context.WithTimeout(context.Background(), callPatience*3/4)
		err := reads.Acquire(ctx, 1)
		cancel()
		if err != nil {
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
	return cc.files[engine.SRS].toLookAt().callBeside(ctx, cc.files[engine.PCE].toLookAt())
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
	var use adapt.Memory
	if known := cc.use.Load(); known != nil {
		use = *known
	}
	var measured int64
	if use.Measured > use.WorkingSet {
		measured = use.Measured
	}
	var keyFile int64
	if files.MeasuredSRS {
		keyFile = files.KeyFileBytes
	}
	cc.c.trace.Load().Circuit(trace.Circuit{
		ID: cc.ID, SRSBytes: files.SRSBytes, PCEBytes: files.PCEBytes,
		WorkingSet: max(cc.workingSet(), 1), Auto: cc.WorkingSet == Auto, GPUMemory: cc.GPUMemory,
		EarlyRelease: min(cc.EarlyRelease, cc.workingSet()), ExtractionSet: cmp.Or(cc.ExtractionSet, cc.workingSet()),
		Partitions: cc.spec.Partitions, Priority: cc.spec.Priority, KeepLoaded: cc.KeepLoaded,
		PCEFile: files.PCE == engine.File, Extractor: cc.extract != nil && cc.spec.PCEFile != "",
		SRSFileBytes: keyFile, Measured: measured, Settled: cc.c.monitor != nil && (use.Auto && use.Settled || !cc.unsettled.Load()),
	})
}

func (c *Controller) startTrace(w io.Writer) {
	s := c.engine.Stats()
	c.trace.Store(trace.NewWriter(w, trace.Header{
		Budget: s.Total, Reserve: s.Reserve, AutoReserve: c.cfg.UrgentReserve == Auto,
		Slots: c.cfg.SynthesisSlots, ConcurrentLoads: c.cfg.MaxConcurrentLoads,
		PCEMode: string(c.cfg.PCE), MinIdle: c.cfg.EvictionMinIdle, MaxBypass: c.cfg.MaxBypass,
		PreemptAfter:  min(c.cfg.PreemptAfter, 365*24*time.Hour), // a reader refuses "for ever"
		UnloadAfter:   min(c.cfg.UnloadAfter, 365*24*time.Hour),
		MaxQueuedJobs: c.cfg.MaxQueuedJobs % maxQueuedJobs, // The default is left out.

		Adaptive: c.monitor != nil, GPUs: c.cfg.GPUs, GPUMemory: c.cfg.GPUMemory, GPUQueueDepth: c.cfg.MaxGPUQueueDepth,
		GPUWorkers: c.cfg.GPUWorkers,
	}))
	for _, cc := range c.circuits.sorted() {
		cc.recordNow()
	}
}

func (cc *served) recordNow() {
	cc.recording.Lock()
	defer cc.recording.Unlock()
	cc.record(cc.c.engine.Fit(cc.Circuit).Files)
}

// workingSet is 0 if it is Auto, and has not been measured.
func (cc *served) workingSet() int64 {
	if use := cc.use.Load(); use != nil {
		return use.WorkingSet
	}
	return cc.WorkingSet
}

// refusal returns why a job cannot run, if it cannot. Being too large goes before a missing file, as finding it would not help.
func (cc *served) refusal(ctx context.Context, j *engine.Job, fileErr error) error {
	if fileErr != nil && !errors.Is(fileErr, fs.ErrNotExist) {
		return fileErr
	}
	return cmp.Or(cc.fits(ctx, j), fileErr)
}

// fits returns the error for a job that can never fit, unless the host's limit has just been raised far enough.
func (cc *served) fits(ctx context.Context, j *engine.Job) error {
	e := cc.c.engine
	if e.Fits(cc.Circuit, j.WorkingSet, j.Priority) == nil {
		return nil
	}
	_ = cc.c.sizing.limit.call(ctx)
	return e.Fits(cc.Circuit, j.WorkingSet, j.Priority)
}
