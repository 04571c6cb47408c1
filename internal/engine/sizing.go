package engine

import "github.com/headroom-go/headroom/internal/ledger"

// Unsized is the Spec.WorkingSet of a circuit whose first partition is to be measured.
const Unsized = -1

// sizing is the work that runs alone, so that the process's growth is all its own.
type sizing struct {
	partitions int
	load       *value
}

// SetWorkingSet gives an unsized circuit what its first partition was seen to use.
func (e *Engine) SetWorkingSet(c *Circuit, n int64) {
	defer e.Lock().Unlock()
	c.workingSet = n
	e.replan(c)
}

// alone reports whether p is to be measured: its partition, or the load that it would start.
func (p *request) alone() bool {
	c := p.circuit
	return p.workingSet == 0 || c.files.MeasureSRS && c.values[SRS].State() == ledger.Absent
}

// heldForSizing reports whether p must wait so that it, or other work, is measured alone. Critical
// work does not wait for that, and spoils it, but it runs no two partitions of an unknown size.
func (e *Engine) heldForSizing(p *request) bool {
	if p.Priority >= ledger.Critical {
		return p.workingSet == 0 && p.circuit.partitions.Len() > 0
	}
	v, beside := e.sizing.load, e.running.all
	// Watched partitions spoil no measurement, and work that can be stopped may take its chance beside them.
	if p.job != nil && p.job.Preemptible {
		beside -= e.watched.Partitions
	}
	return e.sizing.partitions > 0 || v != nil && v.age < late || p.alone() && (beside > 0 || e.loads.young > 0)
}
