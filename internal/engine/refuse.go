package engine

import (
	"cmp"

	"github.com/headroom-go/headroom/internal/ledger"
)

// Fits returns the error that Submit would give a job of c that can never fit, or nil.
func (e *Engine) Fits(c *Circuit, workingSet int64, p ledger.Priority) error {
	defer e.Lock().Leave()
	return e.fits(c, workingSet, c.rank(p))
}

// fits returns nil unless no wait would let a partition of c start, with the given working set or else the circuit's own.
func (e *Engine) fits(c *Circuit, workingSet int64, p ledger.Priority) error {
	if c.removed != nil {
		return c.removed
	}
	return cmp.Or(e.tx.Fits(e.leastBytes(c, workingSet), p, &c.values[SRS].Entry), e.fitsGPU(c))
}

// leastBytes is what one partition takes with its SRS, or else the load of that if it takes more.
func (e *Engine) leastBytes(c *Circuit, workingSet int64) int64 {
	srs, beside := c.values[SRS], cmp.Or(workingSet, e.leastWorkingSet(c), 1)
	if srs.State().InLoad() {
		// Until the load ends, the entry's size has its scratch too.
		return ledger.Sum(min(srs.Bytes(), c.files.SRSBytes), beside)
	}
	if srs.State() == ledger.Absent {
		beside = max(beside, c.files.Scratch[SRS])
	}
	return ledger.Sum(srs.Bytes(), beside)
}

// LeastTotal is the smallest total with which [Engine.Fits] would not find such a job too large.
func (e *Engine) LeastTotal(c *Circuit, workingSet int64, p ledger.Priority) int64 {
	defer e.Lock().Leave()
	return e.tx.LeastTotal(e.leastBytes(c, workingSet), c.rank(p), &c.values[SRS].Entry)
}

// refuseTooLarge withdraws the jobs of ln that can no longer ever fit.
func (e *Engine) refuseTooLarge(ln *lane) {
	if ln.jobs.Len() == 0 || e.fits(ln.circuit, max(ln.largest, e.leastWorkingSet(ln.circuit)), ln.priority) == nil {
		return
	}
	for _, j := range ln.jobs.Values() {
		if err := e.fits(ln.circuit, j.largest(), ln.priority); err != nil {
			e.withdraw(j, err)
		}
	}
}

func (e *Engine) refuseTooLargeOf(c *Circuit) {
	for i := range c.lanes {
		e.refuseTooLarge(&c.lanes[i])
	}
}

func (e *Engine) refuseAllTooLarge() {
	for _, ln := range e.lanes() {
		e.refuseTooLarge(ln)
	}
}

func (e *Engine) refuse(ln *lane, err error) {
	for ln.jobs.Len() > 0 {
		e.withdraw(ln.jobs.Min(), err)
	}
}

// refuseQueued withdraws c's jobs that are in the queue.
func (e *Engine) refuseQueued(c *Circuit, err error) {
	for i := range c.lanes {
		e.refuse(&c.lanes[i], err)
	}
}

// refuseCircuit withdraws all that c's jobs have not taken.
func (e *Engine) refuseCircuit(c *Circuit, err error) {
	e.refuseQueued(c, err)
	for _, p := range c.partitions.Values() {
		e.withdraw(p.job, err)
	}
}
