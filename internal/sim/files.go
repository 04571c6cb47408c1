package sim

import (
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
)

// loadRate is the bytes a second that the loads in flight share.
const loadRate = 3 * size.GiB

// A circuit is a Circuit as one machine serves it.
type circuit struct {
	*Circuit
	index    int
	served   *engine.Circuit
	srs, pce file
}

// A file plays the loader of an SRS or a PCE.
type file struct {
	m        *machine
	c        *circuit
	entry    *ledger.Entry
	bytes    int64
	measured []time.Duration
	count    *int // the result's counter of such loads

	charged int64
	loads   int
	evicted bool
	instant bool // its next load is that of a warm start
}

type disk struct {
	*share
	turns     int     // loads in flight that count against Scenario.Loads
	waiting   []*file // for a turn
	reloading int
}

func (m *machine) addCircuit(i int) {
	c := &circuit{Circuit: &m.s.Circuits[i], index: i}
	c.served = m.engine.Add(c.Spec, &c.srs, &c.pce)
	c.srs = file{m: m, c: c, entry: &c.served.SRS, bytes: c.SRSBytes, measured: c.SRSLoads, count: &m.SRSLoads}
	c.pce = file{m: m, c: c, entry: &c.served.PCE, bytes: c.PCEBytes, measured: c.PCELoads, count: &m.PCELoads}
	m.circuits = append(m.circuits, c)
	m.setFiles(c)
}

func (m *machine) setFiles(c *circuit) {
	files := c.Files
	if files.PCE == engine.Extractor && (m.extracted[c.index] || c.Warm) {
		files.PCE = engine.File
	}
	m.engine.SetFiles(c.served, files)
}

// warm loads in no time what the warm circuits would use, as far as that evicts nothing.
func (m *machine) warm() {
	for _, critical := range [...]bool{true, false} {
		for _, c := range m.circuits {
			if c.Warm && (c.Priority == ledger.Critical) == critical && c.srs.preload() && m.engine.Fit(c.served).UsesPCE {
				c.pce.preload()
			}
		}
	}
}

func (f *file) preload() bool {
	l := f.m.engine
	room, ok := l.TryAcquire(f.bytes)
	room.Release()
	w := &ledger.Waiter{Need: f.entry}
	if !ok || l.Submit(w) != nil {
		return false
	}
	f.instant = true
	f.m.clock.Advance(0)
	g, ok, _ := l.Take(w)
	g.Release()
	return ok
}

// Load implements [ledger.Owner].
func (f *file) Load(how ledger.Load) {
	m := f.m
	f.charged = f.bytes
	switch {
	case f.instant:
		f.instant = false
		m.engine.Loaded(f.entry)
		return
	case how.Build:
		m.Extractions++
		m.clock.At(m.clock.Now()+f.c.Extraction, func() {
			m.extracted[f.c.index] = true
			m.setFiles(f.c)
			m.engine.Refit(f.entry, f.bytes) // it only shrinks
			m.engine.Loaded(f.entry)
		})
		return
	}
	*f.count++
	if f.evicted {
		m.Reloads++
		m.disk.reloading++
	}
	if how.Urgent {
		f.read(func() {})
		return
	}
	m.disk.waiting = append(m.disk.waiting, f)
	m.feedDisk()
}

func (m *machine) feedDisk() {
	for d := &m.disk; d.turns < m.s.Loads && len(d.waiting) > 0; d.waiting = d.waiting[1:] {
		d.turns++
		d.waiting[0].read(func() {
			d.turns--
			m.feedDisk()
		})
	}
}

func (f *file) read(then func()) {
	alone := clamp(float64(f.bytes) / loadRate * float64(time.Second))
	if n := len(f.measured); n > 0 {
		// The last is the best guess for further ones: the first may have had a cold page cache.
		alone = f.measured[min(f.loads, n-1)]
	}
	f.loads++
	f.m.disk.start(&task{then: func() {
		if f.evicted {
			f.m.disk.reloading--
		}
		f.m.engine.Loaded(f.entry)
		then()
	}}, alone)
}

// Evict implements [ledger.Owner].
func (f *file) Evict() bool {
	f.m.Evictions++
	f.charged, f.evicted = 0, true
	return true
}
