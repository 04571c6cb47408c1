package engine

import (
	"cmp"
	"math"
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
// If it waits for a lead that is loading, there is no other, and head is held.
func (e *Engine) choose(head *Job, end ledger.Ticket) *Job {
	if head.ticket.Priority >= ledger.Critical {
		return head
	}
	lead, loadingUntil := e.lead(head)
	if e.planMix(lead, head.lane()); e.role(head.lane()) != waits {
		return head
	}
	j := lead.jobs.Min()
	if loadingUntil > 0 {
		if until := min(loadingUntil, e.passLimit(head, j)); e.tx.Now() < until {
			e.serveAgain(until)
			return head
		}
	} else {
		for ln := range e.level(lead.priority).ready {
			j = earlier(j, ln.jobs.Min())
		}
		if until := e.passLimit(head, j); e.tx.Now() < until && j.ticket.Before(end) && e.startsInTime(j) {
			e.notePass(head, j, until)
			return j
		}
	}
	e.planMix(head.lane(), head.lane()) // its own stretch begins
	return head
}

// lead returns the lane whose stretch it is: the first of the mix that runs and has a job, or else the first that needs no load.
func (e *Engine) lead(head *Job) (ln *lane, loadingUntil time.Duration) {
	lv := e.level(head.ticket.Priority)
	if len(lv.mix.members) > 0 {
		last := lv.mix.members[0].lane
		if until := e.leadsWhileLoading(last, head); until > 0 && e.tx.Now() < until {
			return last, until
		}
	}
	for ln := range lv.ready {
		return ln, 0
	}
	return cmp.Or(lv.resident.Min(), head.lane()), 0
}

// ready yields the lanes of the mix that run, and have a job that needs no load.
func (lv *level) ready(yield func(*lane) bool) {
	for i := range lv.mix.members {
		if ln := lv.mix.members[i].lane; lv.mix.roles[i] != waits && lv.resident.Has(&ln.inLevel) && !yield(ln) {
			return
		}
	}
}

// leadsWhileLoading is until when ln stays the lead though it waits for a load, in case that hangs. It does if head would
// load files only to lose them to it, or has had its stretch and would fill the room again, so that both ran half empty.
func (e *Engine) leadsWhileLoading(ln *lane, head *Job) time.Duration {
	if !ln.loading || head.Circuit.values[SRS].State() != ledger.Absent && !ln.jobs.Min().passed {
		return 0
	}
	v := e.awaited(ln)
	return v.began + min(2*cmp.Or(v.took, head.Circuit.values[v.kind].took), ages[late])
}

// passLimit is until when j may go before head.
func (e *Engine) passLimit(head, j *Job) time.Duration {
	lv, now := e.level(head.ticket.Priority), e.tx.Now()
	switch {
	case j.ticket.Before(head.ticket):
		return math.MaxInt64
	case earlier(j, lv.due.Min()) != j:
		return 0
	}
	began := now
	if head.passed {
		began = head.passedAt
	}
	return min(later(began, lv.mix.stretch), later(lv.firstPassed(head, now), e.settings.MaxBypass))
}

// startsInTime reports whether j could start once running work ends.
func (e *Engine) startsInTime(j *Job) bool {
	p := e.priceJob(j)
	return e.tx.Shortfall(&p.Need, ledger.Recent) <= e.running.ordinaryBytes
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
