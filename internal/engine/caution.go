package engine

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// caution is the monitor's corrections, beside each circuit's pad.
type caution struct {
	ceiling   int64 // what the host allows, less a margin
	hostLimit int64 // what it allows with no margin; at least ceiling

	// Until trialEnds, only so many more partitions below High may start.
	trialStarts int
	trialEnds   time.Duration
}

// Squeeze sets how far usage may rise for now: to ceiling, or to hostLimit if the machine would
// otherwise stand idle. Unlike Resize it refuses no one, and critical work ignores it.
func (e *Engine) Squeeze(ceiling, hostLimit int64) {
	defer e.Lock().Unlock()
	e.caution.ceiling = max(ceiling, 0)
	e.caution.hostLimit = max(hostLimit, e.caution.ceiling)
	e.tx.SetCeiling(ceiling)
}

// SetPad says how much c's partitions use beyond their estimate, and how much more to charge them.
// A smaller pad applies to those that run too, or it would last a round longer than it must.
func (e *Engine) SetPad(c *Circuit, measured, pad int64) {
	defer e.Lock().Unlock()
	if pad < c.pad {
		for _, p := range c.partitions.Values() {
			p.adjust(0, min(pad-p.pad, 0))
		}
	}
	c.measured, c.pad = measured, pad
	e.refile(c) // the room kept for its jobs includes the pad
}

// waiveCaution waives the pad and the host's margin, as far as evictions cannot cover them, if no
// partition is running. Otherwise nothing would ever start.
func (e *Engine) waiveCaution(p *price) {
	waivable, beside, freed := p.pad, e.running.critical, ledger.InUse
	if total := e.tx.Total(); p.Priority < ledger.Critical {
		waivable = ledger.Sum(waivable, min(total, e.caution.hostLimit)-min(total, e.caution.ceiling))
		beside, freed = e.running.all, ledger.Recent
	}
	if waivable > 0 && beside == 0 {
		waived := min(waivable, max(e.tx.Shortfall(&p.Need, freed), 0))
		p.Bytes, p.pad = p.Bytes-waived, max(p.pad-waived, 0)
	}
}

// HoldTrial lets only n more partitions start before the given time, so that one can be measured
// alone. High and critical work is neither held back nor counted. HoldTrial(0, 0) ends it sooner.
func (e *Engine) HoldTrial(n int, until time.Duration) {
	defer e.Lock().Unlock()
	e.caution.trialStarts, e.caution.trialEnds = n, until
}

func (e *Engine) inTrial(p ledger.Priority) bool {
	return e.caution.trialEnds > 0 && p < ledger.High && e.Now() < e.caution.trialEnds
}

func (e *Engine) heldForTrial(p ledger.Priority) bool {
	return e.caution.trialStarts == 0 && e.inTrial(p)
}

func (e *Engine) useTrial(p ledger.Priority) {
	if e.inTrial(p) {
		e.caution.trialStarts--
	}
}
