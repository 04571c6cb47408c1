package engine

import "github.com/headroom-go/headroom/internal/ledger"

// Vacancies counts the partitions of c that would be admitted now, after any evictions and its own
// loads, up to most. It also reports whether the SRS is resident.
func (e *Engine) Vacancies(c *Circuit, priority ledger.Priority, most int) (n int, resident bool) {
	defer e.Lock().Leave()
	return e.vacancies(c, c.rank(priority), most), c.values[SRS].State().Usable()
}

// Changed returns a channel that is closed when anything next happens that may change Vacancies.
func (e *Engine) Changed() <-chan struct{} {
	defer e.Lock().Leave()
	return e.tx.Changed()
}

func (e *Engine) vacancies(c *Circuit, rank ledger.Priority, most int) int {
	if e.tx.Closed() || e.fits(c, c.workingSet, rank) != nil || e.wouldQueue(c, rank) {
		return 0
	}
	// The first is priced like a real job's; the rest have it running beside them.
	p := e.price(c, nil, c.workingSet, rank)
	each := ledger.Sum(p.workingSet, p.excess, p.pad)
	if e.held(&p) != ledger.None {
		return 0
	}
	e.waiveCaution(&p)
	spared, recheck := e.spares(&p)
	if spared && recheck > 0 && e.tx.Awaited() {
		e.serveAgain(later(e.tx.Now(), recheck)) // only time will change the answer
	}
	if spared || e.heldForPads(&p) || e.tx.Shortfall(&p.Need, ledger.Recent) > 0 {
		return 0
	}
	if most = min(most, e.freeSlots(rank)); p.alone() {
		return 1
	}
	left := e.tx.Surplus(&p.Need) - max(e.pads(&p), p.pad)
	if p.pad+e.running.pads == 0 {
		left = max(left, -e.tx.Shortfall(&p.Need, e.evictable(p.Need, min(int64(most), e.tx.Total()/each)*each)))
	}
	return int(min(int64(most), 1+max(left, 0)/each))
}

// evictable returns the last tier that would be evicted for n and more bytes beside it, were it running.
func (e *Engine) evictable(n ledger.Need, more int64) ledger.Tier {
	if n.Priority >= ledger.High {
		return ledger.Recent
	}
	n.Bytes = ledger.Sum(max(n.Bytes, 0), more)
	e.tx.Age(&n, e.settings.MinIdle)
	return ledger.Stale
}

// wouldQueue reports whether a new job of c would wait for another waiter, or for a load that is not its own doing.
func (e *Engine) wouldQueue(c *Circuit, rank ledger.Priority) bool {
	j, w := e.head(), e.tx.Head()
	return j != nil && j.ticket.Priority >= rank || w != nil && w.Priority >= rank ||
		e.awaited(c.lane(rank)) != nil || c.values[SRS].State() == ledger.Absent && !e.mayLoad(rank)
}
