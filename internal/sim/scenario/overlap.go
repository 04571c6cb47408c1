package scenario

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/headroom-go/headroom/internal/sim"
)

// A span is a measured stretch of work that others may have run beside.
type span struct{ from, to time.Duration }

// An edge is where a span begins or ends.
type edge struct {
	at    time.Duration
	span  int32
	delta int32 // in the number of spans that are open
}

// edgesOf returns the edges in order of time. At one instant, ends go first.
func edgesOf(spans []span) []edge {
	edges := make([]edge, 0, 2*len(spans))
	for i, s := range spans {
		if s.to > s.from {
			edges = append(edges, edge{s.from, int32(i), 1}, edge{s.to, int32(i), -1})
		}
	}
	slices.SortFunc(edges, func(a, b edge) int {
		if a.at != b.at {
			return cmp.Compare(a.at, b.at)
		}
		return int(a.delta - b.delta)
	})
	return edges
}

// timesAlone returns the nanoseconds that each of n spans would have taken alone. It undoes [sim.Slowdown].
func timesAlone(edges []edge, n int, contention float64) []float64 {
	alone := make([]float64, n)
	var done float64
	open := 0
	for i, e := range edges {
		if open == 0 {
			done = 0
		} else {
			done += float64(e.at-edges[i-1].at) / sim.Slowdown(contention, open)
		}
		open += int(e.delta)
		alone[e.span] -= float64(float64(e.delta) * done)
	}
	return alone
}

// fitContention returns the contention, from 0 to 1, under which spans of one group would have
// taken most nearly the same time alone. It reports whether that is clearly better than prior.
// Spans of a negative group only slow the others.
func fitContention(spans []span, groups []int, prior float64) (float64, bool) {
	const (
		enough = 20_000 // spans to look at
		fewest = 8      // degrees of freedom
		noise  = 1e-3   // differences smaller than this fraction mean nothing
		// A likelihood ratio that chance reaches less than once in a thousand times.
		convincing = 12
	)
	spans = spans[:min(len(spans), enough)]
	edges := edgesOf(spans)
	freedom := 0
	scatter := func(contention float64) (sum float64) {
		type running struct{ n, mean float64 }
		means := map[int]running{}
		freedom = 0
		for i, t := range timesAlone(edges, len(spans), contention) {
			if groups[i] < 0 || t <= 0 {
				continue
			}
			m := means[groups[i]]
			off := math.Log(t) - m.mean
			sum += off * off * m.n / (m.n + 1)
			freedom += int(min(m.n, 1))
			means[groups[i]] = running{m.n + 1, m.mean + off/(m.n+1)}
		}
		return sum + noise*noise*float64(freedom)
	}

	atPrior := scatter(prior)
	if freedom < fewest {
		return prior, false
	}
	// In thousandths, from coarse to fine.
	best := 0
	least := math.Inf(1)
	low, high := 0, 1000
	for step := 100; step > 0; step /= 10 {
		for c := low; c <= high; c += step {
			if s := scatter(float64(c) / 1000); s < least {
				best = c
				least = s
			}
		}
		low = max(best-step, 0)
		high = min(best+step, 1000)
	}
	if float64(freedom)*math.Log(atPrior/least) < convincing {
		return prior, false
	}
	return float64(best) / 1000, true
}

// contentionOfUse returns the contention under which the spans would have kept the CPUs as busy as
// they were. busy is the sum, over the spans, of each one's length times the share of the CPUs in use.
func contentionOfUse(spans []span, busy float64) float64 {
	atLeast := timesAtLeast(spans)
	thousandths := sort.Search(1000, func(i int) bool {
		c := float64(i) / 1000
		predicted := 0.0
		for n := 1; n < len(atLeast); n++ {
			predicted += (atLeast[n-1] - atLeast[n]) * float64(n) * sim.CPUShare(c, n)
		}
		return predicted >= busy
	})
	return float64(thousandths) / 1000
}

// devices returns how many GPUs the proofs show, or 0 if there are none. waits are the times
// that partitions spent between synthesis and a GPU.
//
// A daemon hands its GPU on before it releases the grant, so proofs on one device overlap a little,
// and a lot if the release stalls. So the end of each is ignored, and so is a rare overlap. The longer
// partitions queued, the more it takes to count a device: a real one would have been busy meanwhile.
func devices(proofs, waits []span) int {
	const tail, rare, common = 10, 0.01, 0.15
	trimmed := make([]span, len(proofs))
	for i, s := range proofs {
		trimmed[i] = span{s.from, s.to - (s.to-s.from)/tail}
	}
	busy, queued := timesAtLeast(trimmed), timesAtLeast(waits)
	enough := min(max(queued[0]/2, rare*busy[0]), common*busy[0])
	return slices.IndexFunc(busy, func(t float64) bool { return t <= enough })
}

// timesAtLeast returns how long at least 1, 2, ... of the spans were open. It ends with a zero.
func timesAtLeast(spans []span) []float64 {
	edges := edgesOf(spans)
	times := []float64{0}
	open := 0
	for i, e := range edges {
		if open > 0 {
			times[open-1] += float64(e.at - edges[i-1].at)
		}
		open += int(e.delta)
		if open == len(times) {
			times = append(times, 0)
		}
	}
	for i := len(times) - 1; i > 0; i-- {
		times[i-1] += times[i]
	}
	return times
}
