package engine

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// A job that would miss its deadline only takes the machine from jobs that could meet theirs. So it is refused
// when it arrives, if the forecast says so, or else when its time runs out. A job that has started runs to its end.

// ErrTooLate refuses a job that would not finish by its deadline.
var ErrTooLate = errors.New("too late")

const (
	// A job must be expected to leave this part of its time unused. Under overload every job that is
	// admitted has only just made it, and half of them would otherwise be late.
	spareTime = 6
	// doubtAfter is how long a circuit with no jobs is refused on the word of its old readings.
	doubtAfter = 2 * time.Minute
	// blindRetry is the advice when nothing is known of the work ahead.
	blindRetry = time.Second
)

// A Refusal is an error that waiting may mend.
type Refusal struct {
	error
	after time.Duration
}

func (r *Refusal) Unwrap() error { return r.error }

// RetryAfter is when a job like the refused one is expected to be accepted, if no other arrives. It is positive.
func (r *Refusal) RetryAfter() time.Duration {
	if r.after <= 0 {
		return blindRetry
	}
	return r.after
}

// punctuality is a job's part in this.
type punctuality struct {
	stopExpiry func()
	onTrust    bool // it runs whatever its circuit is thought to cost, to see if that is still so
}

// lateness is a circuit's part.
type lateness struct {
	refusing      bool // it has no jobs, and none has been accepted since refusingSince
	refusingSince time.Duration
}

func (j *Job) timed() bool { return j.Deadline != 0 && j.class().refusable }

// usable is the part of the time allowed that a forecast may fill.
func usable(allowed time.Duration) time.Duration { return allowed - allowed/spareTime }

// refuseIfLate returns the error for a placed job that would miss its deadline. Otherwise it returns the time to spare.
func (e *Engine) refuseIfLate(j *Job) (slack time.Duration, err error) {
	c, allowed := j.Circuit, j.Deadline-e.tx.Now()
	if allowed <= 0 {
		return 0, &Refusal{error: fmt.Errorf("%w: its deadline had passed when it arrived", ErrTooLate)}
	}
	if err := e.refuseForBackoff(j, allowed); err != nil {
		return 0, err
	}
	f := e.forecast(j, nil)
	switch {
	case e.doubts(c) && f.wait < usable(allowed):
		j.onTrust = true
		c.cost.doubt()
	case e.running.all == 0:
		// Nothing is lost by trying, and a wrong estimate gets its chance to be corrected.
		j.onTrust = e.jobs == 0
	case f.total() > usable(allowed):
		return 0, e.refuseLate(j, f, allowed)
	default:
		if err := e.refuseForShutOut(j); err != nil {
			return 0, err
		}
	}
	e.renewShutOut(j, allowed)
	return max(allowed-f.total(), 0), nil
}

// doubts reports whether c has gone so long without a job that its cost is to be measured again.
// A machine that other circuits keep busy would otherwise refuse it for ever, after one slow run.
func (e *Engine) doubts(c *Circuit) bool {
	return c.refusing && c.unfinished == 0 && e.tx.Now()-c.refusingSince >= doubtAfter
}

func (e *Engine) refuseLate(j *Job, f forecast, allowed time.Duration) error {
	c := j.Circuit
	if c.unfinished == 0 && !c.refusing {
		c.refusing = true
		c.refusingSince = e.tx.Now()
	}
	refusal := &Refusal{
		error: &lateError{allowed: allowed, forecast: f},
		after: e.retryAfter(j, f, allowed),
	}
	if e.runTime(j, 1) <= usable(allowed) {
		e.noteShutOut(j, allowed)
	}
	if f.load > 0 && f.total()-f.load <= usable(allowed) {
		e.warmUp(j)
	}
	return refusal
}

// retryAfter is how long it takes until a job like j would be expected in time.
func (e *Engine) retryAfter(j *Job, f forecast, allowed time.Duration) time.Duration {
	over := f.total() - usable(allowed)
	switch {
	case over <= f.wait+f.load:
		// Both shrink as time passes, but a run that overruns holds the wait still. A client that
		// was told of the last few nanoseconds would then spin.
		return max(over, allowed/100)
	case e.runTime(j, 1) <= usable(allowed):
		return min(max(over, f.firstEnd), f.drain+f.load) // The crowd must thin out.
	}
	return f.drain
}

