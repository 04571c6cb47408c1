package engine

import "github.com/headroom-go/headroom/internal/ledger"

// kept is the room that less urgent jobs must leave for jobs that wait for a load.
// Their partitions would otherwise fill the machine meanwhile, and could hold it for hours.
type kept struct {
	bytes, pad int64
	slots      int
}

// add adds other to k, or with sign -1 takes it out.
func (k *kept) add(other kept, sign int) {
	k.bytes += int64(sign) * other.bytes
	k.pad += int64(sign) * other.pad
	k.slots += sign * other.slots
}

// keepRoom keeps one partition's room for a lane that waits for the load v, which may be nil.
func (e *Engine) keepRoom(ln *lane, v *value) {
	lv, class := e.level(ln.priority), classOf(ln.priority)
	lv.kept.add(ln.kept, -1)
	ln.kept = kept{}
	if v == nil || v.age >= late || !class.keepsRoom {
		return
	}
	j := ln.jobs.Min()
	ln.kept.bytes = j.workingSet()
	if !j.measured() {
		excess, pad := ln.circuit.caution(j.workingSet(), j)
		ln.kept.bytes += excess
		ln.kept.pad = pad
	}
	if class.needsSlot {
		ln.kept.slots = 1
	}
	lv.kept.add(ln.kept, 1)
}

// keptFrom is what work of priority p must leave.
func (e *Engine) keptFrom(p ledger.Priority) (sum kept) {
	for above := p + 1; above <= ledger.Reserved; above++ {
		sum.add(e.level(above).kept, 1)
	}
	return sum
}
