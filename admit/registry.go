package admit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/config"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/text"
)

// maxCircuits bounds what AddCircuit adds, and with it the status, the metrics and a trace.
const maxCircuits = 10_000

// mostCompared is how many IDs an unknown name is compared with, for a hint. A server
// that adds each circuit when a job of it fails would otherwise take quadratic time.
const mostCompared = 100

// A registry is the circuits that a controller serves.
type registry struct {
	srs, pce   choices[loader]
	extractors choices[Extractor]

	mu       sync.RWMutex
	byID     map[string]*served
	byFold   map[string]*served
	critical map[*served]bool
}

func (c *Controller) served(name string) (*served, error) {
	r := &c.circuits
	r.mu.RLock()
	cc := r.byID[name]
	if cc == nil {
		cc = r.byFold[text.Fold(name)]
	}
	known := len(r.byID)
	r.mu.RUnlock()
	if cc != nil {
		return cc, nil
	}
	if known > mostCompared {
		return nil, fmt.Errorf("%w %q: it is none of the %d known ones", ErrUnknownCircuit, name, known)
	}
	var ids []string
	for _, cc := range r.sorted() {
		ids = append(ids, cc.ID)
	}
	return nil, unknownCircuit(name, ids)
}

func (r *registry) sorted() []*served {
	r.mu.RLock()
	all := slices.Collect(maps.Values(r.byID))
	r.mu.RUnlock()
	slices.SortFunc(all, func(a, b *served) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

func (r *registry) criticals() []*served {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Keys(r.critical))
}

// init takes the loaders from the options.
func (r *registry) init(cfg Config, o *options) error {
	ownSRSLoader, err := srsLoader(cfg.path(cfg.Manifest))
	if err != nil {
		return err
	}
	r.byID = map[string]*served{}
	r.byFold = map[string]*served{}
	r.critical = map[*served]bool{}
	r.srs.all = ownSRSLoader
	r.pce.all = pceLoader
	for _, choice := range slices.Concat(o.srs, o.pce) {
		if err := choice.value.check(); err != nil {
			return err
		}
	}
	return cmp.Or(r.srs.apply(cfg, o.srs), r.pce.apply(cfg, o.pce), r.extractors.apply(cfg, o.extractors))
}

// AddCircuit adds a circuit while the controller runs, up to 10,000 in all. It is served by the
// loaders that were given for all circuits. Its Partitions may be 0 for 1.
// Adding the same circuit again does nothing; another under the same ID is an error.
func (c *Controller) AddCircuit(id string, spec Circuit) error {
	spec.Partitions = cmp.Or(spec.Partitions, 1)
	key := config.Key("circuits", id)
	if err := c.cfg.checkCircuit(id, spec); err != nil {
		return err
	}
	r := &c.circuits
	r.mu.Lock()
	cc := r.byFold[text.Fold(id)]
	var err error
	switch {
	case c.closing.Load():
		err = fmt.Errorf("%s: %w", key, budget.ErrClosed)
	case cc != nil && cc.ID != id:
		err = config.TwinKeys(config.Key("circuits", cc.ID), key)
	case cc != nil && cc.spec != spec:
		err = fmt.Errorf("%s exists with other settings; remove it first", key)
	case cc == nil && len(r.byID) >= maxCircuits:
		err = fmt.Errorf("%s: there are already %d circuits, which is the limit; remove one first", key, len(r.byID))
	}
	if cc != nil || err != nil {
		r.mu.Unlock()
		return err
	}
	cc = c.add(id, spec)
	cc.recordNow()
	r.mu.Unlock()
	_ = cc.refresh(context.Background()) // a missing file matters only to the circuit's jobs
	return nil
}

// add is called with the registry locked.
func (c *Controller) add(id string, spec Circuit) *served {
	r := &c.circuits
	cc := &served{c: c, spec: spec, extract: r.extractors.of(id)}
	cc.ctx, cc.cancel = context.WithCancel(c.engine.Context())
	cc.files[engine.SRS].init(cc, engine.SRS, spec.SRSFile, spec.SRSMemory, r.srs.of(id))
	cc.files[engine.PCE].init(cc, engine.PCE, spec.PCEFile, spec.PCEMemory, r.pce.of(id))
	if key := c.keeper.Circuit(id).Key; key != (adapt.Key{}) && cc.files[engine.SRS].loader.measures() {
		key.Reported = true // An earlier release did not say so.
		cc.files[engine.SRS].reported = key
	}
	files := engine.Files{SRSBytes: cmp.Or(spec.SRSMemory, spec.SRSSize)}
	if spec.PCEFile != "" {
		files.PCEBytes = cmp.Or(spec.PCEMemory, spec.PCESize)
	}
	cc.Circuit = c.engine.Add(engine.Spec{
		ID: id, WorkingSet: spec.WorkingSet, EarlyRelease: spec.EarlyRelease, ExtractionSet: spec.ExtractionSet,
		Priority: ledger.Priority(spec.Priority), GPUMemory: spec.GPUMemory, Keyless: spec.SRSFile == "", KeepLoaded: spec.KeepLoaded,
	}, files, cc)
	c.monitor.watch(cc)
	r.byID[id] = cc
	r.byFold[text.Fold(id)] = cc
	if spec.Priority == budget.Critical {
		r.critical[cc] = true
	}
	return cc
}

// RemoveCircuit removes a circuit. Its running partitions go on to their end, and what its jobs still
// wait for fails with [ErrUnknownCircuit]. Its SRS, PCE and pooled buffers are freed as soon as they are idle.
func (c *Controller) RemoveCircuit(id string) error {
	cc, err := c.served(id)
	if err != nil {
		return err
	}
	r := &c.circuits
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byID[cc.ID] == cc {
		delete(r.byID, cc.ID)
		delete(r.byFold, text.Fold(cc.ID))
		delete(r.critical, cc)
		c.engine.Remove(cc.Circuit, fmt.Errorf("%w %q: it has been removed", ErrUnknownCircuit, cc.ID))
		cc.cancel()
		c.monitor.forget(cc)
	}
	return nil
}
