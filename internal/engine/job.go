package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
	"github.com/headroom-go/headroom/internal/size"
)

// ErrQueueFull refuses a job that finds Settings.MaxJobs waiting ahead of it.
var ErrQueueFull = errors.New("the queue is full")

// ErrNoMore is how Take says that a job has had all its partitions.
var ErrNoMore = errors.New("the job has no more partitions")

// A Waker is told when Take may have news. It is called under the lock, so it may only schedule work.
type Waker interface{ Wake() }

// A Job is one proof. The driver fills in the fields above Since.
//
// It ends once it has nothing left to wait for or release. Exactly one call of Stop, End or Free then says so.
type Job struct {
	ID         string
	Circuit    *Circuit
	Partitions int   // 0 only loads what a partition would use
	WorkingSet int64 // of each partition; 0 for the circuit's own
	Priority   ledger.Priority
	Waker      Waker
	// Preemptible lets its partitions be stopped: see [Partition.OnStop] and [Preempted].
	Preemptible bool
	Tenant      string
	Deadline    time.Duration   // on the engine's clock; 0 for none
	Context     context.Context // for the driver's loads and fetches; it may be nil

	Since time.Duration // when it was submitted

	ticket          ledger.Ticket
	queued          bool
	ran, ended      bool
	admitted        int
	counted         int           // in its lane's waiting
	reruns          []attempt     // stopped partitions, by number
	loading         time.Duration // since its last partition
	granted, newest *Partition    // admitted but not taken, oldest first
	running         int           // taken, and not yet both ended and freed
	returning       int           // of those, the preempted, which are queued again once they are freed
	err             error         // the first reason to stop
	inLane          heap.Node[*Job]
	place
	patience
	punctuality
	progress
}

// Submit queues j, or returns why it is refused.
func (e *Engine) Submit(j *Job) error {
	defer e.Lock().Unlock()
	rank := j.Circuit.rank(j.Priority)
	if e.tx.Closed() {
		return ledger.ErrClosed
	}
	if err := e.fits(j.Circuit, j.WorkingSet, rank); err != nil {
		return err
	}
	// High work does not wait for room to extract in, but that is what a preload is for.
	if j.Partitions == 0 && j.Circuit.files.PCE == Extractor && e.fits(j.Circuit, j.WorkingSet, ledger.Normal) == nil {
		rank = min(rank, ledger.Normal)
	}
	j.ticket = e.tx.Ticket(rank)
	e.place(j)
	if err := e.refuseIfFull(j); err != nil {
		return err
	}
	if j.timed() {
		slack, err := e.refuseIfLate(j)
		if err != nil {
			return err
		}
		e.watchDeadline(j, slack)
	}
	e.accept(j)
	return nil
}

// accept queues a job that has its ticket and its turn.
func (e *Engine) accept(j *Job) {
	j.Since = e.tx.Now()
	j.Circuit.unfinished++
	j.Circuit.refusing = false
	e.joinTenant(j)
	e.list(j)
	e.enqueue(j)
}

// forgetIfFinished undoes accept, once j has nothing left to wait for or release.
func (e *Engine) forgetIfFinished(j *Job) {
	if j.tenant == nil || !j.finished() {
		return
	}
	j.Circuit.unfinished--
	j.unwatchDeadline()
	e.leaveTenant(j)
	e.unlist(j)
}

func (j *Job) finished() bool { return !j.queued && j.granted == nil && j.running == 0 }

func (e *Engine) enqueue(j *Job) {
	if !j.queued {
		j.queued = true
		e.jobs++
		e.level(j.ticket.Priority).backlog.insert(j)
	}
	j.recount()
	fileAt(&j.lane().jobs, &j.inLane, j, j)
	j.lane().largest = max(j.lane().largest, j.largest())
	e.refile(j.Circuit)
}

func (j *Job) lane() *lane { return j.Circuit.lane(j.ticket.Priority) }

// recount keeps the sums of waiting partitions in step with j.
func (j *Job) recount() {
	n := 0
	if j.queued {
		n = j.Partitions - j.admitted + len(j.reruns)
		j.inBacklog.setWeight(j.weightOf(n))
	}
	j.lane().waiting += n - j.counted
	j.counted = n
}

// addGranted puts p last among the partitions that Take has yet to return.
func (j *Job) addGranted(p *Partition) {
	if j.granted == nil {
		j.granted = p
	} else {
		j.newest.next = p
	}
	j.newest = p
}

// served follows a grant to j.
func (e *Engine) served(j *Job) {
	e.level(j.ticket.Priority).noteTurn(j)
	if j.admitted >= j.Partitions && len(j.reruns) == 0 {
		e.dequeue(j)
		e.forgetIfFinished(j) // if it is a preload
		return
	}
	j.recount()
	e.countWork(j.lane())
}

func (e *Engine) dequeue(j *Job) {
	j.queued = false
	j.recount()
	j.inLane.Remove()
	e.level(j.ticket.Priority).backlog.remove(j)
	j.clearDeadline()
	e.jobs--
	e.refile(j.Circuit)
}

// Take returns j's next partition, or nil if it must wait. The error is ErrNoMore after the last, or why j was stopped.
func (e *Engine) Take(j *Job) (*Partition, error) {
	defer e.Lock().Leave()
	p := j.granted
	switch {
	case p != nil:
		j.granted = p.next
		p.next = nil
		if !j.ran {
			j.ran = true
			j.waited = e.tx.Now() - j.Since
			j.unwatchDeadline()
		}
		j.running++
		p.stage = Synthesizing
		p.startMeter()
		p.countStarted(1)
		if p.Measured {
			p.listRun()
		}
		p.Started = e.tx.Now()
		return p, nil
	case j.queued:
		return nil, nil
	case j.err != nil:
		return nil, j.err
	case j.Preemptible && j.running > 0: // They may have to run again.
		return nil, nil
	}
	return nil, ErrNoMore
}

// Stop withdraws, because of err, the partitions of j that have not been taken, if there are any.
func (e *Engine) Stop(j *Job, err error) (ended bool) {
	defer e.Lock().Unlock()
	if j.returning > 0 && err != nil {
		e.fail(j, err)
	} else {
		e.withdraw(j, err)
	}
	return j.end()
}

// fail gives j its error even if it has nothing left to withdraw.
func (e *Engine) fail(j *Job, err error) {
	if j.err == nil {
		j.err = err
	}
	e.withdraw(j, err)
}

func (e *Engine) withdraw(j *Job, err error) {
	if !j.queued && j.granted == nil {
		return
	}
	if j.err == nil {
		j.err = err
	}
	if j.queued {
		j.refund()
		e.dequeue(j)
	}
	for ; j.granted != nil; j.granted = j.granted.next {
		e.revoke(j.granted)
	}
	e.forgetIfFinished(j)
	j.Waker.Wake()
}

func (j *Job) end() bool {
	ends := !j.ended && j.finished()
	j.ended = j.ended || ends
	return ends
}

// Result says whether any partition of j has run, and the first reason that it had to stop.
func (e *Engine) Result(j *Job) (ran bool, err error) {
	defer e.Lock().Leave()
	return j.ran, j.err
}

// Explain wraps the error for j's missed deadline with what it waited for, and who had the memory.
func (e *Engine) Explain(j *Job, err error) error {
	defer e.Lock().Leave()
	awaited := size.Format(ledger.Sum(j.workingSet(), j.Circuit.values[SRS].ToLoad()))
	if v := e.awaited(j.lane()); v != nil {
		awaited = fmt.Sprintf("%q to load", v.Label)
	}
	return e.tx.Explain(err, awaited, j.ticket.Priority)
}
