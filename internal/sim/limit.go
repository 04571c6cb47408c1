package sim

import (
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
)

// A Limit is what keeps a run from going faster.
type Limit uint8

// The limits.
const (
	Arrivals Limit = iota // nothing: every partition had been admitted
	Memory
	Slots
	Reloading
	CPU // synthesis itself: running more at once gains nothing
	GPU
)

func (l Limit) String() string {
	return [...]string{"arrivals", "memory", "slots", "reloading", "cpu", "gpu"}[l]
}

// An account splits the GPUs' time into the part that they worked, and what they waited for.
// It leaves out the start, when they wait for the first synthesis whatever the machine.
type account [GPU + 1]float64

func (a account) limit() Limit {
	const (
		saturated = 0.9
		// A reload also drains the pipeline before it and refills it after, which is booked
		// to memory. So reloading is to blame well before it is the largest part.
		thrashing = 0.1
	)
	var total float64
	worst := Arrivals
	for l, t := range a {
		total += t
		if Limit(l) != GPU && t > a[worst] {
			worst = Limit(l)
		}
	}
	switch {
	case total == 0:
		return Arrivals
	case a[GPU] >= saturated*total:
		return GPU
	case worst == Memory && a[Reloading] >= thrashing*total:
		return Reloading
	}
	return worst
}

// whyIdle says what a GPU that is idle now is waiting for.
func (m *machine) whyIdle(blocked ledger.Reason, synthesizing int) Limit {
	const saturated = 0.8
	switch {
	case m.disk.reloading > 0:
		return Reloading
	case blocked == ledger.None && synthesizing > 0 && CPUShare(m.s.Contention, synthesizing) >= saturated:
		return CPU
	case blocked == ledger.None:
		return Arrivals
	case blocked == engine.GPU:
		return GPU
	case blocked == engine.Slot:
		return Slots
	}
	return Memory
}
