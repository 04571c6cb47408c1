package engine

import "github.com/headroom-go/headroom/internal/ledger"

// Why a job waits, beside the ledger's reasons.
const (
	Slot   ledger.Reason = "slot"   // every synthesis slot is taken
	Trial  ledger.Reason = "trial"  // a partition is being measured alone
	Spared ledger.Reason = "spared" // running partitions will free enough, so a recently used entry is kept
	// Serving never stops for these three. They are for reports.
	Load   ledger.Reason = "load"   // its file is loading, or every load slot is taken
	Passed ledger.Reason = "passed" // jobs whose SRS is resident go first
	Behind ledger.Reason = "behind" // more urgent work goes first
)

// serve admits the jobs that stand before end, in order, until one must wait.
func (e *Engine) serve(end ledger.Ticket) ledger.Blocked {
	for {
		j := e.head()
		if e.next = nil; j == nil || !j.ticket.Before(end) {
			return ledger.Blocked{}
		}
		if passer, until := e.passer(j, end); passer != nil {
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
	p := e.price(j.Circuit, j.ticket.Priority)
	p.job = j
	e.noteWaitForPCE(&p)
	switch {
	case e.heldForTrial(p.Priority):
		e.serveAgain(e.caution.trialEnds)
		return ledger.Blocked{Need: p.Need, Reason: Trial, Aside: true}
	case e.freeSlots(p.Priority) <= 0:
		return ledger.Blocked{Need: p.Need, Reason: Slot, Aside: true}
	}
	if reason := e.makeRoom(&p); reason != ledger.None {
		return ledger.Blocked{Need: p.Need, Reason: reason}
	}
	if !e.startLoads(&p) {
		e.grant(&p)
	}
	return ledger.Blocked{}
}

// makeRoom returns None if p fits now. Otherwise it starts what will let it, and says what it waits for.
func (e *Engine) makeRoom(p *price) ledger.Reason {
	e.waiveCaution(p)
	if spared, recheck := e.spares(p); spared {
		if recheck > 0 {
			e.serveAgain(later(e.Now(), recheck))
		}
		return Spared
	}
	reason := e.tx.MakeRoom(&p.Need)
	if reason == ledger.Memory || reason == ledger.Ceiling {
		return e.displaceLoads(&p.Need, reason)
	}
	return reason
}

// A price is what a circuit's next partition would take, as things stand.
type price struct {
	ledger.Need
	circuit *Circuit // nil for one of the ledger's own waiters
	job     *Job
	pad     int64
	pce     pceChoice
	buffers [2]*Buffers // pooled, and paying for part of the working set
}

func (e *Engine) price(c *Circuit, priority ledger.Priority) price {
	srs, pce := c.values[SRS], c.values[PCE]
	p := price{circuit: c, pad: c.pad}
	p.Priority, p.Keep[0] = priority, &srs.Entry
	p.Bytes = ledger.Sum(c.WorkingSet, c.pad, srs.ToLoad(), e.keptFrom(priority).bytes)
	if p.pce = e.choosePCE(&p); p.pce.use {
		p.Bytes, p.Keep[1] = ledger.Sum(p.Bytes, pce.ToLoad(), p.pce.scratch), &pce.Entry
	}
	p.adoptBuffers()
	return p
}

// freeSlots counts the synthesis slots that work of priority p may take. Critical work needs none.
func (e *Engine) freeSlots(p ledger.Priority) int {
	if p >= ledger.Critical {
		return unlimited
	}
	return e.settings.Slots - e.running.synthesizing - e.keptFrom(p).slots
}

const unlimited = 1 << 30
