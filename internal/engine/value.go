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
	wanted  bool  // the engine pins it, for jobs that wait
	// If it is positive, the file may have been replaced during the load, so only jobs before this ticket may use the value.
	outdatedAt int64
	load
	unloading
}

func (e *Engine) newValue(c *Circuit, kind Kind) *value {
	v := &value{circuit: c, kind: kind}
	v.Ledger = e.Ledger
	v.Label = c.ID + " " + kind.String()
	v.Priority = c.rank(c.Priority)
	v.Keep = c.KeepLoaded && kind == SRS && !c.Keyless
	v.Changed = func(failure error) { e.changed(v, failure) }
	v.Prepaid = &v.trial.shared
	c.driver.Bind(kind, &v.Entry)
	return v
}

// changed follows a value's state.
func (e *Engine) changed(v *value, failure error) {
	c := v.circuit
	e.loads.bytes[v.kind] += v.Charged() - v.counted
	e.share.uncover(&v.trial, v.Charged()-v.counted)
	v.counted = v.Charged()
	e.followIdleness(v)
	if v != c.values[v.kind] {
		if v.State() == ledger.Absent {
			c.old = slices.DeleteFunc(c.old, func(old *value) bool { return old == v })
		}
		return
	}
	if v.State() == ledger.Absent {
		v.outdatedAt = 0
	}
	if v.work != idle && !v.State().InLoad() {
		e.loadEnded(v, failure)
	}
	if v.State() == ledger.Stuck {
		e.replace(v)
	}
	if v.Kept() {
		e.refuseAllTooLarge() // The jobs of other circuits must fit beside it from now on.
	}
	if v.State().Usable() || v.State() == ledger.Absent {
		e.refuseTooLargeOf(c) // The file may no longer be the size of its copy.
	}
	e.refile(c)
}

// replace has later partitions load a copy of their own, while v goes as soon as it can.
func (e *Engine) replace(v *value) {
	c := v.circuit
	fresh := e.newValue(c, v.kind)
	fresh.Size = v.Size
	c.values[v.kind] = fresh
	c.old = append(c.old, v)
	e.want(v, false)
	e.tx.MarkForEviction(&v.Entry)
	e.refuseTooLargeOf(c)
	e.refile(c)
}

// replaceOutdated replaces what j may not use, and reports whether there was any.
func (e *Engine) replaceOutdated(j *Job) bool {
	for _, v := range j.Circuit.values {
		if v.outdatedAt > 0 && j.ticket.Seq > v.outdatedAt && v.State().Usable() {
			e.replace(v)
			return true
		}
	}
	return false
}

// Evict has c's PCE and SRS freed. It returns the entries whose owners are asked now, and the label of
// a value that is loading or in use. That one goes once it can, and later jobs do not get it.
func (e *Engine) Evict(c *Circuit) (asked []*ledger.Entry, busy string) {
	defer e.Lock().Unlock()
	for _, v := range append(slices.Clone(c.old), c.values[PCE], c.values[SRS]) {
		switch {
		case v.State() == ledger.Absent, v.Owner == nil:
		case v.work != idle:
			busy = v.Label
			v.outdatedAt = cmp.Or(v.outdatedAt, e.tx.Ticket(ledger.Normal).Seq)
		case !v.InUse():
			e.tx.MarkForEviction(&v.Entry)
			asked = append(asked, &v.Entry)
		case v == c.values[v.kind]:
			busy = v.Label
			e.replace(v)
		default:
			busy = v.Label
		}
	}
	return asked, busy
}