// warmUp loads the SRS for a job that is refused only for the time that takes. Where a load lasts
// longer than any client waits, the circuit would otherwise never be served again.
func (e *Engine) warmUp(refused *Job) {
	c := refused.Circuit
	if c.values[SRS].State() != ledger.Absent || c.firstJob() != nil {
		return
	}
	j := &Job{
		ID: "preload", Circuit: c, Tenant: refused.Tenant, WorkingSet: refused.WorkingSet,
		Priority: refused.Priority, Context: refused.Context, Waker: nobody{},
	}
	j.ticket = e.tx.Ticket(refused.ticket.Priority)
	e.place(j)
	e.limitPassing(j, 0) // The refused client is told to come back when the load should have ended.
	e.accept(j)
}

// outlastsItsJobs reports whether v's load is kept though no job waits for it. If it lasts longer than
// their deadlines, a full machine would otherwise cancel it each time, and the circuit would never be served.
func (v *value) outlastsItsJobs() bool {
	return v.timed && v.kind == SRS && v.State() == ledger.Loading && v.age < hung && v.circuit.removed == nil
}

type nobody struct{}

func (nobody) Wake() {}

// watchDeadline follows the acceptance of a job that has the given time to spare.
func (e *Engine) watchDeadline(j *Job, slack time.Duration) {
	e.limitPassing(j, slack/2)
	j.stopExpiry = e.tx.After(j.Deadline-e.tx.Now(), func() { e.drop(j) })
}

// unwatchDeadline is called when j starts, or ends without.
func (j *Job) unwatchDeadline() {
	if j.stopExpiry != nil {
		j.stopExpiry()
		j.stopExpiry = nil
	}
}

// dropIfLate withdraws the job whose turn it is, if the time that it has left will no longer do,
// unless no other job wants the machine.
func (e *Engine) dropIfLate(j *Job) bool {
	if j.stopExpiry == nil || j.admitted > 0 {
		return false
	}
	left := j.Deadline - e.tx.Now()
	alone := e.running.all == 0 && e.jobs == 1
	if left > 0 && (alone || j.onTrust || e.runTime(j, max(e.running.all, 1)) <= left) {
		return false
	}
	e.drop(j)
	return true
}

func (e *Engine) drop(j *Job) {
	retry := e.standIn(j.pattern(j.Deadline - j.Since))
	after := e.retryAfter(retry, e.forecast(retry, nil), j.Deadline-j.Since)
	after = max(after, e.backoffLeft(retry))
	waited := e.tx.Now() - j.Since
	e.withdraw(j, &Refusal{fmt.Errorf("%w: its time ran out after %v in the queue", ErrTooLate, brief(waited)), after})
}

// A pattern is what a forecast needs of a job, and outlasts it.
type pattern struct {
	circuit    *Circuit
	tenant     string
	priority   ledger.Priority
	partitions int
	workingSet int64
	allowed    time.Duration
}

func (j *Job) pattern(allowed time.Duration) pattern {
	return pattern{j.Circuit, j.Tenant, j.ticket.Priority, j.Partitions, j.WorkingSet, allowed}
}

// standIn returns a job of the pattern, placed as if it had just arrived.
func (e *Engine) standIn(p pattern) *Job {
	j := &Job{Circuit: p.circuit, Tenant: p.tenant, Partitions: p.partitions, WorkingSet: p.workingSet}
	j.ticket = ledger.Ticket{Priority: p.priority, Seq: math.MaxInt64}
	e.place(j)
	return j
}

// A lateError is formatted late, off the lock.
type lateError struct {
	allowed time.Duration
	forecast
}

func (e *lateError) Error() string {
	s := fmt.Sprintf("%v: it has %v, which is not safely more than the %v that it would wait", ErrTooLate, brief(e.allowed), brief(e.wait))
	if e.load > 0 {
		s += fmt.Sprintf(", the %v that its SRS would load", brief(e.load))
	}
	return s + fmt.Sprintf(" and the %v that it would run", brief(e.run))
}

func (*lateError) Unwrap() error { return ErrTooLate }

func brief(d time.Duration) time.Duration { return d.Round(time.Millisecond) }
