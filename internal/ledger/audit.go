package ledger

import (
	"errors"
	"fmt"
)

// Audit recounts everything that the ledger keeps a running sum of, and returns what disagrees.
// It walks the whole ledger, so only tests call it.
func (l *Ledger) Audit() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	check := func(what string, kept, counted int64) {
		if kept != counted {
			errs = append(errs, fmt.Errorf("%s is %d, but a recount gives %d", what, kept, counted))
		}
	}

	var held, urgent, running, partitions, critical, slots int64
	pins := map[*Entry]int64{}
	for _, r := range l.records {
		if !r.live() {
			continue
		}
		check("a hold's bytes", r.bytes, max(r.bytes, 0))
		held += r.bytes
		urgent += when(r.urgent, r.bytes)
		running += when(r.class != nil && !r.urgent, r.bytes)
		partitions += when(r.class != nil, 1)
		critical += when(r.class != nil && r.urgent, 1)
		slots += when(r.slot, 1)
		pins[r.need]++
		pins[r.want]++
	}

	var cached, idle, spare, leaving int64
	for _, h := range l.holders() {
		e := h.Entry
		if e == nil {
			continue
		}
		check("the pin count of "+e.Label, int64(e.pins), pins[e])
		check("the pin count of unloaded "+e.Label, when(!e.resident(), pins[e]), 0)
		cached += e.charged
		urgent += when(e.reserved(), e.charged)
		idle += when(e.isIdle(), e.charged)
		spare += when(e.isIdle() && e.pool != nil, e.charged)
		leaving += when(e.state == Leaving, e.charged)
	}

	var waiters, jobs int64
	for i, ln := range l.queue.lanes {
		check("lanes out of order", when(i > 0 && ln.first.before(l.queue.lanes[max(i-1, 0)].first), 1), 0)
		for w := ln.first; w != nil; w = w.next {
			check("waiters out of order", when(w.next != nil && w.next.before(w), 1), 0)
			waiters++
			jobs += when(w.Class != nil, 1)
		}
	}

	check("used", l.used, held+cached)
	check("urgent", l.urgent, urgent)
	check("running", l.running, running)
	check("cached", l.cached, cached)
	check("idle", l.idle, idle)
	check("spare", l.spare, spare)
	check("leaving", l.leaving, leaving)
	check("calm", l.calm, min(l.calm, l.calmNow()))
	check("partitions", int64(l.partitions), partitions)
	check("critical", int64(l.critical), critical)
	check("synthesizing", int64(l.synthesizing), slots)
	check("waiters", int64(l.queue.count), waiters)
	check("jobs", int64(l.queue.jobs), jobs)
	return errors.Join(errs...)
}

func when(cond bool, n int64) int64 {
	if cond {
		return n
	}
	return 0
}
