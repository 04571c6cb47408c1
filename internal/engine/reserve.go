package engine

import "github.com/headroom-go/headroom/internal/ledger"

// AutoReserve is the Settings.Reserve that covers the critical circuits that can be served.
const AutoReserve = -1

// reserve is the bytes that are kept for critical work.
type reserve struct {
	circuits     []*Circuit // the critical ones
	bytes, their int64      // all of it, and the part that is those circuits' alone
}

// rank is the ledger's priority for a job of c. Critical jobs of a critical circuit go before all
// other critical work, which could otherwise take their reserve, or stand in front of it.
func (c *Circuit) rank(p ledger.Priority) ledger.Priority {
	if p == ledger.Critical && c.Priority == ledger.Critical {
		return ledger.Reserved
	}
	return p
}

// planReserve keeps one partition, the SRS and the PCE of each critical circuit, as far as they fit.
// What a configured reserve has beyond that is for any critical work.
func (e *Engine) planReserve() {
	var their int64
	for _, c := range e.reserve.circuits {
		bare := ledger.Sum(their, max(c.workingSet, c.files.Scratch[SRS]), c.files.SRSBytes)
		if !c.files.HasSRS || bare > e.tx.Total() {
			continue
		}
		their = bare
		if whole := ledger.Sum(bare, c.files.PCEBytes, c.files.Scratch[PCE]); e.mayUsePCE(c) && whole <= e.tx.Total() {
			their = whole
		}
	}
	bytes := their
	if e.settings.Reserve != AutoReserve {
		bytes, their = e.settings.Reserve, min(their, e.settings.Reserve)
	}
	if bytes != e.reserve.bytes || their != e.reserve.their {
		e.reserve.bytes, e.reserve.their = bytes, their
		e.tx.SetReserves(bytes, their)
		e.refuseAllTooLarge()
	}
}
