package engine

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// serve admits the jobs that stand before end, in order, until one must wait.
func (e *Engine) serve(end ledger.Ticket) ledger.Blocked {
	if e.preemptible.Len() > 0 {
		e.relievePressure()
		e.preemptForTurn()
	}
	for {
		e.next = nil
		e.trials.passable = 0
		e.trials.passer = nil
		j := e.head()
		if j == nil || !j.ticket.Before(end) {
			return ledger.Blocked{}
		}
		if e.dropIfLate(j) {
			continue
		}
		if passer, until := e.passer(j); passer != nil && passer.ticket.Before(end) {
			e.notePass(j, passer, until)
			j = passer
		}
		if e.dropIfLate(j) || e.replaceOutdated(j) {
			continue
		}
		r := e.requestOf(j)
		b := e.admit(&r)
		switch b.Reason {
		case ledger.None:
			continue
		case Trial:
			if e.passTrial(j, end) {
				continue
			}
		case ledger.Memory, Spared, Padded:
			if e.beginMeasuringAlone(&r) {
				continue
			}
		}
		e.next = j
		e.nextWaitsFor = b.Reason
		return b
	}
}

// admit starts the loads that r lacks, or else grants it, or else says why it can do neither.
func (e *Engine) admit(r *request) ledger.Blocked {
	e.noteWaitForPCE(r)
	e.noteTrialTurn(r)
	unwaived := r.Need
	switch reason := e.makeRoom(r, r.job.Since); reason {
	case ledger.None:
		loading := e.startLoads(r)
		if !loading {
			e.grant(r)
		}
		e.share.keepRest(r, !loading)
		return ledger.Blocked{}
	case Trial, Slot, GPU, Switch, Padded:
		// Report the size before the waiver. A reservation that overtakes this job has
		// the safety margin waived too, and waiving it twice would exceed the total.
		return ledger.Blocked{Need: unwaived, Reason: reason, Aside: true}
	default:
		return ledger.Blocked{Need: r.Need, Reason: reason}
	}
}

// makeRoom acts on the verdict for r, which has waited since the given time.
// It returns None if r can start. Otherwise it starts what will let r, and says what r waits for.
func (e *Engine) makeRoom(r *request, since time.Duration) ledger.Reason {
	s := e.gather(r)
	v := decide(r, &s)
	if !v.soon() {
		e.preemptFor(r, &s, since)
		if s.recheck > 0 {
			e.serveAgain(s.recheck)
		}
	}
	e.share.pay(r, &v)
	r.waive(v.waived)
	if v.reason == ledger.Memory || v.reason == ledger.Ceiling {
		return e.displaceLoads(&r.Need, v.reason)
	}
	e.tx.Prepare(&r.Need, v.reason)
	return v.reason
}
