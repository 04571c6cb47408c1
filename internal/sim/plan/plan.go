// Package plan answers questions that take many simulated runs of one scenario: which budget is
// enough, how many more jobs a machine can take, and what holds a run back.
package plan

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
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/size"
)

// Tolerance is how much slower than the fastest a budget may be and still count as enough.
const Tolerance = 0.01

// LatencyTolerance is the same for latency, which varies more from one budget to the next.
const LatencyTolerance = 0.05

const (
	// Time per proof does not always fall as the budget rises, so every budget is tried where that
	// is cheap. A large workload gets fewer, and a bisection between the last two.
	sweepPartitions      = 2_000_000
	fewestRuns, mostRuns = 12, 1024
	shownRuns            = 16
)

// A Sweep is one workload at many budgets.
type Sweep struct {
	Points  []*sim.Result // a selection, by budget, that includes the next four
	Fastest *sim.Result   // nil if every budget rejects a job or misses a deadline
	// Promptest has the least mean latency of those that are as fast. It is nil if all jobs arrive at once:
	// then only the end matters.
	Promptest *sim.Result
	Chosen    *sim.Result // the smallest budget that is enough, or nil
	Less      *sim.Result // a fifth less than that; nil if there is no such budget
	Capped    bool        // a budget above the upper end would be faster
	Top       Diagnosis   // of the last point
	Unit      int64       // the step between budgets
}

// Budgets looks for the smallest budget that runs every job of s by its deadline, and at target a proof.
// If target is zero it must be about as fast and as prompt as any: time per proof alone
// says little when jobs come slower than they are done, however long each waits.
// If most is zero it looks as far as memory is of use. It ignores the budget of s. progress may be nil.
func Budgets(s *sim.Scenario, most int64, target time.Duration, progress func(done, total int)) (*Sweep, error) {
	p := planner{s: s, results: map[int64]*sim.Result{}, progress: progress}
	p.spread = s.Jobs[len(s.Jobs)-1].At > s.Jobs[0].At
	var err error
	p.free, err = sim.Run(withBudget(s, sim.Unlimited), sim.Watch{})
	if err != nil {
		return nil, err
	}
	low, high := bounds(s, p.free)
	unit := min(int64(1)<<max(bits.Len64(uint64(low))-6, 0), size.GiB)
	low = roundUp(low, unit)
	high = roundUp(high, unit)
	// Bursts and mixes can make use of more than the slots alone can.
	for most == 0 || high < most {
		if err := p.try(high); err != nil {
			return nil, err
		}
		if high >= sim.Unlimited/2 || p.asGoodAsFree(p.results[high]) {
			break
		}
		high = roundUp(high+high/2+1, unit)
	}
	if most > 0 {
		low = min(low, most)
		high = min(high, most)
	}

	runs := min(max(sweepPartitions/max(s.Partitions(), 1), fewestRuns), mostRuns)
	shown := append(ladder(low, high, unit, min(shownRuns, runs)), max(high, most))
	if err := p.try(append(ladder(low, high, unit, runs), shown...)...); err != nil {
		return nil, err
	}

	sweep := &Sweep{Unit: unit}
	sweep.Capped = most > 0 && !slices.ContainsFunc(slices.Collect(maps.Values(p.results)), p.asGoodAsFree)
	if err := p.choose(sweep, target); err != nil {
		return nil, err
	}
	for _, r := range [...]*sim.Result{sweep.Chosen, sweep.Less, sweep.Fastest, sweep.Promptest} {
		if r != nil {
			shown = append(shown, r.Budget)
		}
	}
	slices.Sort(shown)
	for _, budget := range slices.Compact(shown) {
		sweep.Points = append(sweep.Points, p.results[budget])
	}
	return sweep, p.nameLimits(sweep)
}

// choose sets the sweep's Fastest, Promptest, Chosen and Less.
// Each step tries more budgets, and one of those may be better, so it goes on until none is new.
func (p *planner) choose(sweep *Sweep, target time.Duration) (err error) {
	enough := func(r *sim.Result) bool {
		if target > 0 {
			return r.PerProof() <= target
		}
		return sweep.nearBest(r)
	}
	for tried := 0; tried < len(p.results); {
		tried = len(p.results)
		sweep.Fastest = p.least((*sim.Result).PerProof, math.MaxInt64)
		if sweep.Fastest == nil {
			return nil
		}
		if p.spread {
			meanLatency := func(r *sim.Result) time.Duration { return r.Latency.Mean() }
			sweep.Promptest = p.least(meanLatency, within(sweep.Fastest))
		}
		sweep.Chosen, err = p.smallest(enough, sweep.Unit)
		if sweep.Chosen == nil {
			return err
		}
		less := sweep.Chosen.Budget / 5 * 4 / sweep.Unit * sweep.Unit
		if less > 0 {
			if err := p.try(less); err != nil {
				return err
			}
		}
		sweep.Less = p.results[less]
	}
	return nil
}

// nearBest reports whether r is about as fast and as prompt as any budget. The sweep has a Fastest.
func (s *Sweep) nearBest(r *sim.Result) bool {
	return r.PerProof() <= within(s.Fastest) && (s.Promptest == nil || asPromptAs(r, s.Promptest))
}

