package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// Audit adds to the ledger's audit a recount of the engine's running sums. It walks
// every partition and lane, so only tests call it.
func (e *Engine) Audit() error {
	err := e.Ledger.Audit()
	defer e.Lock().Leave()
	type sums struct {
		jobs, all, synthesizing, loadSlots     int
		bytes, pads, ordinaryBytes, valueBytes int64
		kept                                   [len(e.levels)]kept
		waiting                                int
		watched                                Watched
	}
	r := &e.running
	have := sums{
		jobs: e.jobs, all: r.all, synthesizing: r.synthesizing, loadSlots: e.loads.slots,
		bytes: r.bytes, pads: r.pads, ordinaryBytes: r.ordinaryBytes, valueBytes: r.valueBytes, watched: e.watched,
	}
	for i := range e.levels {
		have.kept[i] = e.levels[i].kept
	}

	var want sums
	pinned := map[*value]bool{nil: true}
	for _, c := range r.circuits.Values() {
		for _, p := range c.partitions.Values() {
			want.all++
			want.bytes += p.bytes + p.excess
			want.pads += p.pad
			if p.hasSlot() {
				want.synthesizing++
			}
			if w := want.watched; p.watched {
				want.watched = Watched{w.Partitions + 1, w.Charged + p.bytes + p.excess, w.Resident + p.resident}
			}
			if p.critical() {
				continue
			}
			want.ordinaryBytes += p.bytes + p.excess
			for _, v := range p.values {
				if !pinned[v] {
					pinned[v] = true
					want.valueBytes += v.Charged()
				}
			}
		}
	}
	for _, ln := range e.lanes() {
		want.jobs += ln.jobs.Len()
		want.kept[ln.priority-ledger.Low].add(ln.kept, 1)
		have.waiting += ln.waiting
		for _, j := range ln.jobs.Values() {
			want.waiting += j.Partitions - j.admitted + len(j.reruns)
		}
	}
	for _, v := range e.loads.underWay.Values() {
		if v.hasSlot {
			want.loadSlots++
		}
	}
	err = errors.Join(err, e.auditLevels())
	if have != want {
		err = errors.Join(err, fmt.Errorf("the sums are %+v, but a recount gives %+v", have, want))
	}
	return err
}

// auditLevels recounts what each level knows of its queued jobs and their tenants.
func (e *Engine) auditLevels() error {
	type sums struct {
		tally
		work time.Duration
	}
	var want [len(e.levels)]sums
	for _, ln := range e.lanes() {
		s := &want[ln.priority-ledger.Low]
		for j := range ln.jobs.All() {
			s.tally = s.plus(tally{1, j.weightOf(j.counted)})
		}
		if e.countsAsWork(ln) {
			s.work += ln.circuit.cost.of(ln.waiting)
		}
	}
	for i := range e.levels {
		lv := &e.levels[i]
		if have := (sums{lv.backlog.root.total(), lv.work}); have != want[i] {
			return fmt.Errorf("the backlog of level %d is %+v, but a recount gives %+v", i, have, want[i])
		}
	}
	return nil
}
