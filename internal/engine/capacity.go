package engine

import (
	"math"
	"sort"

	"github.com/headroom-go/headroom/internal/ledger"
)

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
	most = min(most, c.lane(rank).slowStart(nil))
	if most <= 0 || e.tx.Closed() || e.fits(c, 0, rank) != nil || e.awaitsFile(c, rank) {
		return 0
	}
	// Any entry that is old enough may go for the later partitions, and not only what the first one needs.
	e.tx.Age(&ledger.Need{Priority: rank, Bytes: math.MaxInt64}, e.settings.MinIdle)
	first := e.question(c, rank)
	if e.hasWaiterFrom(rank) {
		each := max(ledger.Sum(first.Bytes, first.pad), 1)
		if first.claim != noClaim || each > e.trials.passable {
			return 0
		}
		most = int(min(int64(most), e.trials.passable/each))
	}
	s := e.gather(&first)
	v := decide(&first, &s)
	if !v.soon() {
		if s.recheck > 0 && e.tx.Awaited() {
			e.serveAgain(s.recheck)
		}
		return 0
	}
	if first.claim != noClaim {
		return 1
	}
	// The later ones find the files loaded, and the first one running.
	later := request{circuit: c, workingSet: first.workingSet, excess: first.excess, pad: first.pad}
	later.Need = ledger.Need{Priority: rank, Bytes: max(ledger.Sum(first.workingSet, first.excess), 1)}
	first.waive(v.waived)
	s.Free = e.tx.Surplus(&first.Need)
	s.Evictable -= first.Bytes
	s.unspared = max(e.tx.RoomAfter(&first.Need, ledger.Stale)-first.Bytes, s.Free)
	most = int(min(int64(most), 1+max(s.Evictable, 0)/later.Bytes))
	return 1 + sort.Search(most-1, func(n int) bool {
		after := s.with(&later, n+1)
		return !decide(&later, &after).soon()
	})
}

// with returns the sums that r would see beside n partitions like it. The room of the first has been taken off already.
func (s sums) with(r *request, n int) sums {
	taken := int64(n-1) * r.Bytes
	s.Free -= taken
	s.Evictable -= taken
	s.unspared -= taken
	s.sharedLeft -= scale(ledger.Sum(r.Bytes, r.pad), float64(n))
	s.surplus = max(s.Free-r.Bytes, 0)
	s.beside += n
	s.pads = ledger.Sum(s.pads, scale(r.pad, float64(n)))
	s.freeing += int64(n) * r.Bytes
	s.slots -= n
	return s
}

// hasWaiterFrom reports whether a new job of the given rank would stand behind another waiter.
func (e *Engine) hasWaiterFrom(rank ledger.Priority) bool {
	j, w := e.head(), e.tx.Head()
	return j != nil && j.ticket.Priority >= rank || w != nil && w.Priority >= rank
}

// awaitsFile reports whether it would wait for a load that is not its own doing.
func (e *Engine) awaitsFile(c *Circuit, rank ledger.Priority) bool {
	return e.awaited(c.lane(rank)) != nil || c.values[SRS].State() == ledger.Absent && !e.mayLoad(rank)
}
