package engine

import "github.com/headroom-go/headroom/internal/ledger"

const (
	// Speedup is how many times as fast synthesis is with the PCE.
	Speedup = 1.42
	// Contention is how much longer synthesis takes for each other one beside it, as a
	// fraction of its time alone. docs/simulator.md says how it was fitted.
	Contention = 0.026
)

// Mode says when circuits use their PCE.
type Mode string

// The modes.
const (
	Auto   Mode = "auto"
	Always Mode = "always"
	Never  Mode = "never"
)

// Fit is how a circuit fits the total when it has the budget to itself.
type Fit struct {
	Files
	With, Without int64 // partitions that fit beside the SRS, with and without the PCE
	UsesPCE       bool
	Least         int64 // the smallest total that runs one partition
	WorkingSet    int64 // 0 if it is not known yet
	Measured      int64 // use beyond that
	Extra         int64 // the charge and the pad beyond it
}

// Fit returns how c fits now.
func (e *Engine) Fit(c *Circuit) Fit {
	defer e.Lock().Leave()
	return e.fit(c)
}

func (e *Engine) fit(c *Circuit) Fit {
	room, each := e.roomBesideSRS(c), c.each()
	f := Fit{
		Files: c.files, WorkingSet: c.workingSet, UsesPCE: e.usesPCE(c),
		Least: ledger.Sum(e.fixedBytes(c), max(c.workingSet, c.files.Scratch[SRS])),
	}
	if !c.unsized() {
		excess, pad := c.caution(c.workingSet, nil)
		f.Measured = c.correction.Of(c.workingSet, c.correction.Measured)
		f.Extra = excess + pad
	} else if (c.workingSet == 0 || each > room) && e.leastWorkingSet(c) <= room {
		each = max(room, 1) // One runs, with all the room.
	}
	if c.files.Scratch[SRS] > room {
		return f // Its key cannot be loaded.
	}
	f.Without = room / each
	f.With = max(room-c.files.PCEBytes, 0) / each
	return f
}

// each is what one of c's partitions is charged.
func (c *Circuit) each() int64 {
	if c.unsized() {
		return max(c.workingSet, 1)
	}
	excess, _ := c.caution(c.workingSet, nil)
	return ledger.Sum(c.workingSet, excess)
}

func (e *Engine) fixedBytes(c *Circuit) int64 {
	if c.critical() {
		return ledger.Sum(c.files.SRSBytes, e.keptBeside(c))
	}
	kept, reserve := e.tx.Unavailable(ledger.Normal, &c.values[SRS].Entry)
	return ledger.Sum(c.files.SRSBytes, kept, reserve)
}

func (e *Engine) roomBesideSRS(c *Circuit) int64 { return max(e.tx.Total()-e.fixedBytes(c), 0) }

// fileBytes is what c keeps in memory beside its partitions.
func (e *Engine) fileBytes(c *Circuit) int64 {
	if e.usesPCE(c) {
		return c.files.SRSBytes + c.files.PCEBytes
	}
	return c.files.SRSBytes
}

func (e *Engine) mayUsePCE(c *Circuit) bool {
	return e.settings.Mode != Never && c.files.PCE != Nowhere
}

// usesPCE weighs the PCE's speed against the partitions that it displaces. On a small machine
// its bytes buy more as further partitions.
func (e *Engine) usesPCE(c *Circuit) bool {
	if !e.mayUsePCE(c) || c.workingSet == 0 {
		return false
	}
	without := e.roomBesideSRS(c)
	with := without - c.files.PCEBytes
	if with < c.each() {
		return false
	}
	return e.settings.Mode == Always || c.critical() || Speedup*e.rate(c, with) >= e.rate(c, without)
}

// rate is how much synthesis gets done in the given room, where one partition alone does 1.
func (e *Engine) rate(c *Circuit, room int64) float64 {
	n := float64(min(max(room, 0)/c.each(), int64(e.settings.Slots)))
	return n / (1 + float64(Contention*(n-1)))
}
