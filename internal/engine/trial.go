package engine

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/share"
)

// A process has one resident size, so only work that runs alone can be measured exactly. But emptying the
// machine stops a server. So a first run or first load is a trial: ordinary work whose pad is all but an
// eighth of the room. Small work goes on in that eighth. Now and then, a trial takes all the room.

const (
	eighth = 8
	// TrialTime is how long a first run or load keeps its pad, in case it hangs.
	TrialTime = share.LongRun
	// aloneGrowth is how many times as long each interval between runs alone is as the one before.
	aloneGrowth = 8
)

// FirstRunPad is how much of the room a first run or load keeps free. Small work goes on in the rest.
func FirstRunPad(room int64) int64 { return room - room/eighth }

// A claim is how much of the room a request wants as its pad.
type claim uint8

const (
	noClaim claim = iota
	mostRoom
	allRoom
)

// A trial is the pad of a partition or a load that is being measured.
type trial struct {
	claim     claim // noClaim unless it is under way
	pad       int64
	shared    int64 // what it keeps free of a shared budget
	stopTimer func()
}

// trials is what the engine knows of all of them.
type trials struct {
	count, firsts int
	pads          int64
	passers       int64 // what was granted to the running partitions that went past a job that waited for a trial
	passable      int64 // how much more may go past the job at which serving stopped
	passer        *Job  // it may go past that job, but waits for the shared budget
}

// aloneState is a circuit's part in being measured alone.
type aloneState struct {
	dueAt int64         // when so many of its partitions have ended
	until time.Duration // its next partition waits for an empty machine until then
}

// usualTime is twice what a partition takes, since no two take the same.
func (c *Circuit) usualTime() time.Duration { return later(c.runTime, c.runTime) }

// takesTrials is false for a preload, which has no partition, and for a job that needs no pad.
func (j *Job) takesTrials() bool { return j.Partitions != 0 && !j.unpadded() }

// claimOf returns the claim of the next step that r would take: the load of its SRS, or else its partition.
func (e *Engine) claimOf(r *request) claim {
	c := r.circuit
	switch {
	case c.values[SRS].State() == ledger.Absent && c.files.MeasureSRS:
		return mostRoom
	case c.values[SRS].State() == ledger.Absent, !r.measured, r.job != nil && !r.job.takesTrials():
		return noClaim
	case r.workingSet == 0:
		return mostRoom
	case r.job != nil && classOf(r.Priority).patient && e.tx.Now() < c.alone.until:
		return allRoom
	}
	return noClaim
}

// beginMeasuringAlone is called when r waits for memory, which is when a loose size costs something.
// It reports whether r is now to run alone. A partition that hangs must not keep the machine
// half empty for that, so r waits no longer than those that run usually take.
func (e *Engine) beginMeasuringAlone(r *request) bool {
	c := r.circuit
	if !r.measured || r.claim != noClaim || !classOf(r.Priority).patient || !c.size.Loose || c.use.Ended <= c.alone.dueAt {
		return false
	}
	c.alone.dueAt = c.use.Ended * aloneGrowth
	for other := range e.running.circuits.All() {
		if other.partitions.Len() > 0 {
			c.alone.until = max(c.alone.until, later(e.tx.Now(), other.usualTime()))
		}
	}
	return true
}

// waitsForTrial reports whether r must wait for a trial's pad, or for room for its own.
func waitsForTrial(r *request, s *sums) bool {
	switch {
	case r.claim == noClaim:
		// Small work evicts nothing, or it could take the key that the trial is waiting to use.
		return (s.trials > 0 || r.passes) && ledger.Sum(r.Bytes, s.padsWith(r), s.trialPads) > s.Free
	case s.trials > 0:
		return true
	case r.claim == allRoom:
		return s.beside > 0
	}
	return s.occupied > s.trialRoom(r)/eighth
}

// trialRoom is the room that a trial would share with the work that runs, once it had evicted for its guess.
func (s *sums) trialRoom(r *request) int64 {
	free := s.Free
	if r.claim != noClaim {
		free = max(free, min(r.Bytes, s.Evictable)) - (r.Bytes - r.excess)
	}
	return max(free+s.freeing, 0)
}

// beginTrial gives t its pad, once the work has been charged. lapsed runs if that ends by time.
func (e *Engine) beginTrial(t *trial, r *request, lapsed func()) {
	free := max(e.tx.Room(min(r.Priority, ledger.High)), 0)
	lasts := r.circuit.usualTime()
	t.claim = r.claim
	t.pad = free
	if r.claim == mostRoom {
		room := free + e.running.ordinaryBytes
		lasts = TrialTime
		t.pad = FirstRunPad(room)
		e.trials.firsts++
	}
	e.trials.count++
	e.trials.pads += t.pad
	e.share.cover(t)
	t.stopTimer = e.tx.After(lasts, lapsed)
}

// endTrial takes the pad of one of c's trials away, if it has one.
func (e *Engine) endTrial(c *Circuit, t *trial) {
	if t.claim == noClaim {
		return
	}
	t.stopTimer()
	e.trials.count--
	e.trials.pads -= t.pad
	e.share.uncover(t, t.shared)
	if t.claim == mostRoom {
		e.trials.firsts--
		e.noteTrialEnd(c)
	}
	*t = trial{}
}

func (p *Partition) beginTrial(r *request) {
	p.job.Circuit.alone.until = 0
	p.job.lane().trials++
	p.engine.beginTrial(&p.trial, r, p.endTrial)
}

func (p *Partition) endTrial() {
	if p.trial.claim != noClaim {
		p.engine.endTrial(p.job.Circuit, &p.trial)
		p.job.lane().trials--
		p.engine.refile(p.job.Circuit)
	}
}

// takeFromTrial keeps bytes that p is now charged from counting in its pad as well.
func (p *Partition) takeFromTrial(n int64) {
	p.engine.share.uncover(&p.trial, n)
	n = min(max(n, 0), p.trial.pad)
	p.trial.pad -= n
	p.engine.trials.pads -= n
}

// passable returns how many bytes of later work may go past r, which waits for a trial.
// That is an eighth of the room, and only while r would wait without them too.
func (e *Engine) passable(r *request) int64 {
	s := e.gather(r)
	share := s.trialRoom(r) / eighth
	if r.claim == allRoom || r.claim == noClaim && r.Bytes+r.pad <= share {
		return 0
	}
	s.occupied -= e.trials.passers
	if !waitsForTrial(r, &s) {
		return 0
	}
	return share - e.trials.passers
}

// passTrial admits the smallest job that stands before end and may go past head. It reports whether there was one.
func (e *Engine) passTrial(head *Job, end ledger.Ticket) bool {
	blocked := e.requestOf(head)
	e.trials.passable = e.passable(&blocked)
	for p := head.ticket.Priority; p >= ledger.Low; p-- {
		j := first(&e.level(p).bySize)
		if j == nil || !j.ticket.Before(end) || !e.hasLoadSlot(j) {
			continue
		}
		if e.replaceOutdated(j) {
			return true
		}
		r := e.requestOf(j)
		r.passes = true
		if r.claim == noClaim && ledger.Sum(r.Bytes, r.pad) <= e.trials.passable {
			reason := e.admit(&r).Reason
			if reason == Shared {
				e.trials.passer = j
			}
			return reason == ledger.None
		}
	}
	return false
}
