package engine

import "github.com/headroom-go/headroom/internal/ledger"

// Why a job waits, beside the ledger's reasons.
const (
	Slot   ledger.Reason = "slot"       // every synthesis slot is taken
	Trial  ledger.Reason = "trial"      // a partition or a load is measured alone
	Padded ledger.Reason = "unmeasured" // it would leave too little free for the pads
	GPU    ledger.Reason = "gpu"        // enough partitions wait for a turn
	Spared ledger.Reason = "spared"     // running partitions will free enough, so a recently used entry is kept
	Switch ledger.Reason = "switch"     // its circuit is to wait for the stretch of one that is loading
	// Serving never stops for these four. They are for reports.
	Load   ledger.Reason = "load"   // its file is loading, or every load slot is taken
	Fetch  ledger.Reason = "fetch"  // its file is being made
	Passed ledger.Reason = "passed" // its circuit waits, and later jobs of others go first
	Behind ledger.Reason = "behind" // more urgent work goes first
)

// serve admits the jobs that stand before end, in order, until one must wait.
func (e *Engine) serve(end ledger.Ticket) ledger.Blocked {
	e.relievePressure()
	for {
		j := e.head()
		if e.next = nil; j == nil || !j.ticket.Before(end) {
			return ledger.Blocked{}
		}
		if passer, until := e.passer(j); passer != nil && passer.ticket.Before(end) {
			e.notePass(j, passer, until)
			j = passer
		}
		if e.replaceOutdated(j) {
			continue
		}
		if b := e.admit(j); b.Reason != ledger.None {
			e.next, e.nextWaitsFor = j, b.Reason
			return b
		}
	}
}

// admit starts the loads that j lacks, or else grants it a partition, or else says why it can do neither.
func (e *Engine) admit(j *Job) ledger.Blocked {
	p := e.priceJob(j)
	e.noteWaitForPCE(&p)
	if reason := e.held(&p); reason != ledger.None {
		if reason == Slot {
			e.preemptFor(&p, j.Since)
		}
		return ledger.Blocked{Need: p.Need, Reason: reason, Aside: true}
	}
	// A request that overtakes it is waived the host's margin too, and twice would pass the total.
	unwaived := p.Need
	if reason := e.makeRoom(&p); reason != ledger.None {
		if e.preemptFor(&p, j.Since); reason == Padded {
			return ledger.Blocked{Need: unwaived, Reason: reason, Aside: true}
		}
		return ledger.Blocked{Need: p.Need, Reason: reason}
	}
	if !e.startLoads(&p) {
		e.grant(&p)
	}
	return ledger.Blocked{}
}

// held says what p lacks other than memory, if anything.
func (e *Engine) held(p *price) ledger.Reason {
	switch {
	case e.heldForSizing(p):
		return Trial
	case e.freeSlots(p.Priority) <= 0:
		return Slot
	case e.heldForGPU(p.Priority):
		return GPU
	case p.job != nil && e.switchEnds(p.job) > 0:
		e.serveAgain(e.switchEnds(p.job))
		return Switch
	}
	return ledger.None
}

// makeRoom returns None if p fits now. Otherwise it starts what will let it, and says what it waits for.
func (e *Engine) makeRoom(p *price) ledger.Reason {
	e.waiveCaution(p)
	if spared, recheck := e.spares(p); spared {
		if recheck > 0 {
			e.serveAgain(later(e.tx.Now(), recheck))
		}
		return Spared
	}
	if e.heldForPads(p) {
		return Padded
	}
	reason := e.tx.MakeRoom(&p.Need)
	switch {
	case reason == ledger.Memory, reason == ledger.Ceiling:
		return e.displaceLoads(&p.Need, reason)
	case reason == ledger.None && e.needsReclaim(p) && !e.tx.Reclaim():
		return ledger.Reclaiming
	}
	return reason
}

// needsReclaim reports whether credited bytes that are still resident lie in the pads, or would spoil a measurement.
func (e *Engine) needsReclaim(p *price) bool {
	owed := e.tx.Unreclaimed()
	return owed > 0 && p.circuit != nil && p.Priority < ledger.Critical &&
		(p.alone() || e.tx.Shortfall(&p.Need, ledger.InUse)+owed+max(e.pads(p), p.pad) > 0)
}

// freeSlots counts the synthesis slots that work of priority p may take. Critical work needs none.
func (e *Engine) freeSlots(p ledger.Priority) int {
	if p >= ledger.Critical {
		return unlimited
	}
	return e.settings.Slots - e.running.synthesizing - e.keptFrom(p).slots
}

const unlimited = 1 << 30
