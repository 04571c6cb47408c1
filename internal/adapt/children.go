package adapt

import (
	"cmp"
	"slices"

	"github.com/headroom-go/headroom/internal/engine"
)

// children is the last few peaks of the child processes of partitions whose working set was stated.
type children [window]childPeak

type childPeak struct{ stated, used int64 }

// childrenEnded takes in the peak of a partition that stated a working set. That is exact, so it is believed at once.
func (e *Estimate) childrenEnded(stated, used int64, outcome engine.Outcome) {
	if outcome != engine.Done {
		return
	}
	copy(e.children[1:], e.children[:])
	e.children[0] = childPeak{stated, used}
	e.advised.see(used, stated)
	if e.stated.state == Unmeasured {
		e.stated.state = Trusted
	}
}

func (c *children) recall(r Readings, workingSet int64) {
	for i, used := range r {
		if used > 0 {
			c[i] = childPeak{workingSet, used}
		}
	}
}

// over is how far p went beyond what it stated, as a partition of the circuit's own size would.
func (p childPeak) over(spec *engine.Spec) int64 {
	if p.stated == 0 {
		return 0
	}
	seen := spec.Excess(p.stated, p.used)
	return seen.Of(max(spec.WorkingSet, seen.UpTo), seen.Measured)
}

// readings returns the peaks as those of partitions of the circuit's own size.
func (c *children) readings(spec *engine.Spec) (r Readings) {
	for i, p := range c {
		switch {
		case p.stated == spec.WorkingSet:
			r[i] = p.used
		case p.stated > 0:
			r[i] = spec.WorkingSet + p.over(spec)
		}
	}
	return r
}

// excess is the correction for the largest peak. It has no pad.
func (c children) excess(spec *engine.Spec) engine.Correction {
	if c[0].stated == 0 {
		return engine.Correction{}
	}
	several := c[1].stated > 0
	slices.SortFunc(c[:], func(a, b childPeak) int { return cmp.Compare(b.over(spec), a.over(spec)) })
	largest, next := c[0].over(spec), c[1].over(spec)
	if largest == 0 {
		return engine.Correction{}
	}
	seen := spec.Excess(c[0].stated, c[0].used)
	seen.Charged = seen.Measured
	if several {
		seen.Outlier = seen.Charged * float64(largest-next) / float64(largest)
	}
	return seen
}
