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
		e.tx.Shortfall(&p.Need, ledger.Spare) <= 0 || e.tx.Shortfall(&p.Need, ledger.Recent) > 0 {
		return false, 0
	}
	// A job that passes others does so to have the machine to its circuit, which their idle files would undo.
	if p.job != nil && p.job != e.head() {
		return false, 0
	}
	recheck = e.tx.Age(&p.Need, e.settings.MinIdle)
	short := e.tx.Shortfall(&p.Need, ledger.Stale)
	beyond := e.running.ordinaryBytes - short
	if short <= 0 || beyond < 0 {
		return false, 0
	}
	// In a backlog, where others wait too or this job found the machine busy, they must free enough for
	// the rest of it. Or the whole backlog would trickle through beside an idle entry.
	if j := p.job; j != nil && (e.jobs > 1 || j.foundBusy) && int64(j.Partitions-j.admitted-1) > beyond/max(p.workingSet, 1) {
		return false, 0
	}
	return true, recheck
}
