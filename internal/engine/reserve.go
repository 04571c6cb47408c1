package engine

import "github.com/headroom-go/headroom/internal/ledger"

// AutoReserve is the Settings.Reserve that covers the critical circuits that can be served.
const AutoReserve = -1

// reserve is the bytes that are kept for critical work.
type reserve struct {
	circuits     []*Circuit // the critical ones
	bytes, their int64      // all of it, and the part that is those circuits' alone
}

// planReserve keeps one partition, the SRS and the PCE of each critical circuit, as far as they fit.
// What a configured reserve has beyond that is for any critical work.
func (e *Engine) planReserve() {
	var their int64
	for _, c := range e.reserve.circuits {
		bare := ledger.Sum(their, max(e.reservedWorkingSet(c), c.files.Scratch[SRS]), c.files.SRSBytes)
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
		bytes = e.settings.Reserve
		their = min(their, bytes)
	}
	if bytes != e.reserve.bytes || their != e.reserve.their {
		e.reserve.bytes = bytes
		e.reserve.their = their
		e.tx.SetReserves(bytes, their)
		e.refuseAllTooLarge()
	}
}
