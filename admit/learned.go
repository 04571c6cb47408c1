package admit

import (
	"maps"
	"slices"

	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/size"
)

// This file takes what package adapt has learnt to the state file, the trace and the log.

// watch starts measuring a circuit, from what the state file remembers of it.
func (m *monitor) watch(cc *served) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if cc.WorkingSet == Auto && m.cleanHeap == 0 {
		// What the daemon's start has left on the heap would be reused, and so go unseen.
		m.c.heap.CollectNow()
		m.cleanHeap = max(m.heap(), 1)
		m.sample()
	}
	remembered := m.c.keeper.Circuit(cc.ID)
	m.circuits[cc.Circuit] = cc
	m.adopt(cc, m.adapter.Watch(cc.Circuit, remembered.Memory, remembered.Key))
}

func (m *monitor) adopt(cc *served, estimate *adapt.Estimate) {
	use := estimate.Memory()
	cc.estimate = estimate
	cc.use.Store(&use)
	cc.unsettled.Store(!estimate.Settled())
	estimate.Apply(m.c.engine)
	m.adapter.ApplyGuess(m.c.engine)
	m.unadvised[cc.ID] = cc
}

func (m *monitor) forget(cc *served) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.save(cc)
	m.adapter.Forget(cc.Circuit)
	delete(m.circuits, cc.Circuit)
	delete(m.unadvised, cc.ID)
}

// follow is called after each sample.
func (m *monitor) follow(out *adapt.Corrections) {
	for _, estimate := range out.Changed {
		m.learned(m.circuits[estimate.Circuit])
	}
	for _, estimate := range out.Keys {
		m.keyCorrected(m.circuits[estimate.Circuit])
	}
	for _, u := range m.last.Uses {
		if cc := m.circuits[u.Circuit]; cc != nil {
			m.unadvised[cc.ID] = cc
		}
	}
}

func (m *monitor) learned(cc *served) {
	if cc == nil {
		return // It has been removed.
	}
	before, use := *cc.use.Load(), cc.estimate.Memory()
	wasUnsettled := cc.unsettled.Swap(!cc.estimate.Settled())
	m.unadvised[cc.ID] = cc
	// Every run gives a slightly different reading, which is not worth a write of its own.
	change := max(use.Measured, use.Children) - max(before.Measured, before.Children)
	moved := max(change, -change) > before.WorkingSet/50
	if moved || wasUnsettled || cc.unsettled.Load() || use.AtOnce != before.AtOnce || use.Settled != before.Settled {
		m.c.keeper.RememberUse(cc.ID, use)
	}
	if !moved {
		return
	}
	cc.use.Store(&use)
	cc.recordNow()
	if before.WorkingSet == 0 {
		m.c.log.Info("working set measured", "circuit", cc.ID, "working_set", size.Format(use.WorkingSet))
	}
}

// close takes a last sample, and saves the readings that were not worth a write by themselves.
func (m *monitor) close() {
	if m == nil {
		return
	}
	m.tick() // What stays resident may be worth advice, and only now do the evictions not blur it.
	m.advise()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, cc := range m.circuits {
		m.save(cc)
	}
}

// save leaves alone a circuit that this process has learnt nothing of, since another may have.
func (m *monitor) save(cc *served) {
	if cc.estimate.HasRun() {
		m.c.keeper.RememberUse(cc.ID, cc.estimate.Memory())
	}
}

// advise logs what has been measured since it last ran, and what to do about it.
func (m *monitor) advise() {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(m.unadvised)) {
		if advice, ok := m.unadvised[id].estimate.Advice(); ok {
			m.logAdvice(id, advice)
		}
	}
	clear(m.unadvised)
	if m.c.reclaim == nil && !m.advisedReclaim && m.native > max(m.c.total.Load()/10, 8*size.MiB) {
		m.advisedReclaim = true
		m.c.log.Warn("memory outside the Go heap stays resident after its work has ended; if malloc keeps it, pass admit.WithReclaim",
			"kept", size.Format(m.native))
	}
}

func (m *monitor) logAdvice(circuit string, a adapt.Advice) {
	log, finding := m.c.log.Warn, "partitions use more than their working set, and are charged for it; "
	switch {
	case a.Seen < a.Stated:
		log = m.c.log.Info
		finding = "partitions use far less than their working set, so fewer run than would fit; "
	case a.Children:
		finding = "child processes use more than their working set, and are charged for it; "
	}
	remedy := "put this in the config"
	if a.FromSum {
		remedy = "put at least this in the config: it is a lower bound, from several partitions' sum"
	}
	log(finding+remedy, "circuit", circuit, "estimate", size.Format(a.Stated), "measured", size.Format(a.Seen), "working_set", a.Setting())
}