// nameLimits sets the Limit of each point, and Top. What a run's GPUs waited for says little of what more memory
// would buy, and the sweep knows that: memory limits every budget below the one that has enough, and none from there on.
func (p *planner) nameLimits(sweep *Sweep) (err error) {
	plenty := p.plenty(sweep)
	for _, r := range sweep.Points {
		if r.Budget < plenty && r.Limit != sim.Reloading {
			r.Limit = sim.Memory
		}
	}
	top := sweep.Points[len(sweep.Points)-1]
	if top.Budget < plenty {
		sweep.Top, err = Diagnose(withBudget(p.s, top.Budget), top)
		return err
	}
	sweep.Top, err = Diagnose(withBudget(p.s, sim.Unlimited), p.free)
	if sweep.Top.Limit == sim.Memory && p.free.TooLarge == 0 {
		sweep.Top.Limit = sim.CPU // Partitions waited to be measured, which no budget spares them.
	}
	for _, r := range sweep.Points {
		if r.Budget >= plenty {
			r.Limit = sweep.Top.Limit
		}
	}
	return err
}

// plenty returns the budget past which more memory buys nothing. It is above all that were tried if more always does.
func (p *planner) plenty(sweep *Sweep) int64 {
	if sweep.Capped {
		return math.MaxInt64
	}
	for _, budget := range slices.Sorted(maps.Keys(p.results)) {
		r := p.results[budget]
		switch {
		case sweep.Chosen != nil && budget < sweep.Chosen.Budget:
		case sweep.Fastest == nil && p.asGoodAsFree(r), sweep.Fastest != nil && runsAll(r) && sweep.nearBest(r):
			return budget
		}
	}
	return math.MaxInt64
}

// asGoodAsFree reports whether unlimited memory would gain nothing over r.
func (p *planner) asGoodAsFree(r *sim.Result) bool {
	if r.Rejected > p.free.Rejected || r.Missed > p.free.Missed {
		return false
	}
	return r.PerProof() <= within(p.free) && (!p.spread || asPromptAs(r, p.free))
}

// within returns the longest time per proof that still counts as being as fast as r.
func within(r *sim.Result) time.Duration { return sim.Clamp(float64(r.PerProof()) * (1 + Tolerance)) }

// asPromptAs reports whether r's mean and 99th-percentile latencies are within LatencyTolerance of best's.
func asPromptAs(r, best *sim.Result) bool {
	const most = 1 + LatencyTolerance
	return float64(r.Latency.Mean()) <= most*float64(best.Latency.Mean()) && float64(r.P99) <= most*float64(best.P99)
}

// bounds returns the least budget that fits every circuit, and one that fills every slot and GPU.
func bounds(s *sim.Scenario, free *sim.Result) (low, high int64) {
	var files, each int64
	for i, c := range free.Circuits {
		if c.Jobs > 0 {
			uses := max(s.Circuits[i].WorkingSet, s.Circuits[i].Typical.Peak) // Fit.Least lacks this if the circuit is unsized
			low = max(low, c.Fit.Least, uses)
			each = max(each, uses)
			files = ledger.Sum(files, c.Fit.SRSBytes, c.Fit.PCEBytes)
		}
	}
	for _, j := range s.Jobs {
		if j.WorkingSet > 0 {
			low = max(low, ledger.Sum(s.Circuits[j.Circuit].SRSBytes, j.WorkingSet))
			each = max(each, j.WorkingSet)
		}
	}
	low = min(low, sim.Unlimited)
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

// A planner remembers the runs of one scenario, by budget.
type planner struct {
	s        *sim.Scenario
	spread   bool        // the jobs do not all arrive at once
	free     *sim.Result // with unlimited memory
	results  map[int64]*sim.Result
	progress func(done, total int)
}

// withBudget returns a copy of s that has one budget throughout.
func withBudget(s *sim.Scenario, budget int64) *sim.Scenario {
	fixed := *s
	fixed.Budget = budget
	fixed.Resizes = nil
	return &fixed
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
			r, err := sim.Run(withBudget(p.s, budget), sim.Watch{})
			mu.Lock()
			defer mu.Unlock()
			p.results[budget] = r
			if p.progress != nil {
				p.progress(len(p.results), total)
			}
			return err
		})
	}
	return group.Wait()
}

// least returns the result with the least of a measure, among those that run all jobs at perProof or faster.
func (p *planner) least(measure func(*sim.Result) time.Duration, perProof time.Duration) (best *sim.Result) {
	for _, budget := range slices.Sorted(maps.Keys(p.results)) {
		r := p.results[budget]
		if runsAll(r) && r.PerProof() <= perProof && (best == nil || measure(r) < measure(best)) {
			best = r
		}
	}
	return best
}

// runsAll reports whether every job ran, and by its deadline.
func runsAll(r *sim.Result) bool { return r.Rejected == 0 && r.Missed == 0 && r.Completed > 0 }

// smallest returns the first result that runs all jobs and is good, after bisecting down to unit below it.
func (p *planner) smallest(good func(*sim.Result) bool, unit int64) (*sim.Result, error) {
	meets := func(budget int64) bool { return runsAll(p.results[budget]) && good(p.results[budget]) }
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
