package engine

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// spares reports whether p should wait for running partitions rather than evict a recently used entry:
// a short wait is cheaper than a reload. Other holders do not count, as they may never release.
// If recheck is positive, the answer may change after that long.
func (e *Engine) spares(p *price) (spared bool, recheck time.Duration) {
	if e.running.ordinaryBytes == 0 || p.Priority >= ledger.High ||
		e.tx.Shortfall(&p.Need, ledger.Cheap) <= 0 || e.tx.Shortfall(&p.Need, ledger.Recent) > 0 {
		return false, 0
	}
	recheck = e.tx.Age(&p.Need, e.settings.MinIdle)
	short := e.tx.Shortfall(&p.Need, ledger.Stale)
	beyond := e.running.ordinaryBytes - short
	if short <= 0 || beyond < 0 {
		return false, 0
	}
	if p.job != nil && e.needsIdleRoom(p, beyond) {
		return false, 0
	}
	return true, recheck
}

// needsIdleRoom reports whether p's lane would trickle through beside an idle entry, as running partitions
// free only so many bytes beyond p's. Where the mix is timed, it has weighed that against the reload. Otherwise a backlog outweighs it.
func (e *Engine) needsIdleRoom(p *price, beyond int64) bool {
	if int64(p.job.lane().waiting-1) <= beyond/max(p.workingSet, 1) {
		return false
	}
	if m := &e.level(p.Priority).mix; m.timed {
		return float64(ledger.Sum(e.running.ordinaryBytes, p.workingSet, p.excess)) <= m.room
	}
	return e.inBacklog(p.job)
}
