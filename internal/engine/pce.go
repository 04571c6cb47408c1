package engine

import (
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
	scratch int64 // positive if it must be extracted, which the partition does not wait for
	blocked bool  // there is room for it only once holders other than running partitions release
}

// choosePCE decides by what could ever be had, not by what is free this moment, or the choice would
// flip with every release. But a PCE only makes a job faster, so nothing waits long for one.
func (e *Engine) choosePCE(p *price) pceChoice {
	c := p.circuit
	srs, pce := c.values[SRS], c.values[PCE]
	var scratch int64
	switch state := pce.State(); {
	case state == ledger.Leaving, state == ledger.Cancelling, !e.usesPCE(c):
		return pceChoice{}
	case state == ledger.Absent && c.files.PCE == Extractor:
		scratch = c.ExtractionSet
	case state == ledger.Absent && !e.mayLoad(p.Priority):
		return pceChoice{}
	}
	if scratch > 0 && p.Priority >= ledger.High {
		// Such work does not wait for memory that only later jobs will gain from.
		fits := ledger.Sum(p.Bytes, pce.Size, scratch, e.tx.Unreclaimed()) <= e.tx.Room(ledger.Normal)
		return pceChoice{use: fits, scratch: scratch}
	}
	whole, most := ledger.Sum(c.WorkingSet, srs.Bytes(), max(pce.Bytes(), pce.Charged()), scratch), e.tx.Capacity(p.Priority)
	if whole > most || whole <= most-e.heldElsewhere(c) {
		return pceChoice{use: whole <= most, scratch: scratch}
	}
	waits := scratch == 0 && !pce.extracting && p.Priority < ledger.High && (c.pce.waitUntil == 0 || e.Now() < c.pce.waitUntil)
	return pceChoice{use: waits, blocked: true}
}

// heldElsewhere is the bytes that neither an eviction nor the end of running partitions would free for c.
func (e *Engine) heldElsewhere(c *Circuit) int64 {
	held := e.tx.Pinned() - e.running.ordinaryBytes - e.running.valueBytes
	for _, v := range c.values {
		if v.InUse() && v.users == 0 {
			held -= v.Charged()
		}
	}
	return held
}

// noteWaitForPCE starts and stops the clock of a circuit whose job has its turn. Only a job does that, never a question.
func (e *Engine) noteWaitForPCE(p *price) {
	switch state := &p.circuit.pce; {
	case !p.pce.blocked:
		state.waitUntil = 0
	case p.pce.use:
		if state.waitUntil == 0 {
			state.waitUntil = e.Now() + pceRoomWait
		}
		e.serveAgain(state.waitUntil)
	}
}

// sourceAfterLoad says where a PCE can be had now. One that failed is not tried again until the driver has looked at its file.
func (e *Engine) sourceAfterLoad(v *value, failure error) Source {
	state := &v.circuit.pce
	switch {
	case failure != nil && v.circuit.files.PCE != Nowhere: // else the driver knows what is wrong with it
		state.failures, state.restUntil = state.failures+1, e.Now()+pceRest
		return Nowhere
	case v.State() == ledger.Ready:
		state.failures = 0
		return File
	}
	return v.circuit.files.PCE
}

func (e *Engine) pceRests(c *Circuit) bool {
	return c.pce.failures >= pceTries && e.Now() < c.pce.restUntil && !c.values[PCE].underWay
}
