package sim

import (
	"maps"
	"math"
	"math/bits"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
)

// Tolerance is how much slower than the fastest a budget may be and still count as enough.
const Tolerance = 0.01

// LatencyTolerance is the same for latency, which varies more from one budget to the next.
const LatencyTolerance = 0.05

const (
	unlimited = 1 << 61
	// Time per proof does not always fall as the budget rises, so every budget is tried where that
	// is cheap. A large workload gets fewer, and a bisection between the last two.
	sweepPartitions      = 2_000_000
	fewestRuns, mostRuns = 12, 1024
	shownRuns            = 16
)

// A Sweep is one workload at many budgets.
type Sweep struct {
	Points  []*Result // a selection, by budget, that includes the next three
	Fastest *Result   // nil if every budget rejects a job or misses a deadline
	// Promptest has the least mean latency of those that are as fast. It is nil if all jobs arrive at once:
	// then only the end matters.
	Promptest *Result
	Chosen    *Result   // the smallest budget that is enough, or nil
	Capped    bool      // a budget above the upper end would be faster
	Top       Diagnosis // of the last point
}

// Plan looks for the smallest budget that runs every job of s by its deadline, and at target a proof.
// If target is zero it must be about as fast and as prompt as any: time per proof alone
// says little when jobs come slower than they are done, however long each waits.
// If most is zero it looks as far as memory is of use. It ignores the budget of s. progress may be nil.
func Plan(s *Scenario, most int64, target time.Duration, progress func(done, total int)) (*Sweep, error) {
	p := planner{s: s, results: map[int64]*Result{}, progress: progress}
	free, err := Run(p.scenario(unlimited), Watch{})
	if err != nil {
		return nil, err
	}
	spread := s.Jobs[len(s.Jobs)-1].At > s.Jobs[0].At
	asGoodAsFree := func(r *Result) bool {
		return r.Rejected <= free.Rejected && r.Missed <= free.Missed && r.PerProof() <= within(free) && (!spread || r.asPromptAs(free))
	}
	low, high := bounds(s, free)
	unit := min(int64(1)<<max(bits.Len64(uint64(low))-6, 0), size.GiB)
	low, high = roundUp(low, unit), roundUp(high, unit)
	// Bursts and mixes can make use of more than the slots alone can.
	for most == 0 || high < most {
		if err := p.try(high); err != nil {
			return nil, err
		}
		if high >= unlimited/2 || asGoodAsFree(p.results[high]) {
			break
		}
		high = roundUp(high+high/2+1, unit)
	}
	if most > 0 {
		low, high = min(low, most), min(high, most)
	}

	runs := min(max(sweepPartitions/max(s.Partitions(), 1), fewestRuns), mostRuns)
	shown := append(ladder(low, high, unit, min(shownRuns, runs)), max(high, most))
	if err := p.try(append(ladder(low, high, unit, runs), shown...)...); err != nil {
		return nil, err
	}

	sweep := &Sweep{Fastest: p.least((*Result).PerProof, math.MaxInt64)}
	if sweep.Capped = most > 0 && !slices.ContainsFunc(slices.Collect(maps.Values(p.results)), asGoodAsFree); sweep.Fastest != nil {
		if spread {
			sweep.Promptest = p.least(func(r *Result) time.Duration { return r.Latency.Mean() }, within(sweep.Fastest))
		}
		enough := func(r *Result) bool {
			if target > 0 {
				return r.PerProof() <= target
			}
			return r.PerProof() <= within(sweep.Fastest) && (!spread || r.asPromptAs(sweep.Promptest))
		}
		if sweep.Chosen, err = p.smallest(enough, unit); err != nil {
			return nil, err
		}
		sweep.Fastest = p.least((*Result).PerProof, math.MaxInt64)
	}
	for _, r := range [...]*Result{sweep.Chosen, sweep.Fastest, sweep.Promptest} {
		if r != nil {
			shown = append(shown, r.Budget)
		}
	}
	slices.Sort(shown)
	for _, budget := range slices.Compact(shown) {
		r := p.results[budget]
		if r.runsAll() && (r.Limit == Memory || r.Limit == Reloading) && asGoodAsFree(r) {
			r.Limit = free.Limit // more memory would gain nothing
		}
		sweep.Points = append(sweep.Points, r)
	}
	sweep.Top, err = Diagnose(p.scenario(unlimited), sweep.Points[len(sweep.Points)-1])
	return sweep, err
}

