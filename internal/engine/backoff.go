package engine

import "time"

// A first run or load that fails teaches nothing, so the next is a trial again. One client's bad requests, or a
// broken key, would keep all other work in an eighth of the room for ever. So such a circuit backs off.

// backoff is a circuit's part in that.
type backoff struct {
	ticket   int64         // of the job that last asked for a first run or load
	askedAt  time.Duration // when that job's turn came
	heldUp   time.Duration // how long other work waited for the last trial
	failures int           // of trials that other work waited for
	active   bool
}

// noteTrialTurn starts the clock when r's turn comes, since other work also waits while the machine empties.
func (e *Engine) noteTrialTurn(r *request) {
	if b := &r.circuit.backoff; r.claim == mostRoom && b.ticket != r.job.ticket.Seq {
		b.ticket = r.job.ticket.Seq
		b.askedAt = e.tx.Now()
	}
}

// noteTrialEnd stops the clock, as a first run or load of c gives up its pad.
func (e *Engine) noteTrialEnd(c *Circuit) {
	c.backoff.heldUp = 0
	if e.next != nil && e.nextWaitsFor == Trial {
		c.backoff.heldUp = e.tx.Now() - c.backoff.askedAt
	}
}

// trialFailed has c wait so long that others wait for it an eighth of the time. The first failure may be chance, and is let off.
func (e *Engine) trialFailed(c *Circuit) {
	b := &c.backoff
	wait := min((eighth-1)*b.heldUp, TrialTime)
	b.heldUp = 0
	if wait == 0 || b.active {
		return
	}
	b.failures++
	if b.failures == 1 {
		return
	}
	b.active = true
	e.refile(c)
	e.tx.After(wait, func() {
		b.active = false
		e.refile(c)
	})
}

// backsOff reports whether ln's jobs may not have a trial now. Critical work always may.
func (ln *lane) backsOff() bool {
	return ln.circuit.backoff.active && classOf(ln.priority).mindsOthers
}
