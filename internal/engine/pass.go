package engine

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// passFactor is how many times the cost of a switch a job may be passed for. Switching then
// takes a twentieth of the time at most, so longer passing would gain next to nothing.
const passFactor = 20

// passing is a level's record of who has gone before whom.
type passing struct {
	served *lane           // last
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

// passer returns the job that goes before head, if one does, and until when it may.
//
// Circuits that do not fit side by side would evict each other at every job, and those that barely
// do would leave no room for partitions. So they are served in stretches: later jobs of head's
// priority go first if their SRS is resident, and head's is absent with no room, or would crowd theirs.
func (e *Engine) passer(head *Job, end ledger.Ticket) (j *Job, until time.Duration) {
	p, lv := head.ticket.Priority, e.level(head.ticket.Priority)
	j = first(&lv.resident)
	last := lv.served
	crowded := last != nil && last != head.lane() && lv.resident.Has(&last.inLevel) && e.crowds(head.Circuit, last.circuit)
	if crowded {
		j = last.jobs.Min()
	}
	if j == nil || j == head || p >= ledger.Critical || !j.ticket.Before(end) || earlier(j, lv.due.Min()) != j {
		return nil, 0
	}
	if srs := head.Circuit.values[SRS]; head.passed && srs.began > head.passedAt && srs.State() == ledger.Ready {
		return nil, 0 // the switch to its circuit has been paid for, and a passer would undo it
	}
	now := e.tx.Now()
	began := now
	if head.passed {
		began = head.passedAt
	}
	// Every circuit that waits must get its stretch before the first job that was passed has waited MaxBypass.
	share := e.settings.MaxBypass / time.Duration(lv.resident.Len()+lv.absent.Len()-1)
	until = min(later(began, min(share, e.passTime(head.Circuit, j.Circuit))), later(lv.firstPassed(head, now), e.settings.MaxBypass))
	if now >= until {
		return nil, 0
	}
	if price := e.priceJob(head); !crowded && e.tx.Shortfall(&price.Need, ledger.Spare) <= 0 {
		return nil, 0
	}
	if price := e.priceJob(j); e.tx.Shortfall(&price.Need, ledger.Recent) > e.running.ordinaryBytes {
		return nil, 0 // it could not start even once running work ends
	}
	return j, until
}

// heldForSwitch reports whether p's job must wait because one that has been passed is loading for its own stretch.
// The room that the last stretch leaves would otherwise be filled again meanwhile, and both would run half empty.
// It waits at most twice as long as such a load has taken, in case this one hangs.
func (e *Engine) heldForSwitch(p *price) bool {
	if p.job == nil || p.Priority >= ledger.Critical || e.settings.MaxBypass == 0 {
		return false
	}
	next := first(&e.level(p.Priority).parked)
	if next == nil || !next.passed || !next.ticket.Before(p.job.ticket) {
		return false
	}
	v := next.Circuit.values[SRS]
	until := v.began + min(2*cmp.Or(v.took, p.circuit.values[SRS].took), ages[late])
	if !v.underWay || e.tx.Now() >= until || !e.crowds(next.Circuit, p.circuit) {
		return false
	}
	e.serveAgain(until)
	return true
}

// crowds reports whether keeping both circuits' files would slow either by more than switching between them does.
func (e *Engine) crowds(a, b *Circuit) bool {
	slowed := func(c, other *Circuit) bool {
		room := e.tx.Total() - e.reserve.bytes - e.fileBytes(c)
		return e.rate(c, max(room-e.fileBytes(other), 0)) < e.rate(c, max(room, 0))*(1-1.0/passFactor)
	}
	return slowed(a, b) || slowed(b, a)
}

// passTime is how long passing pays. A switch and the switch back cost two loads, and
// the machine runs half empty while the last partitions end.
func (e *Engine) passTime(passed, resident *Circuit) time.Duration {
	if resident.use.Ended == 0 {
		return math.MaxInt64
	}
	back := resident.values[SRS].took
	cost := cmp.Or(passed.values[SRS].took, back) + back + resident.runTime/2
	return min(cost, math.MaxInt64/passFactor) * passFactor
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
