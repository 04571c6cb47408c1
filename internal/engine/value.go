package engine

import (
	"cmp"
	"slices"

	"github.com/headroom-go/headroom/internal/ledger"
)

// A value is one copy of a circuit's SRS or PCE in memory.
type value struct {
	ledger.Entry
	circuit *Circuit
	kind    Kind
	counted int64 // the charge, as it stands in Engine.loads.bytes
	users   int   // running partitions that are not critical
	// If it is positive, the file may have been replaced during the load, so only jobs before this ticket may use the value.
	outdatedAt int64
	load
}

func (e *Engine) newValue(c *Circuit, kind Kind) *value {
	v := &value{circuit: c, kind: kind}
	v.Ledger, v.Label, v.Priority = e.Ledger, c.ID+" "+kind.String(), c.rank(c.Priority)
	v.Changed = func(failure error) { e.changed(v, failure) }
	c.driver.Bind(kind, &v.Entry)
	return v
}

// changed follows a value's state.
func (e *Engine) changed(v *value, failure error) {
	c := v.circuit
	e.loads.bytes[v.kind] += v.Charged() - v.counted
	v.counted = v.Charged()
	if v != c.values[v.kind] {
		if v.State() == ledger.Absent {
			c.old = slices.DeleteFunc(c.old, func(old *value) bool { return old == v })
		}
		return
	}
	if v.State() == ledger.Absent {
		v.outdatedAt = 0
	}
	if v.underWay && (v.State() == ledger.Ready || v.State() == ledger.Absent) {
		e.loadEnded(v, failure)
	}
	if v.Stuck() {
		e.replace(v)
	}
	if v.State() == ledger.Ready || v.State() == ledger.Absent {
		e.refuseTooLargeOf(c) // the file may no longer be the size of its copy
	}
	e.refile(c)
}

// replace has later partitions load a copy of their own, while v goes as soon as it can.
func (e *Engine) replace(v *value) {
	c, fresh := v.circuit, e.newValue(v.circuit, v.kind)
	fresh.Size, c.values[v.kind], c.old = v.Size, fresh, append(c.old, v)
	e.want(v, false)
	e.tx.Doom(&v.Entry)
	e.refuseTooLargeOf(c)
	e.refile(c)
}

// replaceOutdated replaces what j may not use, and reports whether there was any.
func (e *Engine) replaceOutdated(j *Job) bool {
	for _, v := range j.Circuit.values {
		if v.outdatedAt > 0 && j.ticket.Seq > v.outdatedAt && v.State() == ledger.Ready {
			e.replace(v)
			return true
		}
	}
	return false
}

// Evict frees c's PCE and SRS, and waits a moment for that. It returns the label of one that it could not
// free. That one goes once it can, and if it is loading or pinned, later jobs do not get it.
func (e *Engine) Evict(c *Circuit) (busy string, overdue error) {
	defer e.Lock().Unlock()
	var asked []*ledger.Entry
	for _, v := range append(slices.Clone(c.old), c.values[PCE], c.values[SRS]) {
		switch {
		case v.State() == ledger.Absent, v.Owner == nil:
		case v.underWay:
			busy, v.outdatedAt = v.Label, cmp.Or(v.outdatedAt, e.tx.Ticket(ledger.Normal).Seq)
		case !v.InUse():
			e.tx.Doom(&v.Entry)
			asked = append(asked, &v.Entry)
		case v == c.values[v.kind]:
			e.replace(v)
			fallthrough
		default:
			busy = v.Label
		}
	}
	for len(asked) > 0 {
		answered := func(entry *ledger.Entry) bool { return entry.State() != ledger.Leaving }
		if !e.tx.Await(func() bool { return slices.ContainsFunc(asked, answered) }) {
			return asked[0].Label, ledger.Overdue(asked)
		}
		i := slices.IndexFunc(asked, answered)
		if asked[i].Doomed() {
			busy = asked[i].Label
		}
		asked = slices.Delete(asked, i, i+1)
	}
	return busy, nil
}
