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
	if j := p.job; j != nil && e.reloadPays(j) && int64(j.lane().waiting-1) > beyond/max(p.workingSet, 1) {
		return false, 0
	}
	return true, recheck
}

// reloadPays reports whether a reload costs less than having j's lane trickle through beside an idle entry.
func (e *Engine) reloadPays(j *Job) bool {
	return e.jobs > 1 || j.Circuit.runTime > j.Circuit.values[SRS].took
}
