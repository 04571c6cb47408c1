package engine

import (
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// A Phase says when a partition gives a set of buffers back. Its circuit has a pool for each.
type Phase uint8

// The phases.
const (
	Early Phase = iota // at ProveStarted
	Late               // at Free
)

// Buffers is part of a working set that stays charged after its partition, for the circuit's next to take over.
type Buffers struct {
	Owner ledger.Owner // frees them; its Load is never called
	Bytes int64

	entry  ledger.Entry
	inPool heap.Node[*Buffers]
}

func (b *Buffers) size() int64 {
	if b == nil {
		return 0
	}
	return b.Bytes
}

// pool moves b's bytes, if there are any, from p to an idle entry, and returns how many that was.
func (p *Partition) pool(phase Phase, b *Buffers) int64 {
	if b.size() == 0 {
		return 0
	}
	e, c := p.engine, p.job.Circuit
	b.entry = ledger.Entry{Ledger: e.Ledger, Label: c.ID + " pooled buffers", Owner: b.Owner, Size: b.Bytes, Cheap: true}
	if p.job.ticket.Priority == ledger.Reserved {
		b.entry.Priority = ledger.Reserved
	}
	b.entry.Changed = func(error) {
		if b.entry.State().Usable() {
			c.pools[phase].Put(&b.inPool, b, -e.tx.Ticket(ledger.Normal).Seq)
		} else {
			b.inPool.Remove()
		}
	}
	e.tx.Convert(p.hold, &b.entry)
	p.note(-b.Bytes, 0)
	if c.removed != nil {
		e.tx.MarkForEviction(&b.entry)
	}
	return b.Bytes
}

// adoptBuffers lets pooled buffers pay for part of the working set. Those that lie in the reserve
// cannot pay for other work, which would then eat into it.
func (r *request) adoptBuffers() {
	uncovered := r.workingSet
	for phase := range r.circuit.pools {
		b := r.circuit.pools[phase].Min()
		if b == nil || b.Bytes > uncovered || b.entry.Priority > max(r.Priority, ledger.Normal) {
			continue
		}
		r.buffers[phase] = b
		r.Keep[2+phase] = &b.entry
		r.Bytes -= b.Bytes
		uncovered -= b.Bytes
	}
}
