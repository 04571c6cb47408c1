package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
)

// ErrPreempted is why a partition is asked to stop.
var ErrPreempted = errors.New("preempted")

const (
	// mostStops is how often a partition may be stopped before no waiter stops it, and pressure does so last.
	// At twice that, its job fails.
	mostStops = 16
	// mostKills is how often the kernel may kill it before it is given the whole budget, for one last try.
	mostKills = 3
)

// An attempt is what a partition carries from one run to the next.
type attempt struct {
	Index int
	Stops int // so far

	kills  int
	needs  int64 // the most that it was seen to use
	wanted int64 // what it is charged if there is room, since it was stopped short of what it needs
}

// requeue sends a preempted partition back to its job's place in the queue, charged
// what it was seen to need, unless that can never fit or the job has failed.
func (p *Partition) requeue() {
	e, j := p.engine, p.job
	next := p.attempt
	next.Stops++
	next.needs = max(next.needs, p.peak)
	switch {
	case p.cause == Kill:
		next.kills++
		next.wanted = scale(max(next.needs, next.wanted, p.lastCharge), 2)
		if next.kills >= mostKills {
			next.wanted = e.tx.Total()
		}
	case p.Stops > 0 && p.peak > p.firstCharge:
		// It has outgrown what its last run showed. Charged only that again, it would be stopped at every step of its growth.
		next.wanted = scale(p.peak, 2)
	}
	if err := cmp.Or(j.err, e.mayRerun(j, next)); err != nil {
		e.fail(j, err)
		return
	}
	at, _ := slices.BinarySearchFunc(j.reruns, next, func(a, b attempt) int { return cmp.Compare(a.Index, b.Index) })
	j.reruns = slices.Insert(j.reruns, at, next)
	e.enqueue(j)
}

func (e *Engine) mayRerun(j *Job, a attempt) error {
	stated := cmp.Or(j.WorkingSet, e.leastWorkingSet(j.Circuit))
	err := e.fits(j.Circuit, max(stated, a.needs), j.ticket.Priority)
	switch {
	case e.tx.Closed():
		return ledger.ErrClosed
	case errors.Is(err, ledger.ErrTooLarge) && a.needs > stated:
		// It was stopped short, so no budget can be promised to do.
		return fmt.Errorf("partition %d was stopped when it used %s, and so %w of %s",
			a.Index, size.Format(a.needs), ledger.ErrTooLarge, size.Format(e.tx.Total()))
	case err != nil:
		return err
	case a.kills > mostKills:
		return fmt.Errorf("partition %d was killed %d times, the last with the budget to itself, and was seen to use %s: it %w of %s",
			a.Index, a.kills, size.Format(a.needs), ledger.ErrTooLarge, size.Format(e.tx.Total()))
	case a.Stops >= 2*mostStops:
		return fmt.Errorf("partition %d was %w %d times", a.Index, ErrPreempted, a.Stops)
	}
	return nil
}

// nextAttempt is the partition that j is to be granted next. Those that run again go first.
func (j *Job) nextAttempt() attempt {
	if len(j.reruns) > 0 {
		return j.reruns[0]
	}
	return attempt{Index: j.admitted}
}

// largest is the working set that must fit for j to finish, or 0 for its circuit's own.
func (j *Job) largest() int64 {
	n := j.WorkingSet
	for _, a := range j.reruns {
		if a.needs > cmp.Or(n, j.Circuit.WorkingSet) {
			n = a.needs
		}
	}
	return n
}

// addAttempt adds what is known of j's next partition to what is known of its circuit.
func (r *request) addAttempt(j *Job) {
	a := j.nextAttempt()
	r.floor = max(a.needs-r.workingSet, 0)
	r.doubt = min(r.doubt, max(r.workingSet-a.needs, 0))
	r.excess = max(r.excess, r.floor, a.wanted-r.workingSet)
}

// unpadded reports whether j's work is measured exactly and can be stopped, and so needs no pad.
func (j *Job) unpadded() bool { return j.Preemptible && j.Circuit.watched.Len() > 0 }
