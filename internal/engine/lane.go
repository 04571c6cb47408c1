package engine

import (
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// A lane is the queued jobs of one circuit and priority. They all wait for the same things,
// so a load that starts or ends moves the lane, however many jobs it has.
type lane struct {
	circuit      *Circuit
	priority     ledger.Priority
	jobs         heap.Heap[*Job] // by turn and arrival
	inLevel      heap.Node[*lane]
	inBySize     heap.Node[*lane]
	largest      int64 // no job in it has a larger working set of its own
	kept         kept  // its part of the level's
	loading      bool  // it waits for a load
	loadingSince time.Duration
	running      int           // its partitions that are granted and not freed
	pads         int64         // theirs
	trials       int           // among those
	waiting      int           // the partitions that its jobs have yet to be granted
	work         time.Duration // their cost, as it stands in the level's
}

// A level is the lanes of one priority, each heap by the places of its lanes' first jobs.
type level struct {
	resident heap.Heap[*lane] // their SRS is ready
	absent   heap.Heap[*lane] // it must be loaded
	parked   heap.Heap[*lane] // they wait for a load, an eviction or their own slow start, and block no one
	bySize   heap.Heap[*lane] // those of the first two whose sizes are known, the smallest first
	kept     kept
	work     time.Duration // the cost of what its lanes wait for
	passing
	turns
}

func (e *Engine) level(p ledger.Priority) *level { return &e.levels[p-ledger.Low] }

func (c *Circuit) lane(p ledger.Priority) *lane { return &c.lanes[p-ledger.Low] }

func first(lanes *heap.Heap[*lane]) *Job {
	if ln := lanes.Min(); ln != nil {
		return ln.jobs.Min()
	}
	return nil
}

func earlier(a, b *Job) *Job {
	if a == nil || b != nil && b.before(a) {
		return b
	}
	return a
}

// head returns the first job that does not wait for a load or a load slot, or nil.
func (e *Engine) head() *Job {
	for p := ledger.Reserved; p >= ledger.Low && e.jobs > 0; p-- {
		lv := e.level(p)
		j := first(&lv.resident)
		if e.mayLoad(p) {
			j = earlier(j, first(&lv.absent))
		}
		if j != nil {
			return j
		}
	}
	return nil
}

// refile puts c's lanes where the state of its files says that they belong.
func (e *Engine) refile(c *Circuit) {
	awaited := false
	for i := range c.lanes {
		ln := &c.lanes[i]
		if ln.jobs.Len() == 0 && !ln.inLevel.Filed() {
			continue
		}
		loading := e.refileLane(ln)
		e.countWork(ln)
		e.keepRoom(ln, loading)
		e.timeLoading(ln, loading != nil)
		awaited = awaited || loading != nil
	}
	// While one file loads, the other must not be evicted, or the two would take turns.
	for _, v := range c.values {
		present := v.State() != ledger.Absent && !v.State().InEviction()
		extracts := v.work == extracting && v.age < overdue && c.removed == nil
		e.want(v, awaited && present || extracts || v.outlastsItsJobs())
	}
}

// refileLane returns the value whose load ln waits for, or nil.
func (e *Engine) refileLane(ln *lane) (loading *value) {
	c, lv, j := ln.circuit, e.level(ln.priority), ln.jobs.Min()
	if j == nil {
		ln.inLevel.Remove()
		ln.inBySize.Remove()
		ln.largest = 0
		return nil
	}
	e.fetchMissing(c)
	v := e.awaited(ln)
	parked := v != nil || ln.slowStart(j) <= 0
	if srs := c.values[SRS]; parked || j.workingSet() == 0 && !j.unpadded() || c.files.MeasureSRS && srs.State() == ledger.Absent {
		ln.inBySize.Remove()
	} else {
		lv.bySize.Put(&ln.inBySize, ln, ledger.Sum(j.workingSet(), srs.ToLoad()))
	}
	switch {
	case parked:
		fileAt(&lv.parked, &ln.inLevel, ln, j)
	case c.values[SRS].State().Usable():
		fileAt(&lv.resident, &ln.inLevel, ln, j)
	default:
		fileAt(&lv.absent, &ln.inLevel, ln, j)
	}
	if v == nil || v.State() != ledger.Loading {
		return nil
	}
	v.priority = max(v.priority, ln.priority)
	e.loads.underWay.Put(&v.inLoads, v, int64(v.priority))
	return v
}

// timeLoading books the time that a lane waits for loads to its first job.
func (e *Engine) timeLoading(ln *lane, loading bool) {
	if loading == ln.loading {
		return
	}
	now := e.tx.Now()
	if j := ln.jobs.Min(); j != nil && !loading {
		j.loading += now - max(ln.loadingSince, j.Since)
	}
	ln.loading = loading
	ln.loadingSince = now
}

// lanes lists the lanes that have jobs.
func (e *Engine) lanes() (all []*lane) {
	for i := range e.levels {
		lv := &e.levels[i]
		all = slices.Concat(all, lv.resident.Values(), lv.absent.Values(), lv.parked.Values())
	}
	return all
}
