package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// A Progress says what has become of an unfinished job.
type Progress struct {
	ID, Tenant       string
	Circuit          *Circuit
	Priority         ledger.Priority
	Partitions, Done int
	Running          int           // those that are granted and have not ended
	Held             int64         // by those
	Waited           time.Duration // until its first partition started, or so far
	HasDeadline      bool
	TimeLeft         time.Duration // negative once the deadline has passed
	Reason           ledger.Reason // why its next partition waits; None if it has had them all
	Awaited          Kind          // as in Head
}

// progress is a job's part of that.
type progress struct {
	done    int
	held    int64
	waited  time.Duration // once it has run
	inIndex link
}

// list makes j known by its ID. A preload is no user's job, and is left out.
func (e *Engine) list(j *Job) {
	if j.ID != "" && j.Partitions > 0 {
		e.byID.put(j.ID, j.inIndex.follow(e.byID.byName[j.ID], j))
	}
}

func (e *Engine) unlist(j *Job) {
	if j.inIndex.job == nil {
		return
	}
	switch older, wasNewest := j.inIndex.unlink(); {
	case !wasNewest:
	case older == nil:
		e.byID.delete(j.ID)
	default:
		e.byID.put(j.ID, older)
	}
}

// Find describes the unfinished jobs that have the given ID, oldest first.
func (e *Engine) Find(id string) []Progress {
	defer e.Lock().Leave()
	var found []Progress
	for l := e.byID.byName[id]; l != nil; l = l.older {
		found = append(found, e.progressOf(l.job))
	}
	slices.Reverse(found)
	return found
}

// FirstJobs describes at most n jobs that run, oldest first, and then at most n that only wait, in the order of the queue.
func (e *Engine) FirstJobs(n int) []Progress {
	defer e.Lock().Leave()
	var running []*Job
	for c := range e.running.circuits.All() {
		for p := range c.partitions.All() {
			running = append(running, p.job)
		}
	}
	slices.SortFunc(running, func(a, b *Job) int { return cmp.Compare(a.ticket.Seq, b.ticket.Seq) })
	running = slices.Compact(running)

	var waiting []*Job
	for p := ledger.Reserved; p >= ledger.Low; p-- {
		waiting = e.level(p).backlog.root.appendFirst(waiting, n+len(running))
	}
	waiting = slices.DeleteFunc(waiting, func(j *Job) bool { return j.running > 0 || j.granted != nil })

	var all []Progress
	for _, jobs := range [...][]*Job{running, waiting} {
		for _, j := range jobs[:min(n, len(jobs))] {
			all = append(all, e.progressOf(j))
		}
	}
	return all
}

func (e *Engine) progressOf(j *Job) Progress {
	now := e.tx.Now()
	p := Progress{
		ID: j.ID, Tenant: j.Tenant, Circuit: j.Circuit, Priority: j.Priority,
		Partitions: j.Partitions, Done: j.done, Running: j.running, Held: j.held, Waited: j.waited,
	}
	for untaken := j.granted; untaken != nil; untaken = untaken.next {
		p.Running++
	}
	if !j.ran {
		p.Waited = now - j.Since
	}
	if j.Deadline != 0 {
		p.HasDeadline = true
		p.TimeLeft = j.Deadline - now
	}
	if j.queued {
		p.Reason, p.Awaited = e.whyWaiting(j)
	}
	return p
}
