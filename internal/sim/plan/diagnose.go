package plan

import (
	"time"

	"github.com/headroom-go/headroom/internal/sim"
)

// A Diagnosis is a limit that has been put to the test.
type Diagnosis struct {
	Limit  sim.Limit
	Both   bool          // memory and slots must both rise
	Lifted time.Duration // per proof with ample memory, or twice the slots; 0 if that was not tried
	// Untrusted says that more slots would be outside the model's range, so Lifted is not given.
	Untrusted bool
	// Latency is the mean with ample memory, if the machine keeps up but jobs would be clearly more prompt.
	Latency time.Duration
}

// Diagnose checks what r, a result of s, waited for by running again with more of it. A queue
// for memory proves nothing: with more, the same partitions may only queue for something else.
func Diagnose(s *sim.Scenario, r *sim.Result) (Diagnosis, error) {
	// More memory would run the rejected jobs too, and a very long run is not worth repeating.
	const longest = 200_000 // partitions
	if r.Rejected > 0 || r.Partitions > longest {
		return Diagnosis{Limit: r.Limit}, nil
	}
	ample := *s
	ample.Budget = r.Budget
	var memory, slots bool // which have been raised
	limit := r.Limit
	for {
		switch {
		case limit == sim.Arrivals:
			return diagnoseLatency(s, r)
		case limit == sim.CPU, limit == sim.GPU:
			return Diagnosis{Limit: limit}, nil
		case limit == sim.Slots && !slots:
			slots = true
			ample.Slots = 2 * min(s.Slots, 1<<30)
		case limit != sim.Slots && !memory:
			memory = true
			ample.Budget = sim.Unlimited
			ample.Resizes = nil
		default:
			return Diagnosis{Limit: sim.CPU}, nil
		}
		lifted, err := sim.Run(&ample, sim.Watch{})
		if err != nil {
			return Diagnosis{}, err
		}
		if r.PerProof() > within(lifted) {
			d := Diagnosis{Limit: limit, Both: memory && slots, Lifted: lifted.PerProof()}
			if slots && s.Untrusted(ample.Slots) {
				d.Lifted = 0
				d.Untrusted = true
			}
			return d, nil
		}
		limit = lifted.Limit
	}
}

// diagnoseLatency is for a machine that keeps up with its arrivals. Memory still limits it if jobs wait for that.
func diagnoseLatency(s *sim.Scenario, r *sim.Result) (Diagnosis, error) {
	lifted, err := sim.Run(withBudget(s, sim.Unlimited), sim.Watch{})
	if err != nil || asPromptAs(r, lifted) && r.Missed <= lifted.Missed {
		return Diagnosis{Limit: sim.Arrivals}, err
	}
	return Diagnosis{Limit: sim.Memory, Latency: lifted.Latency.Mean()}, nil
}
