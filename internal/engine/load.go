package engine

import (
	"context"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// An age is how long a load has lasted. With each, less waits for it, so one that hangs
// ends up blocking only the jobs that cannot run without it.
type age uint8

const (
	fresh   age = iota
	slow        // critical jobs start without the PCE
	late        // so do all others; no room is kept for its jobs, and no trial waits for it
	overdue     // it frees its load slot, and an extraction may be cancelled for any work
	hung        // a first load loses its pad, and samples no longer wait for its end
)

var ages = [...]time.Duration{slow: 500 * time.Millisecond, late: 50 * time.Second, overdue: 2 * time.Minute, hung: TrialTime}

// A work is what a value's load is doing. The ledger's state says whether it has been cancelled.
//
//	idle → reading     a job needs the value, and its file is there
//	idle → extracting  a job needs a PCE, whose file must be made first
//	both → idle        the load has ended, well or not
type work uint8

const (
	idle work = iota
	reading
	extracting
)

// load is a value's load: the one under way, or else the last.
type load struct {
	work      work
	age       age
	stopAging func()
	hasSlot   bool
	timed     bool // it began for a job with a deadline
	trial     trial
	priority  ledger.Priority // of the most urgent job that has waited for it
	began     time.Duration
	took      time.Duration   // the last read that succeeded
	end       *LoadEnd        // if anyone awaits it
	context   context.Context // of the job for which it began, until the driver has taken it
	inLoads   heap.Node[*value]
}

// loads is what the engine knows of all values.
type loads struct {
	underWay heap.Heap[*value] // least urgent first
	slots    int
	young    int // those that are not late
	hung     int
	bytes    [2]int64 // charged, by Kind
}

// mayLoad reports whether work of priority p may start a load now. High work waits for no slot,
// which a slow load for less urgent work may hold for minutes.
func (e *Engine) mayLoad(p ledger.Priority) bool {
	return !classOf(p).patient || e.settings.Loads == 0 || e.loads.slots < e.settings.Loads
}

// hasLoadSlot reports whether j's SRS needs no load, or that may start.
func (e *Engine) hasLoadSlot(j *Job) bool {
	return j.Circuit.values[SRS].State() != ledger.Absent || e.mayLoad(j.ticket.Priority)
}

// startLoads starts the loads that r has made room for, and reports whether its job must wait for them.
func (e *Engine) startLoads(r *request) bool {
	c := r.circuit
	srs, pce := c.values[SRS], c.values[PCE]
	if srs.State() == ledger.Absent {
		e.startRead(srs, r.Priority, c.files.Scratch[SRS])
		if r.claim != noClaim {
			e.beginTrial(&srs.trial, r, func() { e.endTrial(c, &srs.trial) })
		}
	}
	switch {
	case !r.pce.use || pce.State() != ledger.Absent:
	case r.pce.extract:
		// An extraction helps only later jobs. Charged to its circuit's reserve,
		// it would also use that up, and so open it to other work.
		e.beginLoad(pce, extracting, min(r.Priority, ledger.Normal))
		e.tx.Load(&pce.Entry, r.pce.scratch, ledger.Normal)
	case e.mayLoad(r.Priority):
		e.startRead(pce, r.Priority, r.pce.scratch)
	}
	return e.awaited(r.job.lane()) != nil
}

func (e *Engine) startRead(v *value, p ledger.Priority, scratch int64) {
	if classOf(p).needsSlot {
		v.hasSlot = true
		e.loads.slots++
	}
	e.beginLoad(v, reading, p)
	e.tx.Load(&v.Entry, scratch, v.Priority)
}

func (e *Engine) beginLoad(v *value, w work, p ledger.Priority) {
	v.work = w
	v.context = v.circuit.firstJob().Context
	v.timed = v.circuit.firstJob().timed()
	v.age = fresh
	v.began = e.tx.Now()
	v.priority = p
	e.loads.young++
	e.loads.underWay.Put(&v.inLoads, v, int64(p))
	e.ageLoad(v)
}

func (e *Engine) ageLoad(v *value) {
	v.stopAging = e.tx.After(ages[v.age+1]-ages[v.age], func() {
		v.age++
		switch v.age {
		case late:
			e.loads.young--
		case overdue:
			e.freeLoadSlot(v)
		case hung:
			e.loads.hung++
		}
		if v.age < hung {
			e.ageLoad(v)
		}
		e.refile(v.circuit)
	})
}

func (e *Engine) freeLoadSlot(v *value) {
	if v.hasSlot {
		v.hasSlot = false
		e.loads.slots--
	}
}

// loadEnded fails every job that needs a value that failed: each would otherwise wait for a load of its own.
func (e *Engine) loadEnded(v *value, failure error) {
	c := v.circuit
	if v.State().Usable() && v.work == reading {
		v.took = e.tx.Now() - v.began
	}
	v.stopAging()
	if v.age < late {
		e.loads.young--
	}
	if v.age == hung {
		e.loads.hung--
	}
	e.endTrial(c, &v.trial)
	v.work = idle
	v.inLoads.Remove()
	e.freeLoadSlot(v)
	if v.end != nil {
		v.end.Err = failure
		close(v.end.Ended)
		v.end = nil
	}
	files := c.files
	if v.kind == PCE {
		files.PCE = e.sourceAfterLoad(v, failure)
	} else if failure != nil {
		e.refuseQueued(c, failure)
		if files.MeasureSRS {
			e.trialFailed(c)
		}
	}
	e.setFiles(c, files)
}

// Extracting reports whether the load of c's PCE must make the file first.
func (e *Engine) Extracting(c *Circuit) bool {
	defer e.Lock().Leave()
	return c.values[PCE].work == extracting
}

// A LoadEnd tells of the end of a load, and then whether it failed.
type LoadEnd struct {
	Ended chan struct{}
	Err   error
}

// PCELoad returns the end of the load or extraction of c's PCE, or nil if none is under way.
func (e *Engine) PCELoad(c *Circuit) *LoadEnd {
	defer e.Lock().Leave()
	v := c.values[PCE]
	if v.work != idle && v.end == nil {
		v.end = &LoadEnd{Ended: make(chan struct{})}
	}
	return v.end
}

// awaited returns the value that ln's jobs must wait for before they may have their turn, or nil.
func (e *Engine) awaited(ln *lane) *value {
	srs, pce := ln.circuit.values[SRS], ln.circuit.values[PCE]
	switch {
	case srs.State() == ledger.Absent && !ln.circuit.fetching[SRS]:
		return nil
	case !srs.State().Usable():
		return srs
	case pce.State() == ledger.Loading && pce.work == reading && pce.age < classOf(ln.priority).pceLoad:
		return pce
	}
	return nil
}

// want pins or unpins a value for the jobs that wait for a load. A load that no one pins
// goes on, since a later job may want it, but it is cancelled if its bytes are needed.
func (e *Engine) want(v *value, wanted bool) {
	if wanted == v.wanted {
		return
	}
	v.wanted = wanted
	if wanted {
		e.tx.Pin(&v.Entry)
	} else {
		e.tx.Unpin(&v.Entry)
	}
}

// displaceLoads cancels loads for less urgent jobs if that makes room for n. Waiting for them
// would gain nothing: n would evict their values as soon as they were ready.
func (e *Engine) displaceLoads(n *ledger.Need, otherwise ledger.Reason) ledger.Reason {
	if v := e.loads.underWay.Min(); v == nil || v.priority >= n.Priority {
		return otherwise
	}
	var displaced []*Circuit
	for _, v := range e.loads.underWay.Values() {
		if v.priority < n.Priority {
			displaced = append(displaced, v.circuit)
			for _, v := range v.circuit.values {
				if v.work == idle || v.priority < n.Priority {
					e.want(v, false)
				}
			}
		}
	}
	reason := e.tx.MakeRoom(n)
	for _, c := range displaced {
		e.refile(c)
	}
	return reason
}
