package sim

import (
	"context"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
)

// loadRate is the bytes a second that the loads in flight share.
const loadRate = 3 * size.GiB

// A circuit is a Circuit as one machine serves it.
type circuit struct {
	*Circuit
	m      *machine
	index  int
	served *engine.Circuit

	estimate *adapt.Estimate // nil unless adaptive
	running  int             // partitions
}

// A file plays the loader of an SRS or a PCE.
type file struct {
	m        *machine
	c        *circuit
	kind     engine.Kind
	entry    *ledger.Entry
	measured []time.Duration
	count    *int // the result's counter of such loads

	resident int64 // what an SRS really takes now
	loads    int
	evicted  bool
}

type disk struct {
	*share
	underWay  []*load
	reloading int
	instant   bool // loads are those of a warm start
}

// A load is a read or an extraction that is under way.
type load struct {
	ctx    context.Context
	cancel func()
}

func (m *machine) addCircuit(i int) {
	c := &circuit{Circuit: &m.s.Circuits[i], m: m, index: i}
	files := c.Files
	if files.PCE == engine.Extractor && (m.extracted[i] || c.Warm) {
		files.PCE = engine.File
	}
	spec := c.Spec
	if c.Auto {
		spec.WorkingSet = engine.Unsized
	}
	c.served = m.engine.Add(spec, files, c)
	m.watch(c)
	c.publishKey()
	m.circuits = append(m.circuits, c)
}

func (c *circuit) measuresKey() bool { return c.Auto && c.MeasuredSRS }

// statedKey is the size of c's SRS as the daemon is told it, or 0 if it must measure that.
func (c *circuit) statedKey() int64 {
	if c.measuresKey() {
		return 0
	}
	return c.SRSBytes
}

// publishKey tells the engine what the daemon knows of an SRS that it must measure, and returns that.
func (c *circuit) publishKey() adapt.Footprint {
	if !c.measuresKey() {
		return adapt.Footprint{Kept: c.SRSBytes}
	}
	e := c.m.engine
	s := e.Stats()
	known := c.estimate.KeyToCharge(s.Total-s.Reserve, e.Now()).Footprint(c.KeyFileBytes, 0, false)
	e.UpdateFiles(c.served, func(f *engine.Files) {
		f.SRSBytes = known.Kept
		f.Scratch[engine.SRS] = known.Peak - known.Kept
		f.MeasureSRS = known.Guessed
	})
	return known
}

// Bind implements [engine.Driver].
func (c *circuit) Bind(kind engine.Kind, e *ledger.Entry) {
	f := &file{m: c.m, c: c, kind: kind, entry: e, measured: c.SRSLoads, count: &c.m.SRSLoads}
	e.Owner = f
	if kind == engine.PCE {
		f.measured = c.PCELoads
		f.count = &c.m.PCELoads
	}
}

// Fetch is never called: every file is there.
func (*circuit) Fetch(engine.Kind) {}

// warm preloads the warm circuits in no time, as far as that evicts nothing.
func (m *machine) warm() {
	m.disk.instant = true
	var inReserve int64 // used, and also counted in a circuit's Least
	for _, critical := range [...]bool{true, false} {
		for _, c := range m.circuits {
			if !c.Warm || (c.Priority == ledger.Critical) != critical {
				continue
			}
			fit, stats := m.engine.Fit(c.served), m.engine.Stats()
			if fit.UsesPCE {
				fit.Least += fit.PCEBytes
			}
			preload := &engine.Job{Circuit: c.served, Priority: c.Priority, Waker: nobody{}}
			if fit.Least <= stats.Total-stats.Used+min(stats.Reserve, inReserve) && m.engine.Submit(preload) == nil {
				m.clock.Advance(0)
				m.engine.Stop(preload, context.Canceled)
			}
			if critical {
				inReserve = m.engine.Stats().Used
			}
		}
	}
	m.disk.instant = false
}

type nobody struct{}

func (nobody) Wake() {}

// Load implements [ledger.Owner].
func (f *file) Load(ctx context.Context) {
	switch m := f.m; {
	case m.disk.instant:
		f.allocate()
		f.finish(nil)
	case f.kind == engine.PCE && m.engine.Extracting(f.c.served):
		f.extract(ctx)
	default:
		f.read(ctx)
	}
}

func (f *file) isMeasured() bool { return f.kind == engine.SRS && f.c.measuresKey() }

func (f *file) setResident(n int64) {
	if f.kind == engine.SRS {
		f.m.monitor.keys += n - f.resident
		f.resident = n
	}
}

// allocate begins a read, which takes all that it will at once.
func (f *file) allocate() {
	m := f.m
	if f.isMeasured() {
		m.monitor.adapter.BeginLoad(f.c.estimate, m.clock.Now())
	}
	f.setResident(f.c.SRSBytes + f.c.Scratch[engine.SRS])
}

// finish ends a load as a daemon does: it frees the scratch, and charges what the value takes.
func (f *file) finish(err error) {
	m, c := f.m, f.c
	m.monitor.changed = true
	if f.isMeasured() {
		m.sample()
		f.setResident(c.SRSBytes)
		m.sample()
		m.monitor.adapter.EndLoad(c.estimate, err == nil, m.clock.Now())
	}
	if err == nil && f.kind == engine.SRS {
		f.setResident(c.SRSBytes)
		err = f.entry.Refit(c.publishKey().Kept)
	}
	if err != nil {
		f.setResident(0)
	}
	f.entry.Finish(err)
}

// begin notes a load, and returns the function that ends it. If ctx ends first, stop is called instead.
func (f *file) begin(ctx context.Context, stop func()) (end func()) {
	d, l := &f.m.disk, &load{ctx: ctx}
	finish := func(err error) {
		d.underWay = slices.DeleteFunc(d.underWay, func(other *load) bool { return other == l })
		f.finish(err)
	}
	l.cancel = func() {
		stop()
		finish(ctx.Err())
	}
	d.underWay = append(d.underWay, l)
	return func() { finish(nil) }
}

// stopCancelled plays loaders that watch their contexts.
func (d *disk) stopCancelled() {
	for i := 0; i < len(d.underWay); i++ {
		if l := d.underWay[i]; l.ctx.Err() != nil {
			l.cancel()
			i = -1
		}
	}
}

func (f *file) extract(ctx context.Context) {
	m := f.m
	m.Extractions++
	var stop func()
	end := f.begin(ctx, func() { stop() })
	stop = m.clock.After(f.c.Extraction, func() {
		m.extracted[f.c.index] = true
		_ = f.entry.Confirm(f.c.PCEBytes) // it only shrinks
		end()
	})
}

func (f *file) read(ctx context.Context) {
	d, reloads := &f.m.disk, 0
	*f.count++
	if f.evicted {
		reloads = 1
	}
	f.m.Reloads += reloads
	d.reloading += reloads
	alone := Clamp(float64([...]int64{f.c.SRSBytes, f.c.PCEBytes}[f.kind]) / loadRate * float64(time.Second))
	if n := len(f.measured); n > 0 {
		// The last is the best guess for further ones: the first may have had a cold page cache.
		alone = f.measured[min(f.loads, n-1)]
	}
	f.loads++
	f.allocate()
	t := new(task)
	end := f.begin(ctx, func() {
		d.reloading -= reloads
		d.abandon(t)
	})
	t.then = func() {
		d.reloading -= reloads
		end()
	}
	d.start(t, alone)
}

// Evict implements [ledger.Owner].
func (f *file) Evict() bool {
	f.m.Evictions++
	f.evicted = true
	f.setResident(0)
	return true
}
