package admit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"time"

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
	srs, pce resident
	extract  Extractor
	estimate *monitor.Estimate // nil unless adaptive
	counts   circuitCounts

	mu        sync.Mutex
	files     engine.Files // as the scheduler was last told
	corrupt   fs.FileInfo  // the PCE file that is skipped until it changes
	failures  int          // other failures of the PCE, in a row
	restUntil time.Duration
}

const (
	// A PCE that fails this often in a row, as when the disk is full, rests before it is tried
	// again: each try may hold tens of GiB for a minute.
	pceTries = 3
	pceRest  = 10 * time.Minute
)

// refresh looks at the files of whatever is not loaded, and tells the scheduler.
// The error says why the SRS cannot be loaded.
func (cc *served) refresh() error {
	var srsFile, pceFile probed
	if !cc.srs.loaded.Load() {
		srsFile = cc.srs.probe()
	}
	if cc.pce.path != "" && !cc.pce.loaded.Load() {
		pceFile = cc.pce.probe()
	}
	if !srsFile.done && !pceFile.done {
		return nil
	}
	cc.update(func(f *engine.Files) {
		if srsFile.done {
			f.SRSBytes, f.HasSRS = srsFile.bytes, srsFile.err == nil
		}
		if pceFile.done {
			f.PCEBytes, f.PCE = pceFile.bytes, cc.source(pceFile)
		}
	})
	return srsFile.err
}

func (cc *served) source(p probed) engine.Source {
	switch {
	case cc.failures >= pceTries && cc.c.engine.Now() < cc.restUntil:
		return engine.Nowhere
	case p.err == nil && !sameFile(p.info, cc.corrupt):
		return engine.File
	case errors.Is(p.err, fs.ErrNotExist) && cc.extract != nil:
		return engine.Extractor
	}
	return engine.Nowhere
}

// update changes what is known of the files, under the circuit's lock.
func (cc *served) update(change func(*engine.Files)) {
	cc.mu.Lock()
	f := cc.files
	change(&f)
	changed := f != cc.files
	if changed {
		cc.files = f
		cc.c.engine.SetFiles(cc.Circuit, f)
		cc.record()
	}
	cc.mu.Unlock()
	if changed && cc.c.keeper != nil {
		cc.c.recover()
	}
}

// record writes the circuit to the trace. The circuit's lock is held.
func (cc *served) record() {
	cc.c.trace.Load().Circuit(trace.Circuit{
		ID: cc.ID, SRSBytes: cc.files.SRSBytes, PCEBytes: cc.files.PCEBytes,
		WorkingSet: cc.WorkingSet, EarlyRelease: cc.spec.EarlyRelease, ExtractionSet: cc.ExtractionSet,
		Partitions: cc.spec.Partitions, Priority: cc.spec.Priority,
		PCEFile: cc.files.PCE == engine.File, Extractor: cc.extract != nil && cc.pce.path != "",
	})
}

func (c *Controller) startTrace(w io.Writer) {
	s := c.engine.Stats()
	c.trace.Store(trace.NewWriter(w, trace.Header{
		Budget: s.Total, Reserve: s.Reserve, Slots: c.cfg.SynthesisSlots, ConcurrentLoads: c.cfg.MaxConcurrentLoads,
		PCEMode: string(c.cfg.PCE), MinIdle: c.cfg.EvictionMinIdle, MaxBypass: c.cfg.MaxBypass,
	}))
	for _, cc := range c.sorted {
		cc.mu.Lock()
		cc.record()
		cc.mu.Unlock()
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
	l := cc.c.engine
	if err := cc.refresh(); err != nil {
		return err
	}
	w := &ledger.Waiter{Label: "preload", Priority: cc.Priority, Class: &cc.Class, Count: 1}
	if fit := l.Fit(cc.Circuit); fit.UsesPCE && fit.PCE == engine.Extractor {
		w.Priority = min(w.Priority, ledger.Normal) // urgent grants do not wait for room to extract in
	}
	if err := l.Submit(w); err != nil {
		return err
	}
	g, err := l.Next(ctx, w)
	if err != nil {
		l.Cancel(w, err)
		return err
	}
	for i, buffers := range g.Buffers {
		if buffers != nil {
			g.Pool(buffers, i)
		}
	}
	g.Release()
	if l.State(&cc.PCE) != ledger.Loading {
		return nil
	}
	h, err := l.Pin(ctx, &cc.PCE)
	h.Release()
	return err
}

// ErrInUse is wrapped by the error of [Controller.Evict] for an SRS or PCE that is loading or in use.
var ErrInUse = errors.New("in use")

// Evict frees a circuit's PCE and SRS now. The next job loads them again from their files.
func (c *Controller) Evict(circuit string) error {
	cc, err := c.served(circuit)
	if err != nil {
		return err
	}
	for _, e := range []*ledger.Entry{&cc.PCE, &cc.SRS} {
		if !c.engine.Evict(e) {
			err = fmt.Errorf("evicting %q: %w", e.Label, ErrInUse)
		}
	}
	return err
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

// Capacity says, without waiting, how much more of a circuit could start now. It reserves nothing.
// The error is the one that a job would get because the circuit is unknown, too large or has no SRS file.
func (c *Controller) Capacity(circuit string) (Capacity, error) {
	cc, err := c.served(circuit)
	if err != nil {
		return Capacity{}, err
	}
	fileErr := cc.refresh()
	if err := cmp.Or(c.engine.Fits(&ledger.Waiter{Class: &cc.Class, Priority: cc.Priority}), fileErr); err != nil {
		return Capacity{}, fmt.Errorf("circuit %q: %w", cc.ID, err)
	}
	n := c.engine.Vacancies(&cc.Class, cc.Priority, maxQueuedJobs)
	return Capacity{
		Jobs: (n + cc.spec.Partitions - 1) / cc.spec.Partitions, Partitions: n,
		SRSResident: c.engine.State(&cc.SRS) == ledger.Ready,
	}, nil
}
