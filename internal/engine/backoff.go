package engine

import (
	"fmt"
	"time"
)

// A first run or load that fails teaches nothing, so the next is a trial again. One client's bad requests, or a
// broken key, would keep all other work in an eighth of the room for ever. So such a circuit backs off.

// backoff is a circuit's part in that.
type backoff struct {
	ticket   int64         // of the job that last asked for a first run or load
	askedAt  time.Duration // when that job's turn came
	heldUp   time.Duration // how long the last trial had the room, if other work waited for it
	failures int           // of trials that other work waited for
	until    time.Duration // 0 unless it backs off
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
	if e.next != nil && e.next.Circuit != c && e.nextWaitsFor == Trial {
		c.backoff.heldUp = e.tx.Now() - c.backoff.askedAt
	}
}

// trialFailed has c wait so long that others wait for it an eighth of the time. The first failure may be chance, and is let off.
func (e *Engine) trialFailed(c *Circuit) {
	b := &c.backoff
	wait := min((eighth-1)*b.heldUp, TrialTime)
	b.heldUp = 0
	if wait == 0 || b.until != 0 {
		return
	}
	b.failures++
	if b.failures == 1 {
		return
	}
	b.until = e.tx.Now() + wait
	e.refile(c)
	e.tx.After(wait, func() {
		b.until = 0
		e.refile(c)
	})
}

// backsOff reports whether j would have a trial in ln, and may not now. Critical work always may. The job may be nil.
func (ln *lane) backsOff(j *Job) bool {
	c := ln.circuit
	switch {
	case c.backoff.until == 0 || !classOf(ln.priority).mindsOthers:
		return false
	case c.files.MeasureSRS:
		return true
	}
	return c.unsized() && c.workingSet == 0 && (j == nil || j.measured() && j.takesTrials())
}

// backoffLeft is how long a placed job must wait for that.
func (e *Engine) backoffLeft(j *Job) time.Duration {
	if !j.lane().backsOff(j) {
		return 0
	}
	return j.Circuit.backoff.until - e.tx.Now()
}

// refuseForBackoff returns the error for a job whose time would run out meanwhile.
func (e *Engine) refuseForBackoff(j *Job, allowed time.Duration) error {
	left := e.backoffLeft(j)
	if left <= usable(allowed) {
		return nil
	}
	return &Refusal{fmt.Errorf("%w: its circuit's first runs or loads have failed, and the next is in %v", ErrTooLate, brief(left)), left}
}
