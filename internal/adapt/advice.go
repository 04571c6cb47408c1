package adapt

import (
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
)

// leastSeen is how many partitions, and as many samples, it takes to call a stated size too large.
const leastSeen = 2 * window

// Advice is a working set that would suit a circuit better than the one that it states.
type Advice struct {
	Stated, Seen int64
	Children     bool // child processes were seen to use that
	FromSum      bool // it is a share of several partitions' sum, so one of them may use more
}

// Setting is what was seen as a value for the config: a little above it, and round.
func (a Advice) Setting() string {
	step := int64(size.KiB)
	for step*256 <= a.Seen {
		step *= 2
	}
	return size.Exact((a.Seen + a.Seen/50 + step - 1) / step * step)
}

// advised is what a circuit's advice rests on, and what has been given.
type advised struct {
	most           float64 // of its working set that a partition was ever seen to use
	fromSum        bool
	samples, ended int64
	raisedTo       int64
	lowered        bool
}

func (a *advised) see(used, stated int64) {
	a.most = max(a.most, float64(used)/float64(stated))
	a.samples++
	a.ended++
}

func (a *advised) seeSum(used int64, u *engine.Use) {
	if share := float64(used) / float64(u.Estimate); share > a.most {
		a.most = share
		a.fromSum = u.Partitions > 1
	}
	a.samples++
	a.ended = u.Ended
}

// Advice returns what has not been said yet: that partitions use clearly more than before, or, once, that they use far less than stated.
func (e *Estimate) Advice() (advice Advice, ok bool) {
	if e.unsized() {
		return Advice{}, false
	}
	a, m := &e.advised, e.Memory()
	advice = Advice{Stated: m.WorkingSet, Seen: m.Measured, FromSum: !e.stated.exact}
	if m.Children > max(m.Measured, m.WorkingSet+m.WorkingSet/20) {
		advice = Advice{Stated: m.WorkingSet, Seen: m.Children, Children: true}
	}
	if advice.Seen > max(m.WorkingSet, a.raisedTo+a.raisedTo/20) {
		a.raisedTo = advice.Seen
		return advice, true
	}
	// Nothing at all is seen of work that is done elsewhere, and that is no reason to state less.
	seen := int64(a.most * float64(m.WorkingSet))
	if a.lowered || min(a.samples, a.ended) < leastSeen || seen == 0 || 2*seen+noise(seen) > m.WorkingSet {
		return Advice{}, false
	}
	a.lowered = true
	return Advice{Stated: m.WorkingSet, Seen: withShortfall(max(seen, leastSize)), FromSum: a.fromSum}, true
}
