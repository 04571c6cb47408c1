package engine

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// Unsized is the Spec.WorkingSet of a circuit whose partitions are measured.
const Unsized = -1

// A Size is what has been measured of such a circuit. Any one reading may be wrong, so each use has a figure of its own.
type Size struct {
	Largest int64 // what a partition is charged; 0 until there is a reading
	Usual   int64 // the same without the largest reading; 0 until there are two
	// Jobs are refused if Least does not fit, but only until LeastUntil. One then runs, to see if that is still so.
	Least      int64
	LeastUntil time.Duration
	InProcess  int64 // what each bare partition is taken to use now
	AtOnce     int   // how many partitions may run at once
	Loose      bool  // the process has used less than was charged, so a run alone might lower it
}

// SetSize changes what c's later partitions are charged.
func (e *Engine) SetSize(c *Circuit, to Size) {
	defer e.Lock().Unlock()
	c.size = to
	c.workingSet = to.Largest
	if to.InProcess > 0 {
		c.chargeBare()
	}
	e.replan(c)
	e.refile(c)
}

// SetKeySize gives c's SRS a measured size. A copy that is loaded keeps no more than that.
func (e *Engine) SetKeySize(c *Circuit, kept, peak int64) {
	defer e.Lock().Unlock()
	if srs := c.values[SRS]; srs.State() == ledger.Ready && kept < srs.Charged() {
		e.running.valueBytes -= int64(min(srs.users, 1)) * (srs.Charged() - kept)
		e.tx.Shrink(&srs.Entry, kept)
	}
	if !c.files.MeasureSRS {
		files := c.files
		files.SRSBytes = kept
		files.Scratch[SRS] = peak - kept
		e.setFiles(c, files)
	}
}

// A Guess is how much to evict for a first run, going by the circuits that have been measured.
type Guess struct {
	PerKeyByte float64 // the key and a partition, for each byte of the key's file
	Keyless    int64   // a partition of a circuit with no key
}

// SetGuess replaces the guess.
func (e *Engine) SetGuess(to Guess) {
	defer e.Lock().Unlock()
	e.guess = to
}

// beside is the guess for c's first run, beside its key.
func (g Guess) beside(c *Circuit) int64 {
	if c.files.KeyFileBytes == 0 {
		return g.Keyless
	}
	return max(scale(c.files.KeyFileBytes, g.PerKeyByte)-c.files.SRSBytes, 0)
}

func (c *Circuit) unsized() bool { return c.WorkingSet == Unsized }

// measured reports whether j's working set is its circuit's measured one.
func (j *Job) measured() bool { return j.WorkingSet == 0 && j.Circuit.unsized() }

// workingSet is 0 if it is not known yet.
func (j *Job) workingSet() int64 {
	c := j.Circuit
	switch {
	case j.WorkingSet > 0:
		return j.WorkingSet
	case j.Preemptible && c.size.Usual > 0:
		return c.size.Usual // If it turns out to be another outlier, it can be stopped.
	}
	return c.workingSet
}

// leastWorkingSet is the one that c's jobs are refused by.
func (e *Engine) leastWorkingSet(c *Circuit) int64 {
	switch {
	case !c.unsized():
		return c.workingSet
	case e.tx.Now() < c.size.LeastUntil:
		return c.size.Least
	}
	return 0
}

// reservedWorkingSet is the one that a critical circuit's reserve covers.
// A single reading must not take so much of the budget that other jobs are refused.
func (e *Engine) reservedWorkingSet(c *Circuit) int64 {
	if !c.unsized() {
		return c.workingSet
	}
	return min(c.size.Largest, max(c.size.Usual, e.tx.Total()/eighth))
}

// addDoubt says how much of a measured working set r may do without, if it has the machine to itself.
func (e *Engine) addDoubt(r *request) {
	c := r.circuit
	switch {
	case e.fits(c, r.workingSet, r.Priority) != nil:
		r.doubt = r.workingSet - 1
	case !classOf(r.Priority).mindsOthers, r.job != nil && e.tx.Now() >= r.job.Since+TrialTime:
		// The daemon may hold its reservations for ever, and one reading must not block the queue for as long.
		r.doubt = max(r.workingSet-max(c.size.Usual, 1), 0)
	}
}

// slowStart returns how many more partitions of its measured size ln may run. If all the readings
// so far were too low, that bounds the harm. The job may be nil.
func (ln *lane) slowStart(j *Job) int {
	c := ln.circuit
	switch {
	case ln.backsOff(j):
		return 0
	case !c.unsized(), j != nil && (!j.measured() || j.unpadded()):
		return unlimited
	case c.workingSet == 0:
		return 1 - ln.trials
	}
	return c.size.AtOnce - ln.running
}

// followSlowStart is called when the partitions that c runs have changed.
func (e *Engine) followSlowStart(c *Circuit) {
	if c.unsized() {
		e.refile(c)
	}
}
