package engine

import (
	"cmp"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

const (
	// pceRoomWait is how long a circuit waits, for its PCE's sake, for memory that may never be released.
	pceRoomWait = time.Minute
	// A PCE that fails this often in a row, as when the disk is full, rests before it is tried
	// again: each try may hold tens of GiB for a minute.
	pceTries = 3
	pceRest  = 10 * time.Minute
)

// pceState is what a circuit remembers about going without its PCE.
type pceState struct {
	waitUntil time.Duration // for room; 0 unless it is blocked
	failures  int
	restUntil time.Duration
}

// A pceChoice says whether a partition is to have the PCE.
type pceChoice struct {
	use     bool
	extract bool  // it must be made first, which the partition does not wait for
	scratch int64 // what that, or its load, takes beside it
	blocked bool  // there is room for it only once holders other than running partitions release
}

// choosePCE decides by what could ever be had, not by what is free this moment, or the choice would
// flip with every release. But a PCE only makes a job faster, so nothing waits long for one.
func (e *Engine) choosePCE(p *request, srsScratch int64) pceChoice {
	c := p.circuit
	srs, pce := c.values[SRS], c.values[PCE]
	choice := pceChoice{use: true}
	switch state := pce.State(); {
	case state.InEviction(), state.InLoad() && state != ledger.Loading, !e.usesPCE(c), p.alone():
		return pceChoice{}
	case state == ledger.Absent && c.files.PCE == Extractor:
		choice.extract, choice.scratch = true, max(cmp.Or(c.ExtractionSet, c.workingSet), c.files.Scratch[PCE])
	case state == ledger.Absent && !e.mayLoad(p.Priority):
		return pceChoice{}
	case state == ledger.Absent:
		choice.scratch = c.files.Scratch[PCE]
	}
	if choice.extract && p.Priority >= ledger.High {
		// Such work does not wait for memory that only later jobs will gain from.
		choice.use = ledger.Sum(p.Bytes, srsScratch, pce.Size, choice.scratch, e.tx.Unreclaimed()) <= e.tx.Room(ledger.Normal)
		return choice
	}
	whole := ledger.Sum(max(p.workingSet+p.floor, srsScratch), srs.Bytes(), max(pce.Bytes(), pce.Charged()), choice.scratch)
	most := e.tx.Capacity(p.Priority)
	choice.use = whole <= most
	if choice.blocked = choice.use && whole > most-e.heldElsewhere(c); choice.blocked {
		choice.use = !choice.extract && !pce.extracting && p.Priority < ledger.High && (c.pce.waitUntil == 0 || e.tx.Now() < c.pce.waitUntil)
	}
	return choice
}

// heldElsewhere is the bytes that neither an eviction nor the end of running partitions would free for c.
func (e *Engine) heldElsewhere(c *Circuit) int64 {
	return e.tx.Pinned() - e.running.ordinaryBytes - e.running.valueBytes - c.awaitedBytes()
}

// awaitedBytes is the part of c's files that is pinned, but not by ordinary partitions.
func (c *Circuit) awaitedBytes() (n int64) {
	for _, v := range c.values {
		if v.InUse() && v.users == 0 {
			n += v.Charged()
		}
	}
	return n
}

// noteWaitForPCE starts and stops the clock of a circuit whose job has its turn. Only a job does that, never a question.
func (e *Engine) noteWaitForPCE(p *request) {
	switch state := &p.circuit.pce; {
	case !p.pce.blocked:
		state.waitUntil = 0
	case p.pce.use:
		if state.waitUntil == 0 {
			state.waitUntil = e.tx.Now() + pceRoomWait
		}
		e.serveAgain(state.waitUntil)
	}
}

// sourceAfterLoad says where a PCE can be had now. One that failed is not tried again until the driver has looked at its file.
func (e *Engine) sourceAfterLoad(v *value, failure error) Source {
	state := &v.circuit.pce
	switch {
	case failure != nil && v.circuit.files.PCE != Nowhere: // else the driver knows what is wrong with it
		state.failures, state.restUntil = state.failures+1, e.tx.Now()+pceRest
		return Nowhere
	case v.State().Usable():
		state.failures = 0
		return File
	}
	return v.circuit.files.PCE
}

func (e *Engine) pceRests(c *Circuit) bool {
	return c.pce.failures >= pceTries && e.tx.Now() < c.pce.restUntil && !c.values[PCE].underWay
}
