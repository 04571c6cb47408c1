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
		if b := e.admit(j); b.Reason != ledger.None {
			e.next = j
			e.nextWaitsFor = b.Reason
			return b
		}
	}
}

// admit starts the loads that j lacks, or else grants it a partition, or else says why it can do neither.
func (e *Engine) admit(j *Job) ledger.Blocked {
	r := e.requestOf(j)
	e.noteWaitForPCE(&r)
	unwaived := r.Need
	switch reason := e.makeRoom(&r, j.Since); reason {
	case ledger.None:
		loading := e.startLoads(&r)
		if !loading {
			e.grant(&r)
		}
		e.share.keepRest(&r, !loading)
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
	}
	e.share.pay(r, &v)
	r.waive(v.waived)
	switch v.reason {
	case Spared, Switch:
		if s.recheck > 0 {
			e.serveAgain(s.recheck)
		}
	case ledger.Memory, ledger.Ceiling:
		return e.displaceLoads(&r.Need, v.reason)
	default:
		e.tx.Prepare(&r.Need, v.reason)
	}
	return v.reason
}
