package engine

import "github.com/headroom-go/headroom/internal/ledger"

// A request is what a circuit's next partition would take, as things stand. Its Need has the
// working set, the excess, the files that must be loaded, and the room kept for more urgent jobs.
type request struct {
	ledger.Need
	circuit    *Circuit // nil for one of the ledger's own waiters
	job        *Job     // nil for a question
	measured   bool     // its working set is not stated
	workingSet int64    // 0 if it is not known yet
	doubt      int64    // the part of a measured one that may be waived
	excess     int64    // charged beyond that; for a trial, only evicted for
	floor      int64    // the part of the excess that this very partition was seen to need
	pad        int64    // kept free beyond the charge
	claim      claim
	passes     bool // it goes past a job that waits for a trial
	followers  int  // the waiting partitions that are worth a reload
	pce        pceChoice
	buffers    [2]*Buffers // pooled, and paying for part of the working set
}

func (e *Engine) requestOf(j *Job) request {
	r := request{circuit: j.Circuit, job: j, measured: j.measured(), workingSet: j.workingSet()}
	r.Priority = j.ticket.Priority
	e.price(&r)
	return r
}

// question returns the request that a new job of c would make.
func (e *Engine) question(c *Circuit, priority ledger.Priority) request {
	r := request{circuit: c, measured: c.unsized(), workingSet: c.workingSet}
	r.Priority = priority
	e.price(&r)
	return r
}

// price works out what r takes beyond its working set.
func (e *Engine) price(r *request) {
	c, j := r.circuit, r.job
	r.claim = e.claimOf(r)
	switch {
	case !r.measured:
		r.excess, r.pad = c.caution(r.workingSet, j)
	case r.workingSet > 0:
		e.addDoubt(r)
	case r.claim != noClaim:
		r.excess = e.guess.beside(c)
	}
	r.expectAsMuch()
	if j != nil {
		r.addAttempt(j)
		// For a lone job whose partitions are briefer than a load, even a trickle beats a reload.
		if e.jobs > 1 || c.runTime > c.values[SRS].took {
			r.followers = j.lane().waiting - 1
		}
	}
	// Even work of unknown size needs a byte, and so does not start in a budget that is full.
	r.Bytes = ledger.Sum(max(r.workingSet, 1), r.excess, e.keptFrom(r.Priority).bytes)
	e.addFiles(r)
}

// addFiles adds what must be loaded, and keeps what is loaded from being evicted for r itself.
func (e *Engine) addFiles(r *request) {
	srs, pce := r.circuit.values[SRS], r.circuit.values[PCE]
	r.Keep[0] = &srs.Entry
	r.Bytes = ledger.Sum(r.Bytes, srs.ToLoad())
	var scratch int64
	if srs.State() == ledger.Absent {
		scratch = r.circuit.files.Scratch[SRS]
	}
	r.pce = e.choosePCE(r, scratch)
	if r.pce.use {
		r.Keep[1] = &pce.Entry
		r.Bytes = ledger.Sum(r.Bytes, pce.ToLoad(), r.pce.scratch)
	}
	if scratch > 0 {
		// The load's scratch has gone before the partition starts, so the two share their room.
		r.Bytes = ledger.Sum(r.Bytes, max(scratch-max(r.workingSet, 1), 0))
	} else {
		r.adoptBuffers()
	}
	// What stands for the scratch or the buffers is sure to be used.
	sure := max(scratch, r.buffers[Early].size()+r.buffers[Late].size())
	r.doubt = max(min(r.doubt, r.workingSet-sure), 0)
}

// waive takes n bytes off r: its excess, then its doubt, and then the host's margin, which was never a part of its charge.
func (r *request) waive(n int64) {
	r.Bytes -= n
	ofExcess := min(n, r.excess-r.floor)
	r.excess -= ofExcess
	r.workingSet -= min(n-ofExcess, r.doubt)
}
