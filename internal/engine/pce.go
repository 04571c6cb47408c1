package engine

import (
	"cmp"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

const (
	// pceRoomWait is how long a circuit waits, for its PCE's sake, for memory that may never be released.
	pceRoomWait = time.Minute
	// A PCE that fails this often in a row, as when the disk is full, is not tried again
	// for a while: each try may hold tens of GiB for a minute.
	pceTries = 3
	pcePause = 10 * time.Minute
)

// pceState is what a circuit remembers about going without its PCE.
type pceState struct {
	waitUntil   time.Duration // for room; 0 unless it is blocked
	failures    int
	pausedUntil time.Duration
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
func (e *Engine) choosePCE(r *request, srsScratch int64) pceChoice {
	c, patient := r.circuit, classOf(r.Priority).patient
	srs, pce := c.values[SRS], c.values[PCE]
	state := pce.State()
	going := state.InEviction() || state.InLoad() && state != ledger.Loading
	var choice pceChoice
	switch {
	case going, !e.usesPCE(c), r.claim == mostRoom:
		return pceChoice{}
	case state != ledger.Absent:
	case c.files.PCE == Extractor:
		choice.extract = true
		choice.scratch = max(cmp.Or(c.ExtractionSet, c.workingSet), c.files.Scratch[PCE])
	case !e.mayLoad(r.Priority):
		return pceChoice{}
	default:
		choice.scratch = c.files.Scratch[PCE]
	}
	if choice.extract && !patient {
		// Such work does not wait for memory that only later jobs will gain from.
		choice.use = ledger.Sum(r.Bytes, srsScratch, pce.Size, choice.scratch, e.tx.Unreclaimed()) <= e.tx.Room(ledger.Normal)
		return choice
	}
	whole := ledger.Sum(max(r.workingSet+r.floor, srsScratch), srs.Bytes(), max(pce.Bytes(), pce.Charged()), choice.scratch)
	most := e.tx.Capacity(r.Priority)
	switch {
	case whole > most-e.keptBeside(c):
		return pceChoice{}
	case whole <= most-e.heldElsewhere(c):
		choice.use = true
	default:
		choice.blocked = true
		waitIsOver := c.pce.waitUntil != 0 && e.tx.Now() >= c.pce.waitUntil
		choice.use = patient && !waitIsOver && !choice.extract && pce.work != extracting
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
		if (v.InUse() || v.Kept()) && v.users == 0 {
			n += v.Charged()
		}
	}
	return n
}

// noteWaitForPCE starts and stops the clock of a circuit whose job has its turn. Only a job does that, never a question.
func (e *Engine) noteWaitForPCE(r *request) {
	switch state := &r.circuit.pce; {
	case !r.pce.blocked:
		state.waitUntil = 0
	case r.pce.use:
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
	case failure != nil && v.circuit.files.PCE != Nowhere: // With Nowhere, the driver knows what is wrong with it.
		state.failures++
		state.pausedUntil = e.tx.Now() + pcePause
		return Nowhere
	case v.State().Usable():
		state.failures = 0
		return File
	}
	return v.circuit.files.PCE
}

func (e *Engine) pcePaused(c *Circuit) bool {
	return c.pce.failures >= pceTries && e.tx.Now() < c.pce.pausedUntil && c.values[PCE].work == idle
}
