package engine

import (
	"fmt"
	"time"
)

// Under overload, the jobs with the most time to spare fill the machine up to their own limit, and no job
// with less is ever in time. Long proofs shut short ones out that way, or short ones long, or a flood
// every other tenant. So when a circuit or a tenant that has no job at all is refused for the work of
// others, those that do have jobs must leave room for its next one, for a while.

// A party is a way to say whose a job is.
type party uint8

const (
	byCircuit party = iota
	byTenant
	parties
)

// comebackTime is how long room is left for a job that was shut out, beyond the time that it was allowed.
const comebackTime = 2 * time.Minute

// A shutOut is the last job that was refused while its party had none.
type shutOut struct {
	pattern
	until time.Duration
}

// hasOthers reports whether a placed job's party has unfinished jobs at its priority.
func (j *Job) hasOthers(by party) bool {
	if by == byTenant {
		return j.tenant != nil
	}
	return j.lane().waiting > 0 || j.lane().running > 0 // A preload has no partitions, and so does not count.
}

// noteShutOut follows the refusal of a job that would have been in time on an empty machine.
func (e *Engine) noteShutOut(j *Job, allowed time.Duration) {
	for by := range parties {
		if !j.hasOthers(by) {
			e.shutOut[by] = shutOut{j.pattern(allowed), j.Deadline + comebackTime}
		}
	}
}

// renewShutOut follows the acceptance of a job. If the room was left for it, that goes on
// while it runs, since later jobs would otherwise take its share of the cores.
func (e *Engine) renewShutOut(j *Job, allowed time.Duration) {
	for by := range parties {
		s := &e.shutOut[by]
		same := by == byCircuit && s.circuit == j.Circuit || by == byTenant && s.tenant == j.Tenant
		if same && e.tx.Now() < s.until && !j.hasOthers(by) {
			*s = shutOut{j.pattern(allowed), j.Deadline + comebackTime}
		}
	}
}

// refuseForShutOut returns the error for a job that would be in time itself, but would keep another out.
func (e *Engine) refuseForShutOut(j *Job) error {
	for by := range parties {
		s := &e.shutOut[by]
		if e.tx.Now() >= s.until || s.priority < j.ticket.Priority || s.circuit.removed != nil || !j.hasOthers(by) {
			continue
		}
		other := e.standIn(s.pattern)
		f := e.forecast(other, j)
		if f.load+f.run > usable(s.allowed) {
			f.load = 0 // No room would make up for that, so the room is left for a retry that finds the key.
		}
		if f.total() > usable(s.allowed) {
			err := fmt.Errorf("%w: the machine is overloaded, and room is left for jobs of %q that have only %v", ErrTooLate, s.circuit.ID, brief(s.allowed))
			return &Refusal{err, min(e.retryAfter(other, f, s.allowed), s.until-e.tx.Now())}
		}
	}
	return nil
}
