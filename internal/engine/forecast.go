package engine

import (
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// A forecast says how long a job that is about to be queued would take, if no other arrived.
// It is made of the costs that are known, and takes the others for nothing.
type forecast struct {
	wait time.Duration // for the work ahead of it
	load time.Duration // then for its SRS
	run  time.Duration

	firstEnd time.Duration // until one of the running partitions ends
	drain    time.Duration // until they all have, and the work ahead too
}

func (f forecast) total() time.Duration { return f.wait + f.load + f.run }

// forecast is for a placed job. If another is given, it is taken to have been submitted just before.
// Its cost grows with the partitions that run, but not with the queue.
func (e *Engine) forecast(j, other *Job) forecast {
	ahead := e.workAhead(j)
	var starting []*Job
	switch {
	case other == nil:
	case e.workAhead(other) == 0 && e.hasRoom(other):
		starting = append(starting, other)
	case other.before(j):
		ahead += other.Circuit.cost.of(other.Partitions)
	}

	// Each running partition has a seat on the machine, and there is one more if j would fit now.
	room := e.hasRoom(j) || e.running.all == 0
	seats := e.running.all + len(starting)
	if room {
		seats++
	}
	free := e.timesLeft(j, seats)
	for _, k := range starting {
		free = append(free, e.timeLeft(k.Circuit, 0, 0, seats))
	}
	var f forecast
	if len(free) > 0 {
		slices.Sort(free)
		f.firstEnd = free[0]
		f.drain = free[len(free)-1] + ahead
	}
	if room {
		free = slices.Insert(free, 0, 0)
	}
	f.wait = waitFor(ahead, free)
	f.load = e.loadLeft(j.Circuit, f.wait)
	f.run = e.runTime(j, seats)
	return f
}

// runTime is how long j's partitions take from the start of the first, as part of a crowd.
func (e *Engine) runTime(j *Job, crowd int) time.Duration {
	return j.Circuit.cost.of(j.Partitions-1) + e.timeLeft(j.Circuit, 0, 0, crowd)
}

// workAhead is the cost of the queued partitions that would go before a placed job. Weights are as old as
// their jobs, so they only say which part of a level's work is ahead. How much that is comes from today's costs.
func (e *Engine) workAhead(j *Job) (work time.Duration) {
	for p := j.ticket.Priority + 1; p <= ledger.Reserved; p++ {
		work += e.level(p).work
	}
	lv := e.level(j.ticket.Priority)
	ahead, _ := lv.backlog.upTo(j.turn)
	if ahead.weight == 0 {
		return work
	}
	same := lv.work
	if ln := j.lane(); ln.work == 0 {
		same += j.Circuit.cost.of(ln.waiting) // They wait for the same load as j.
	}
	part := float64(ahead.weight) / float64(lv.backlog.root.total().weight)
	return work + time.Duration(part*float64(same))
}

// hasRoom reports whether a partition of j could start with no other having to end, if it were first.
func (e *Engine) hasRoom(j *Job) bool {
	r := request{circuit: j.Circuit, measured: j.measured(), workingSet: j.workingSet()}
	r.Priority = j.ticket.Priority
	e.price(&r)
	s := e.gather(&r)
	return decide(&r, &s).soon()
}

// timesLeft returns how long each running partition will keep its seat from j. The slice is good until the next call.
func (e *Engine) timesLeft(j *Job, crowd int) []time.Duration {
	times, share, now := e.scratch[:0], e.readMeter(), e.tx.Now()
	for c := range e.running.circuits.All() {
		for p := range c.partitions.All() {
			var spent, ran time.Duration
			if p.started() {
				spent = share - p.shareAtStart
				ran = now - p.Started
			}
			left := e.timeLeft(c, spent, ran, crowd)
			if p.job.Preemptible && j.class().preempts != never && p.givesWayTo(j.ticket.Priority) {
				left = min(left, e.settings.PreemptAfter)
			}
			times = append(times, left)
		}
	}
	e.scratch = times
	return times
}

// waitFor is how long it takes until work is done and a seat is free, given when each seat
// comes free, in order. A seat does its part of the machine's work from then on.
func waitFor(work time.Duration, free []time.Duration) time.Duration {
	sum := float64(work) * float64(len(free))
	var wait float64
	for i, at := range free {
		if i > 0 && wait <= float64(at) {
			break
		}
		sum += float64(at)
		wait = sum / float64(i+1)
	}
	return time.Duration(min(wait, mostWork))
}

// loadLeft is how much longer than the given wait a job of c must wait for its SRS, going by the last load of that.
func (e *Engine) loadLeft(c *Circuit, wait time.Duration) time.Duration {
	switch srs := c.values[SRS]; {
	case srs.State().Usable():
		return 0
	case srs.work == idle:
		return srs.took // It begins once the job is first.
	default:
		return max(srs.began+srs.took-e.tx.Now()-wait, 0)
	}
}

// timeToServe is how long it takes until one more than so many of the jobs ahead of j have left the queue.
func (e *Engine) timeToServe(j *Job, jobs int) time.Duration {
	f := e.forecast(j, nil)
	return f.firstEnd + j.Circuit.cost.of(jobs*j.Partitions+j.Partitions-1) + f.load
}
