package engine

// An Outcome is how a partition ended. It is set once, and has nothing to do with when the memory was freed.
type Outcome uint8

// The outcomes.
const (
	Pending   Outcome = iota
	Done              // Its work ended well.
	Failed            // Its work did not, and its job fails.
	Preempted         // It stopped because it was asked to, and will run again.
	Abandoned         // Its job ended before its work did.
)

// Outcome needs no lock, as Stage does not.
func (p *Partition) Outcome() Outcome { return p.outcome }

// End gives a pending partition its outcome. With Failed or Abandoned, its job fails with cause.
//
// Where there is a choice, call End before Free. Free would otherwise start the next
// partition of a job that has failed, or give a preempted one's room to a later job.
func (p *Partition) End(outcome Outcome, cause error) (jobEnded bool) {
	e, j := p.engine, p.job
	if outcome == Done {
		defer e.Lock().Leave() // Nothing can start because of this.
	} else {
		defer e.Lock().Unlock()
	}
	p.outcome = outcome
	switch outcome {
	case Done:
		j.Circuit.use.Ended++
		j.done++
	case Failed, Abandoned:
		e.fail(j, cause)
	case Preempted:
		j.returning++
	}
	return p.stage == Freed && p.retire()
}

// retire takes a partition that has its outcome and has been freed off its job.
func (p *Partition) retire() (jobEnded bool) {
	e, j := p.engine, p.job
	p.learnCost()
	e.running.longest = max(e.running.longest, p.ran)
	switch p.outcome {
	case Done:
		j.Circuit.runTime = p.ran
	case Failed, Abandoned:
		if p.Measured && p.workingSet == 0 {
			e.trialFailed(j.Circuit)
		}
	case Preempted:
		j.returning--
		p.requeue()
	}
	if !p.observed {
		p.inRuns.Remove() // It was too brief for a sample, or no one takes any.
	}
	j.running--
	e.forgetIfFinished(j)
	if j.Preemptible {
		j.Waker.Wake() // Take waits while a partition may yet run again.
	}
	return j.end()
}
