package engine

import "github.com/headroom-go/headroom/internal/ledger"

// A price is what a circuit's next partition would take, as things stand.
type price struct {
	ledger.Need
	circuit    *Circuit // nil for one of the ledger's own waiters
	job        *Job     // nil for a question
	workingSet int64    // 0 if it is not known yet
	excess     int64    // charged beyond that
	pad        int64    // kept free beyond that
	floor      int64    // the part of the excess that this very partition was seen to need
	pce        pceChoice
	buffers    [2]*Buffers // pooled, and paying for part of the working set
}

func (e *Engine) priceJob(j *Job) price {
	return e.price(j.Circuit, j, j.workingSet(), j.ticket.Priority)
}

func (e *Engine) price(c *Circuit, j *Job, workingSet int64, priority ledger.Priority) price {
	srs, pce := c.values[SRS], c.values[PCE]
	p := price{circuit: c, workingSet: workingSet, excess: scale(workingSet, c.correction.Charged), pad: scale(workingSet, c.correction.Pad)}
	if workingSet == 0 {
		p.excess = c.files.Guess
	}
	if p.expectAsMuch(); j != nil {
		p.priceAttempt(j)
	}
	p.Priority, p.Keep[0] = priority, &srs.Entry
	p.Bytes = ledger.Sum(workingSet, p.excess, srs.ToLoad(), e.keptFrom(priority).bytes)
	var scratch int64
	if srs.State() == ledger.Absent {
		scratch = c.files.Scratch[SRS]
	}
	if p.pce = e.choosePCE(&p, scratch); p.pce.use {
		p.Bytes, p.Keep[1] = ledger.Sum(p.Bytes, pce.ToLoad(), p.pce.scratch), &pce.Entry
	}
	if scratch > 0 {
		// The load's scratch has gone before the partition starts, so the two share their room.
		p.Bytes = ledger.Sum(p.Bytes, max(scratch-workingSet, 0))
	} else {
		p.adoptBuffers()
	}
	return p
}
