package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// passing is a level's record of who has gone before whom.
type passing struct {
	passes []pass          // each by a later job than the last
	due    heap.Heap[*Job] // jobs that may be passed no more, for their deadlines' sake, by arrival
}

// A pass says that every job that was still waiting before ticket seq was passed at this time.
type pass struct {
	seq int64
	at  time.Duration
}

// patience is a job's part in passing.
type patience struct {
	foundBusy bool // other work was waiting or running when it came
	passed    bool // while it was the head
	passedAt  time.Duration
	stopTimer func() // of its deadline
	inDue     heap.Node[*Job]
}

// choose plans the mix of head's priority, and returns the job that goes next: head, unless its circuit is to wait.
func (e *Engine) choose(head *Job, end ledger.Ticket) *Job {
	if head.ticket.Priority >= ledger.Critical {
		return head
	}
	if loading, until := e.switchingTo(head); loading != nil {
		if e.planMix(loading, head.lane()); e.role(head.lane()) == waits {
			e.serveAgain(until)
		}
		return head
	}
	if e.planMix(e.lead(head), head.lane()); e.role(head.lane()) != waits {
		return head
	}
	if j, until := e.passer(head, end); j != nil {
		e.notePass(head, j, until)
		return j
	}
	e.planMix(head.lane(), head.lane()) // its own stretch begins
	return head
}

// lead returns the lane whose stretch it is: the first of the mix that runs and has a job, or else the first that needs no load.
func (e *Engine) lead(head *Job) *lane {
	lv := e.level(head.ticket.Priority)
	for ln := range lv.ready {
		return ln
	}
	return cmp.Or(lv.resident.Min(), head.lane())
}

// ready yields the lanes of the mix that run, and have a job that needs no load.
func (lv *level) ready(yield func(*lane) bool) {
	for i := range lv.mix.members {
		if ln := lv.mix.members[i].lane; lv.mix.roles[i] != waits && lv.resident.Has(&ln.inLevel) && !yield(ln) {
			return
		}
	}
}

// switchingTo returns the lane of a job before head that was passed and now loads for its own stretch, if there is one.
// It leads already, or the last stretch would fill the room again, and both would run half empty.
// In case the load hangs, it leads only until that has lasted twice as long as it should.
func (e *Engine) switchingTo(head *Job) (ln *lane, until time.Duration) {
	j := first(&e.level(head.ticket.Priority).parked)
	if j == nil || !j.passed || !j.ticket.Before(head.ticket) {
		return nil, 0
	}
	v := e.awaited(j.lane())
	until = v.began + min(2*cmp.Or(v.took, head.Circuit.values[v.kind].took), ages[late])
	if !v.underWay || e.tx.Now() >= until {
		return nil, 0
	}
	return j.lane(), until
}

// passer returns the first job of the circuits that run, if that may go before head, and until when it may.
func (e *Engine) passer(head *Job, end ledger.Ticket) (j *Job, until time.Duration) {
	lv, now := e.level(head.ticket.Priority), e.tx.Now()
	for ln := range lv.ready {
		j = earlier(j, ln.jobs.Min())
	}
	began := now
	if head.passed {
		began = head.passedAt
	}
	until = min(later(began, lv.mix.stretch), later(lv.firstPassed(head, now), e.settings.MaxBypass))
	if now >= until || !j.ticket.Before(end) || earlier(j, lv.due.Min()) != j {
		return nil, 0
	}
	if price := e.priceJob(j); e.tx.Shortfall(&price.Need, ledger.Recent) > e.running.ordinaryBytes {
		return nil, 0 // it could not start even once running work ends
	}
	return j, until
}

// firstPassed is when j was first passed, or now if it has not been.
func (s *passing) firstPassed(j *Job, now time.Duration) time.Duration {
	i, _ := slices.BinarySearchFunc(s.passes, j.ticket.Seq+1, func(p pass, seq int64) int { return cmp.Compare(p.seq, seq) })
	if i == len(s.passes) {
		return now
	}
	return s.passes[i].at
}

func (e *Engine) notePass(head, by *Job, until time.Duration) {
	e.serveAgain(until)
	s, now := &e.level(by.ticket.Priority).passing, e.tx.Now()
	if !head.passed {
		head.passed, head.passedAt = true, now
	}
	if n := len(s.passes); n == 0 || s.passes[n-1].seq < by.ticket.Seq {
		s.passes = append(s.passes, pass{by.ticket.Seq, now})
	}
	// Of the passes that have run out, the last speaks for all.
	for len(s.passes) > 1 && now-s.passes[1].at >= e.settings.MaxBypass {
		s.passes = s.passes[1:]
	}
}

// SetDeadline says that j's caller gives up after the given time. It is passed for at most half of
// the time from its arrival until then, which leaves the other half for the switch and the work.
func (e *Engine) SetDeadline(j *Job, after time.Duration) {
	defer e.Lock().Unlock()
	if j.clearDeadline(); j.queued {
		waited := e.tx.Now() - j.Since
		j.stopTimer = e.tx.After(after/2-waited/2, func() { e.level(j.ticket.Priority).due.Put(&j.inDue, j, j.ticket.Seq) })
	}
}

func (j *Job) clearDeadline() {
	if j.stopTimer != nil {
		j.stopTimer()
		j.stopTimer = nil
		j.inDue.Remove()
	}
}
