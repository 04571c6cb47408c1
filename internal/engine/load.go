package engine

import (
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
	late        // so do all others; no room is kept for its jobs, and nothing waits to measure it
	overdue     // it frees its load slot, and an extraction may be cancelled for any work
)

var ages = [...]time.Duration{slow: 500 * time.Millisecond, late: 50 * time.Second, overdue: 2 * time.Minute}

// load is the state of a value's load.
type load struct {
	underWay, extracting bool
	hasSlot              bool
	wanted               bool            // the engine pins the value, for jobs that wait
	priority             ledger.Priority // of the most urgent job that has waited for it
	age                  age
	stopAging            func()
	began, took          time.Duration // took is that of the last read that succeeded
	end                  *LoadEnd      // if anyone awaits it
	inLoads              heap.Node[*value]
}

// loads is what the engine knows of all values.
type loads struct {
	underWay heap.Heap[*value] // least urgent first
	slots    int
	young    int      // those that are not late
	bytes    [2]int64 // charged, by Kind
}

// mayLoad reports whether work of priority p may start a load now. High work waits for no slot,
// which a slow load for less urgent work may hold for minutes.
func (e *Engine) mayLoad(p ledger.Priority) bool {
	return p >= ledger.High || e.settings.Loads == 0 || e.loads.slots < e.settings.Loads
}

// startLoads starts the loads that p has made room for, and reports whether its job must wait for them.
func (e *Engine) startLoads(p *request) bool {
	srs, pce := p.circuit.values[SRS], p.circuit.values[PCE]
	if srs.State() == ledger.Absent {
		if p.circuit.files.MeasureSRS {
			e.sizing.load = srs
		}
		e.startLoad(srs, p.Priority, p.circuit.files.Scratch[SRS], false)
	}
	if p.pce.use && pce.State() == ledger.Absent && (p.pce.extract || e.mayLoad(p.Priority)) {
		e.startLoad(pce, p.Priority, p.pce.scratch, p.pce.extract)
	}
	return e.awaited(p.job.lane()) != nil
}

func (e *Engine) startLoad(v *value, p ledger.Priority, scratch int64, extract bool) {
	as := v.Priority
	e.loads.young++
	v.underWay, v.extracting, v.age, v.began = true, extract, fresh, e.tx.Now()
	if v.priority, v.hasSlot = p, p < ledger.Critical && !v.extracting; v.hasSlot {
		e.loads.slots++
	}
	if v.extracting {
		// It helps only later jobs. And it would use up its circuit's reserve, and so open that to other work.
		v.priority, as = min(p, ledger.Normal), ledger.Normal
	}
	e.loads.underWay.Put(&v.inLoads, v, int64(v.priority))
	e.ageLoad(v)
	e.tx.Load(&v.Entry, scratch, as)
}

func (e *Engine) ageLoad(v *value) {
	v.stopAging = e.tx.After(ages[v.age+1]-ages[v.age], func() {
		if v.age++; v.age == late {
			e.loads.young--
		}
		if v.age < overdue {
			e.ageLoad(v)
		} else {
			e.freeLoadSlot(v)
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
	c, files := v.circuit, v.circuit.files
	if v.State().Usable() && !v.extracting {
		v.took = e.tx.Now() - v.began
	}
	if v.stopAging(); v.age < late {
		e.loads.young--
	}
	if e.sizing.load == v {
		e.sizing.load = nil
	}
	v.inLoads.Remove()
	e.freeLoadSlot(v)
	v.underWay, v.extracting = false, false
	if end := v.end; end != nil {
		v.end, end.Err = nil, failure
		close(end.Ended)
	}
	if v.kind == PCE {
		files.PCE = e.sourceAfterLoad(v, failure)
	} else {
		for i := 0; i < len(c.lanes) && failure != nil; i++ {
			e.refuse(&c.lanes[i], failure)
		}
	}
	e.setFiles(c, files)
}

// Extracting reports whether the load of c's PCE must make the file first.
func (e *Engine) Extracting(c *Circuit) bool {
	defer e.Lock().Leave()
	return c.values[PCE].extracting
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
	if v.underWay && v.end == nil {
		v.end = &LoadEnd{Ended: make(chan struct{})}
	}
	return v.end
}

// awaited returns the value that ln's jobs must wait for before they may have their turn, or nil.
func (e *Engine) awaited(ln *lane) *value {
	srs, pce := ln.circuit.values[SRS], ln.circuit.values[PCE]
	waitsUntil := late
	if ln.priority >= ledger.Critical {
		waitsUntil = slow
	}
	switch {
	case srs.State() == ledger.Absent && !ln.circuit.fetching[SRS]:
		return nil
	case !srs.State().Usable():
		return srs
	case pce.State() == ledger.Loading && !pce.extracting && pce.age < waitsUntil:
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
	if v.wanted = wanted; wanted {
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
				if !v.underWay || v.priority < n.Priority {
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

// kept is the room that less urgent jobs must leave for jobs that wait for a load.
type kept struct {
	bytes, pad int64
	slots      int
}

func (k kept) plus(other kept, n int) kept {
	return kept{k.bytes + int64(n)*other.bytes, k.pad + int64(n)*other.pad, k.slots + n*other.slots}
}

// keepRoom keeps one partition's room for a lane that waits for the load v, which may be nil.
// Less urgent partitions would otherwise fill the machine meanwhile, and could hold it for hours.
func (e *Engine) keepRoom(ln *lane, v *value) {
	var now kept
	if v != nil && v.age < late && ln.priority < ledger.Reserved {
		n, by := ln.jobs.Min().workingSet(), ln.circuit.correction
		if now.bytes, now.pad = n+scale(n, by.Charged), scale(n, by.Pad); ln.priority < ledger.Critical {
			now.slots = 1
		}
	}
	lv := e.level(ln.priority)
	lv.kept, ln.kept = lv.kept.plus(ln.kept, -1).plus(now, 1), now
}

func (e *Engine) keptFrom(p ledger.Priority) (sum kept) {
	for p++; p < ledger.Reserved; p++ {
		sum = sum.plus(e.level(p).kept, 1)
	}
	return sum
}
