package sim

import (
	"time"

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
	case blocked == ledger.None && synthesizing > 0 && cpuShare(m.s.Contention, synthesizing) >= saturated:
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

// A Diagnosis is a limit that has been put to the test.
type Diagnosis struct {
	Limit  Limit
	Both   bool          // memory and slots must both rise
	Lifted time.Duration // per proof with ample memory, or twice the slots; 0 if that was not tried
	// Untrusted says that more slots would be outside the model's range, so Lifted is not given.
	Untrusted bool
	// Latency is the mean with ample memory, if the machine keeps up but that is clearly shorter.
	Latency time.Duration
}

// Diagnose checks what r, a result of s, waited for by running again with more of it. A queue
// for memory proves nothing: with more, the same partitions may only queue for something else.
func Diagnose(s *Scenario, r *Result) (Diagnosis, error) {
	// More memory would run the rejected jobs too, and a very long run is not worth repeating.
	const longest = 200_000 // partitions
	if r.Rejected > 0 || r.Partitions > longest {
		return Diagnosis{Limit: r.Limit}, nil
	}
	ample := *s
	ample.Budget = r.Budget
	var memory, slots bool
	for limit := r.Limit; ; {
		switch {
		case limit == Arrivals && !memory && !slots:
			ample.Budget, ample.Resizes = unlimited, nil
			lifted, err := Run(&ample, Watch{})
			if err != nil || r.asPromptAs(lifted) {
				return Diagnosis{Limit: limit}, err
			}
			return Diagnosis{Limit: limit, Latency: lifted.Latency.Mean()}, nil
		case limit == Arrivals, limit == CPU, limit == GPU:
			return Diagnosis{Limit: limit}, nil
		case limit == Slots && !slots:
			slots, ample.Slots = true, 2*min(s.Slots, 1<<30)
		case limit != Slots && !memory:
			memory, ample.Budget, ample.Resizes = true, unlimited, nil
		default:
			return Diagnosis{Limit: CPU}, nil
		}
		lifted, err := Run(&ample, Watch{})
		if err != nil {
			return Diagnosis{}, err
		}
		if r.PerProof() > within(lifted) {
			d := Diagnosis{Limit: limit, Both: memory && slots, Lifted: lifted.PerProof()}
			if slots && s.Untrusted(ample.Slots) {
				d.Lifted, d.Untrusted = 0, true
			}
			return d, nil
		}
		limit = lifted.Limit
	}
}
