package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/text"
)

// A Fill is how many further jobs of one circuit a machine can take beside its workload.
type Fill struct {
	Circuit int // index in Scenario.Circuits
	Jobs    int
	Result  *sim.Result // with so many, or with none if it cannot take even one
	Beyond  *sim.Result // with the fewest that were too many
}

// Capacity finds how many jobs of the named circuit, which scenario.Flags.Fill gave, can arrive at even intervals
// during span beside those of s. No job may be rejected or miss its deadline, and no backlog may build up.
func Capacity(s *sim.Scenario, name string, span time.Duration) (*Fill, error) {
	f := &Fill{Circuit: slices.IndexFunc(s.Circuits, func(c sim.Circuit) bool { return text.Fold(c.ID) == text.Fold(name) })}
	c := &s.Circuits[f.Circuit]
	with := func(n int) (*sim.Result, error) {
		if n > workload.MaxJobs || n*c.Partitions > workload.MaxPartitions {
			return nil, fmt.Errorf("the machine takes more than %d jobs, too many to simulate: give a shorter --for", f.Jobs)
		}
		filled := *s
		filled.Jobs = slices.Grow(slices.Clip(s.Jobs), n)
		for i := range n {
			at := s.Jobs[0].At + sim.Scale(span, int64(i), int64(n))
			filled.Jobs = append(filled.Jobs, sim.Job{Circuit: f.Circuit, At: at, Partitions: c.Partitions, Priority: c.Priority})
		}
		slices.SortStableFunc(filled.Jobs, func(a, b sim.Job) int { return cmp.Compare(a.At, b.At) })
		return sim.Run(&filled, sim.Watch{})
	}
	none, err := with(0)
	if err != nil {
		return nil, err
	}
	f.Result = none
	one, err := with(1)
	f.Beyond = one
	if err != nil || !runsAll(one) {
		return f, err
	}
	f.Jobs = 1
	f.Result = one
	// The last job may arrive at the very end, and then take as long as one does.
	end := max(span, one.Makespan) + one.Circuits[f.Circuit].Latency.Max + sim.Clamp(float64(span)*Tolerance)
	// Double until there are too many, and then bisect.
	for tooMany := 0; tooMany != f.Jobs+1; {
		n := 2 * f.Jobs
		if tooMany > 0 {
			n = (f.Jobs + tooMany) / 2
		}
		r, err := with(n)
		if err != nil {
			return nil, err
		}
		if runsAll(r) && r.Makespan <= end {
			f.Jobs = n
			f.Result = r
		} else {
			tooMany = n
			f.Beyond = r
		}
	}
	return f, nil
}
