package engine

import "github.com/headroom-go/headroom/internal/ledger"

// Vacancies counts the partitions of c that would be admitted now, after any evictions and its own
// loads, up to most. It also reports whether the SRS is resident.
func (e *Engine) Vacancies(c *Circuit, priority ledger.Priority, most int) (n int, resident bool) {
	defer e.Lock().Leave()
	return e.vacancies(c, c.rank(priority), most), c.values[SRS].State() == ledger.Ready
}

func (e *Engine) vacancies(c *Circuit, rank ledger.Priority, most int) int {
	if e.tx.Closed() || e.fits(c, rank) != nil || e.wouldQueue(c, rank) {
		return 0
	}
	if most = min(most, e.freeSlots(rank)); e.inTrial(rank) {
		most = min(most, e.caution.trialStarts)
	}
	// The first is priced like a real job's; the rest have it running beside them.
	p := e.price(c, rank)
	e.waiveCaution(&p)
	if spared, _ := e.spares(&p); most <= 0 || spared || e.tx.Shortfall(&p.Need, ledger.Recent) > 0 {
		return 0
	}
	each, last := ledger.Sum(c.WorkingSet, c.pad), ledger.Recent
	if rank < ledger.High {
		all := p.Need
		all.Bytes, last = ledger.Sum(max(p.Bytes, 0), min(int64(most), e.tx.Total()/each)*each), ledger.Stale
		e.tx.Age(&all, e.settings.MinIdle)
	}
	left := -e.tx.Shortfall(&p.Need, last)
	if left < 0 {
		left = e.tx.Surplus(&p.Need)
	}
	return int(min(int64(most), 1+left/each))
}

// wouldQueue reports whether a new job of c would wait for another waiter, or for a load that is not its own doing.
func (e *Engine) wouldQueue(c *Circuit, rank ledger.Priority) bool {
	j, w := e.head(), e.tx.Head()
	return j != nil && j.ticket.Priority >= rank || w != nil && w.Priority >= rank ||
		e.awaited(&c.lanes[rank-ledger.Low]) != nil || c.values[SRS].State() == ledger.Absent && !e.mayLoad(rank)
}