func within(r *Result) time.Duration { return clamp(float64(r.PerProof()) * (1 + Tolerance)) }

// asPromptAs reports whether r's mean and 99th-percentile latencies are within LatencyTolerance of best's.
func (r *Result) asPromptAs(best *Result) bool {
	const most = 1 + LatencyTolerance
	return float64(r.Latency.Mean()) <= most*float64(best.Latency.Mean()) && float64(r.P99) <= most*float64(best.P99)
}

// bounds returns the least budget that fits every circuit, and one that fills every slot and GPU.
func bounds(s *Scenario, free *Result) (low, high int64) {
	var files, each int64
	for i, c := range free.Circuits {
		if c.Jobs > 0 {
			uses := max(s.Circuits[i].WorkingSet, s.Circuits[i].Typical.Peak) // Fit.Least lacks this if the circuit is unsized
			low, each = max(low, c.Fit.Least, uses), max(each, uses)
			files = ledger.Sum(files, c.Fit.SRSBytes, c.Fit.PCEBytes)
		}
	}
	for _, j := range s.Jobs {
		if j.WorkingSet > 0 {
			low, each = max(low, ledger.Sum(s.Circuits[j.Circuit].SRSBytes, j.WorkingSet)), max(each, j.WorkingSet)
		}
	}
	low = min(low, unlimited)
	full := float64(files) + float64(free.Reserve) + float64(float64(each)*(float64(s.Slots)+float64(s.GPUs)))
	return low, max(low, int64(min(full, float64(free.Peak))))
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// ladder returns low, high and at most n round budgets between them.
func ladder(low, high, unit int64, n int) []int64 {
	step := unit
	for (high-low)/step > int64(n) {
		step *= 2
	}
	budgets := []int64{low}
	for b := roundUp(low+1, step); b < high; b += step {
		budgets = append(budgets, b)
	}
	return append(budgets, high)
}

type planner struct {
	s        *Scenario
	results  map[int64]*Result
	progress func(done, total int)
}

func (p *planner) scenario(budget int64) *Scenario {
	s := *p.s
	s.Budget, s.Resizes = budget, nil
	return &s
}

// try simulates the budgets that have no result yet.
func (p *planner) try(budgets ...int64) error {
	slices.Sort(budgets)
	budgets = slices.DeleteFunc(slices.Compact(budgets), func(b int64) bool { return p.results[b] != nil })
	total := len(p.results) + len(budgets)
	var (
		group errgroup.Group
		mu    sync.Mutex
	)
	group.SetLimit(min(runtime.GOMAXPROCS(0), 4)) // each run holds its own queue in memory
	for _, budget := range budgets {
		group.Go(func() error {
			r, err := Run(p.scenario(budget), Watch{})
			mu.Lock()
			defer mu.Unlock()
			if p.results[budget] = r; p.progress != nil {
				p.progress(len(p.results), total)
			}
			return err
		})
	}
	return group.Wait()
}

// least returns the result with the least of a measure, among those that run all jobs at perProof or faster.
func (p *planner) least(measure func(*Result) time.Duration, perProof time.Duration) (best *Result) {
	for _, budget := range slices.Sorted(maps.Keys(p.results)) {
		if r := p.results[budget]; r.runsAll() && r.PerProof() <= perProof && (best == nil || measure(r) < measure(best)) {
			best = r
		}
	}
	return best
}

// runsAll reports whether every job ran, and by its deadline.
func (r *Result) runsAll() bool { return r.Rejected == 0 && r.Missed == 0 && r.Completed > 0 }

// smallest returns the first result that runs all jobs and is good, after bisecting down to unit below it.
func (p *planner) smallest(good func(*Result) bool, unit int64) (*Result, error) {
	meets := func(budget int64) bool { return p.results[budget].runsAll() && good(p.results[budget]) }
	budgets := slices.Sorted(maps.Keys(p.results))
	i := slices.IndexFunc(budgets, meets)
	if i < 0 {
		return nil, nil
	}
	misses, enough := budgets[max(i-1, 0)], budgets[i]
	for {
		middle := roundUp(misses+(enough-misses)/2, unit)
		if middle <= misses || middle >= enough {
			return p.results[enough], nil
		}
		if err := p.try(middle); err != nil {
			return nil, err
		}
		if meets(middle) {
			enough = middle
		} else {
			misses = middle
		}
	}
}
