package engine

import "github.com/headroom-go/headroom/internal/ledger"

// fetchMissing has the driver make the missing files of a circuit that has jobs, once for all of them.
// They wait for the SRS holding nothing, and run without the PCE meanwhile.
func (e *Engine) fetchMissing(c *Circuit) {
	for kind, missing := range c.files.Fetch {
		if missing && !c.fetching[kind] && c.values[kind].State() == ledger.Absent && (Kind(kind) == SRS || e.settings.Mode != Never) {
			c.fetching[kind] = true
			e.tx.Go(func() { c.driver.Fetch(Kind(kind)) })
		}
	}
}

// Fetched ends a fetch. If the SRS's failed, so do all the jobs that wait for it.
// Its next job has it fetched again. A PCE, whose jobs stay, is not until the driver has found it missing again.
func (e *Engine) Fetched(c *Circuit, kind Kind, failure error) {
	defer e.Lock().Unlock()
	if failure != nil && kind == SRS {
		e.refuseCircuit(c, failure)
	} else {
		c.files.Fetch[kind] = false
	}
	c.fetching[kind] = false
	e.refile(c)
}
