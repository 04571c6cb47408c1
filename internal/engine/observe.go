package engine

import "time"

// Use is what one circuit's started partitions hold, of those whose working set is stated and that are not watched.
type Use struct {
	Circuit    *Circuit
	Partitions int
	Estimate   int64         // their whole working sets
	Held       int64         // what they hold of those now
	Youngest   time.Duration // when the last was granted
	Ended      int64         // partitions of any kind that have ended well, ever
}

// A Run is one partition that is measured, or has had child processes.
type Run struct {
	Partition  *Partition // it only tells runs apart
	Circuit    *Circuit
	Measured   bool // its working set is the circuit's measured one
	WorkingSet int64
	Held       int64
	Started    time.Duration
	Running    bool // it has not been freed
	InTrial    bool
	First      bool // its trial is a first run
	Watched    bool
	Bare       bool    // it works in this process with neither a size nor a pad
	Children   int64   // the peak of its child processes
	Outcome    Outcome // once it has one, it is not listed again
}

// An Observation is the engine at one moment, as package adapt needs it.
type Observation struct {
	Stats
	Uses []Use // of each circuit that has had a partition since the last observation
	Runs []Run

	HungLoads int   // among Loading
	Firsts    int   // first runs and first loads that have their pads
	TrialPads int64 // what trials may use without being charged
}

// Observe fills in o, and reuses its slices.
func (e *Engine) Observe(o *Observation) {
	defer e.Lock().Leave()
	*o = Observation{
		Stats: e.stats(), Uses: o.Uses[:0], Runs: o.Runs[:0],
		HungLoads: e.loads.hung, Firsts: e.trials.firsts, TrialPads: e.trials.pads,
	}
	for _, c := range e.running.circuits.Values() {
		use := c.use
		use.Circuit = c
		if p := c.partitions.Min(); p != nil {
			use.Youngest = p.granted
		} else {
			c.inRunning.Remove()
		}
		o.Uses = append(o.Uses, use)
	}
	for _, p := range e.runs.Values() {
		o.Runs = append(o.Runs, Run{
			Partition: p, Circuit: p.job.Circuit, Measured: p.Measured, WorkingSet: p.workingSet, Held: p.bytes,
			Started: p.Started, Running: p.started(), InTrial: p.trial.claim != noClaim, First: p.trial.claim == mostRoom,
			Watched: p.watched, Bare: p.bare(), Children: p.peak, Outcome: p.outcome,
		})
		p.observed = true
		if p.outcome != Pending {
			p.inRuns.Remove()
		}
	}
}

// countUse adds p to its circuit's Use, or with sign -1 takes it out.
func (p *Partition) countUse(sign int) {
	if p.Measured {
		return
	}
	use := &p.job.Circuit.use
	use.Partitions += sign
	use.Estimate += int64(sign) * p.workingSet
	use.Held += int64(sign) * p.bytes
}

// listRun has Observe list p until it has told of its outcome.
func (p *Partition) listRun() {
	if p.outcome == Pending {
		p.engine.runs.Put(&p.inRuns, p, 0)
	}
}

// TrialIsNext reports whether Take would return a partition that is a trial.
func (e *Engine) TrialIsNext(j *Job) bool {
	defer e.Lock().Leave()
	return j.granted != nil && j.granted.trial.claim != noClaim
}
