package engine

import "github.com/headroom-go/headroom/internal/ledger"

// A request is what a circuit's next partition would take, as things stand. Its Need has the
// working set, the excess, the files that must be loaded, and the room kept for more urgent jobs.
type request struct {
	ledger.Need
	circuit    *Circuit // nil for one of the ledger's own waiters
	job        *Job     // nil for a question
	workingSet int64    // 0 if it is not known yet
	excess     int64    // charged beyond that
	floor      int64    // the part of the excess that this very partition was seen to need
	pad        int64    // kept free beyond the charge
	followers  int      // the waiting partitions that are worth a reload
	pce        pceChoice
	buffers    [2]*Buffers // pooled, and paying for part of the working set
}

func (e *Engine) requestOf(j *Job) request {
	return e.request(j.Circuit, j, j.workingSet(), j.ticket.Priority)
}

func (e *Engine) request(c *Circuit, j *Job, workingSet int64, priority ledger.Priority) request {
	r := request{circuit: c, job: j, workingSet: workingSet}
	r.Priority = priority
	r.excess = scale(workingSet, c.correction.Charged)
	r.pad = scale(workingSet, c.correction.Pad)
	if workingSet == 0 {
		r.excess = c.files.Guess
	}
	r.expectAsMuch()
	if j != nil {
		r.addAttempt(j)
		// For a lone job whose partitions are briefer than a load, even a trickle beats a reload.
		if e.jobs > 1 || c.runTime > c.values[SRS].took {
			r.followers = j.lane().waiting - 1
		}
	}
	r.Bytes = ledger.Sum(workingSet, r.excess, e.keptFrom(priority).bytes)
	e.addFiles(&r)
	return r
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
		r.Bytes = ledger.Sum(r.Bytes, max(scratch-r.workingSet, 0))
	} else {
		r.adoptBuffers()
	}
}

// waive takes n bytes off r: first its excess, and then the host's margin, which was never a part of its charge.
func (r *request) waive(n int64) {
	r.Bytes -= n
	r.excess = max(r.excess-n, r.floor)
}
