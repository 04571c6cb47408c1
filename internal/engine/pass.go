package engine

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// Circuits that do not fit side by side would evict each other at every job, and those that barely do
// would leave no room for partitions. So they are served in stretches: for a while, later jobs of the
// circuit that is loaded pass the first job of the other. Then the engine switches.

// passFactor is how many times the cost of a switch a job may be passed for. Switching then
// takes a twentieth of the time at most, so longer passing would gain next to nothing.
const passFactor = 20

// passing is a level's record of who has gone before whom.
type passing struct {
	served *lane           // the last to be granted a partition
	passes []pass          // each by a later job than the last
	due    heap.Heap[*Job] // jobs that may be passed no more, for their deadlines' sake, in order
}

// A pass says that every job that was still waiting before this turn and ticket was passed at this time.
type pass struct {
	turn, seq int64
	at        time.Duration
}

// compare orders the place of a pass and that of a job.
func (p pass) compare(j *Job) int {
	return cmp.Or(cmp.Compare(p.turn, j.turn), cmp.Compare(p.seq, j.ticket.Seq))
}

// patience is a job's part in passing.
type patience struct {
	passed   bool // while it was the head
	passedAt time.Duration
	due      *due // nil unless it has a deadline
}

// A due is the time from which a job may be passed no more.
type due struct {
	at        time.Duration
	stopTimer func()
	inLevel   heap.Node[*Job]
}

// passer returns the later job that goes before head, if one does, and until when it may.
func (e *Engine) passer(head *Job) (j *Job, until time.Duration) {
	lv := e.level(head.ticket.Priority)
	j = first(&lv.resident)
	last := lv.served
	crowded := last != nil && last != head.lane() && lv.resident.Has(&last.inLevel) && e.crowds(head.Circuit, last.circuit)
	if crowded {
		j = last.jobs.Min()
	}
	if j == nil || j == head || !head.class().passable {
		return nil, 0
	}
	until = e.passLimit(head, j)
	if e.tx.Now() >= until {
		return nil, 0
	}
	if r := e.requestOf(head); !crowded && e.tx.Shortfall(&r.Need, ledger.Cheap) <= 0 {
		return nil, 0 // There is room for both.
	}
	if !e.startsOnceWorkEnds(j) {
		return nil, 0 // It waits for memory that may never be released, and would hold head up too.
	}
	return j, until
}

func (e *Engine) startsOnceWorkEnds(j *Job) bool {
	r := e.requestOf(j)
	s := e.gather(&r)
	all := relief{partitions: s.beside, slots: e.running.synthesizing, charged: s.freeing}
	after := s.without(&all, &r)
	reason := decide(&r, &after).reason
	return reason != ledger.Memory && reason != ledger.Ceiling
}

// passLimit is until when j may go before head.
func (e *Engine) passLimit(head, j *Job) time.Duration {
	lv, now := e.level(head.ticket.Priority), e.tx.Now()
	if earlier(j, lv.due.Min()) != j {
		return 0
	}
	began := now
	if head.passed {
		began = head.passedAt
	}
	if srs := head.Circuit.values[SRS]; srs.began > began && srs.State().Usable() {
		return 0 // The switch to head's circuit has been paid for, and j would undo it.
	}
	// Every circuit that waits must get its stretch before the first job that was passed has waited MaxBypass.
	share := e.settings.MaxBypass / time.Duration(lv.resident.Len()+lv.absent.Len()-1)
	stretch := min(share, stretchTime(head.Circuit, j.Circuit))
	return min(later(began, stretch), later(lv.firstPassed(head, now), e.settings.MaxBypass))
}

// stretchTime is how long passing pays. A switch and the switch back cost two loads, and
// the machine runs half empty while the last partitions end.
func stretchTime(passed, loaded *Circuit) time.Duration {
	if loaded.use.Ended == 0 {
		return math.MaxInt64
	}
	back := loaded.values[SRS].took
	cost := cmp.Or(passed.values[SRS].took, back) + back + loaded.runTime/2
	return min(cost, math.MaxInt64/passFactor) * passFactor
}

// crowds reports whether keeping both circuits' files would slow either by more than switching between them does.
func (e *Engine) crowds(a, b *Circuit) bool {
	slowed := func(c, other *Circuit) bool {
		alone := e.tx.Total() - e.reserve.bytes - e.fileBytes(c)
		return e.rate(c, alone-e.fileBytes(other)) < e.rate(c, alone)*(1-1.0/passFactor)
	}
	return slowed(a, b) || slowed(b, a)
}

// switchEnds is until when j waits because a job that was passed is loading for its own stretch, or 0.
// The last stretch would otherwise fill the room again meanwhile, and both would run half empty.
// In case the load hangs, j waits at most twice as long as such a load has taken.
// A job with a deadline does not wait, since its time would run out beside an empty machine.
func (e *Engine) switchEnds(j *Job) time.Duration {
	next := first(&e.level(j.ticket.Priority).parked)
	if next == nil || j.timed() || !next.passed || !next.before(j) {
		return 0
	}
	srs := next.Circuit.values[SRS]
	usual := cmp.Or(srs.took, j.Circuit.values[SRS].took)
	until := srs.began + min(2*usual, ages[late])
	if srs.work == idle || e.tx.Now() >= until || !e.crowds(next.Circuit, j.Circuit) {
		return 0
	}
	return until
}

// firstPassed is when j was first passed, or now if it has not been.
func (s *passing) firstPassed(j *Job, now time.Duration) time.Duration {
	i, isPasser := slices.BinarySearchFunc(s.passes, j, pass.compare)
	if isPasser {
		i++
	}
	if i == len(s.passes) {
		return now
	}
	return max(s.passes[i].at, j.Since) // Its tenant's turn may have put it before a pass that it never saw.
}

func (e *Engine) notePass(head, by *Job, until time.Duration) {
	e.serveAgain(until)
	e.level(by.ticket.Priority).noteTurn(by)
	s, now := &e.level(by.ticket.Priority).passing, e.tx.Now()
	if !head.passed {
		head.passed = true
		head.passedAt = now
	}
	if n := len(s.passes); n == 0 || s.passes[n-1].compare(by) < 0 {
		s.passes = append(s.passes, pass{by.turn, by.ticket.Seq, now})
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
	if j.queued {
		waited := e.tx.Now() - j.Since
		e.limitPassing(j, after/2-waited/2)
	}
}

// limitPassing has j passed for no longer than d from now. Of two limits, the earlier holds.
func (e *Engine) limitPassing(j *Job, d time.Duration) {
	at := e.tx.Now() + d
	if j.due != nil && j.due.at <= at {
		return
	}
	j.clearDeadline()
	lv := e.level(j.ticket.Priority)
	j.due = &due{at: at}
	j.due.stopTimer = e.tx.After(d, func() { fileAt(&lv.due, &j.due.inLevel, j, j) })
}

func (j *Job) clearDeadline() {
	if j.due != nil {
		j.due.stopTimer()
		j.due.inLevel.Remove()
		j.due = nil
	}
}
