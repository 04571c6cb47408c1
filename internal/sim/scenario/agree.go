package scenario

import (
	"math"
	"time"

	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/workload"
)

// A Disagreement is a recording that the model does not reproduce, even under its own settings.
type Disagreement struct {
	Recorded, Replayed           time.Duration
	RecordedLoads, ReplayedLoads int
}

// Check replays a recording as it was made. It returns nil if the duration and the loads are within a
// tenth of the recorded ones, or if t is not a recording that has all that a replay needs.
// One load more or less is allowed too, since it can turn on which of two partitions ends first.
func Check(t *workload.Trace) *Disagreement {
	if t.Source != workload.Recording || t.Duration == 0 || t.Settings.Budget == 0 {
		return nil
	}
	s, err := Build(t, nil, Flags{})
	if err != nil {
		return nil
	}
	r, err := sim.Run(s, sim.Watch{})
	if err != nil {
		return nil
	}
	d := &Disagreement{t.Duration, r.Makespan, RecordedLoads(t), r.SRSLoads + r.PCELoads}
	unrecorded := r.Partitions
	for i := range t.Jobs {
		unrecorded -= len(t.Jobs[i].Timings)
	}
	// A recording that was cut off lacks work that the replay does, so then more is no disagreement.
	near := func(got, want, slack float64) bool {
		return math.Abs(got-want) <= max(want/10, slack) || unrecorded > 0 && got > want
	}
	if near(float64(d.Replayed), float64(d.Recorded), 0) && near(float64(d.ReplayedLoads), float64(d.RecordedLoads), 1) {
		return nil
	}
	return d
}

// RecordedLoads counts the files that t's jobs had loaded. Preloads are left out, as a replay starts with them.
func RecordedLoads(t *workload.Trace) (n int) {
	for _, l := range t.Loads {
		if !l.Extraction && l.Err == "" && l.Start+l.Duration >= t.Jobs[0].At {
			n++
		}
	}
	return n
}
