package engine

import (
	"maps"
	"math"
	"slices"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/share"
)

// Shared is why a request waits for the other members of a shared budget.
const Shared ledger.Reason = "shared"

// A Share is the engine as a member of a shared budget sees it. It is a [share.Holder].
//
// The engine decides as it would alone, under the ceilings that the others leave. But a grant that adds to
// what it holds is made only during Take. So freed memory is never reused without a turn in the line.
type Share struct {
	e        *Engine
	ceilings share.Ceilings
	held     int64 // the share as last reported, and what has been taken since
	permit   int64 // what grants may still add, during Take
	paidUpTo int64 // the footprint that the grant under way may reach
	padPaid  int64 // the part of that which is the pad of a first run or load
	pads     int64 // the running partitions' pads, as far as they have been taken
	trials   int64 // and the first runs' and loads'
	advances []advance
	turn     int64 // the member's place in the line at the last Take
	// turns has the jobs that a load was paid for. Each keeps that place for all its partitions,
	// or members whose keys do not fit together would evict each other's before they were used.
	turns  map[*Job]int64
	askers []*asker
}

// An advance is a partition's share that was taken together with its key's. Without
// one, the job would queue again after the load, and could lose its key each time.
type advance struct {
	lane  *lane
	bytes int64
}

// An asker waits for a vacancy. It stands in the line, or busy members would never leave it one.
type asker struct {
	circuit  *Circuit
	priority ledger.Priority
}

// Share returns nil unless Settings.Changed is set.
func (e *Engine) Share() *Share { return e.share }

// newShare allows nothing until the first SetCeilings.
func newShare(e *Engine) *Share {
	if e.settings.Changed == nil {
		return nil
	}
	return &Share{e: e, turns: map[*Job]int64{}}
}

// Usage implements [share.Holder].
func (s *Share) Usage() share.Usage {
	e := s.e
	defer e.Lock().Leave()
	if reason := e.tx.Blocked().Reason; reason != ledger.Reclaiming && reason != ledger.Eviction {
		s.endAdvances() // their jobs have gone, or wait for something slow
	}
	maps.DeleteFunc(s.turns, func(j *Job, _ int64) bool { return !j.queued })
	_, missing := e.tx.SharedReserve()
	r, waits := s.waiter()
	u := share.Usage{Total: e.tx.Total(), Fixed: e.tx.FixedFootprint()}
	switch loan := e.tx.LoanWanted(); {
	case loan > 0:
		u.Want, u.Priority = loan, ledger.Critical
	case missing > 0:
		u.Want, u.Priority = missing, ledger.Critical
	case waits:
		u.Want, u.Priority = s.cost(&r), min(r.Priority, ledger.Critical)
		u.Resumes = s.turns[r.job]
		if r.claim == mostRoom {
			u.Passable = max(s.firstRunRoom(&r)-u.Want, 0)
		}
	}

	all := e.tx.Footprint(&r.Need, ledger.InUse)
	var garbage int64
	if !e.tx.Closed() {
		// The ledger allows for all that work may have used, which can be more than its share ever was.
		garbage = min(e.tx.Unreclaimed(), max(s.held-all-s.keptFree(), 0))
	}
	if garbage > 0 {
		u.Frees = e.tx.Stats().Credits
	}
	withoutCheap := e.tx.Footprint(&r.Need, ledger.Cheap)
	withoutIdle := e.tx.Footprint(&r.Need, ledger.Recent)
	u.Held = ledger.Sum(all, garbage, s.keptFree())
	s.held = u.Held
	u.Running = s.running()
	u.Evictable[share.Spare] = garbage + all - withoutCheap
	u.Evictable[share.Idle] = withoutCheap - withoutIdle
	u.Evictable[share.Awaited] = withoutIdle - e.tx.Footprint(&ledger.Need{}, ledger.Recent)
	return u
}

// keptFree is the part of the share that is not charged.
func (s *Share) keptFree() int64 {
	s.pads = min(s.pads, s.e.running.pads)
	sum := s.pads + s.trials
	for _, a := range s.advances {
		sum += a.bytes
	}
	return sum
}

// running is what will be free or idle once the partitions and the loads have ended.
func (s *Share) running() int64 {
	return s.e.running.ordinaryBytes + s.e.running.valueBytes + s.e.tx.LoadingBytes() + s.keptFree()
}

// waiter returns the request that the engine stands in the line for. One that waits for
// the engine's own work, as for a slot, must not keep memory from the other members.
func (s *Share) waiter() (r request, waits bool) {
	e := s.e
	switch b := e.tx.Blocked(); {
	case b.Reason == ledger.None:
	case b.Reason == Trial && e.trials.passer != nil && e.trials.passer.queued:
		return e.requestOf(e.trials.passer), true
	case b.Aside, b.Reason == Spared:
		return request{}, false
	case e.next != nil && e.nextWaitsFor == b.Reason:
		return e.requestOf(e.next), true
	default:
		return request{Need: b.Need}, true
	}
	for _, a := range s.askers {
		r := e.question(a.circuit, a.circuit.rank(a.priority))
		sums := e.gather(&r)
		if v := decide(&r, &sums); v.soon() || v.reason == Shared {
			return r, true
		}
	}
	return request{}, false
}

// cost is what granting r would add to the share. That includes its excess and its pad, but only as far as
// they could ever be had: on its own the engine would waive them. Critical work takes only what is free now.
func (s *Share) cost(r *request) int64 {
	e := s.e
	if r.circuit == nil {
		return e.tx.Growth(e.tx.Head().Cost(), r.Priority)
	}
	least, withExcess := s.least(r), s.growth(r, r.excess)
	var withTrial int64
	if r.claim == mostRoom {
		withTrial = least + FirstRunPad(s.firstRunRoom(r)-least)
	}
	if !classOf(r.Priority).mindsOthers {
		return max(least, min(max(withExcess, withTrial), s.ceilings.For(r.Priority)-s.firm(r)))
	}
	// On its own the engine lets the load's scratch and the partition share their room. Here
	// the scratch would be given back before the partition had been granted.
	padded := ledger.Sum(withExcess, r.pad, min(r.srsScratch(), r.workingSet))
	stays := s.stays(r)
	return max(least, withTrial, min(withExcess, s.ceilings.Ever-stays), min(padded, s.ceilings.Host-stays))
}

// least is what r cannot start without. A measured size that could never be had means all that can be: it runs alone.
func (s *Share) least(r *request) int64 {
	n := s.growth(r, r.floor)
	return max(n-r.doubt, min(n, s.ceilings.Ever-s.stays(r)))
}

// stays is what the engine would still hold beside r, once its running work had ended.
func (s *Share) stays(r *request) int64 { return max(s.firm(r)-s.running(), 0) }

// firstRunRoom is what r's pad is most of. The engine's own work stays: that has been found small enough to run beside it.
func (s *Share) firstRunRoom(r *request) int64 {
	kept := s.e.tx.Footprint(&r.Need, ledger.Cheap) + s.keptFree() - s.advanced()
	hasGuess := r.workingSet > 0 || r.excess > 0
	return s.ceilings.FirstRunRoom(kept, hasGuess || !classOf(r.Priority).mindsOthers)
}

func (r *request) srsScratch() int64 {
	if r.circuit.values[SRS].State() != ledger.Absent {
		return 0
	}
	return r.circuit.files.Scratch[SRS]
}

// growth is what r's charges would add to the ledger's footprint, if it had the given excess.
func (s *Share) growth(r *request, excess int64) int64 {
	bytes := max(r.Bytes-s.e.keptFrom(r.Priority).bytes-(r.excess-excess), 0)
	if r.Priority == ledger.Reserved && !r.pce.extract {
		return s.e.tx.Growth(bytes, r.Priority)
	}
	// Its files do not draw on the reserve.
	partition := min(max(r.workingSet+excess-r.srsScratch(), 0), bytes)
	partition = max(partition-r.buffers[Early].size()-r.buffers[Late].size(), 0)
	return ledger.Sum(bytes-partition, s.e.tx.Growth(partition, r.Priority))
}

// firm is the share without what could be evicted for r.
func (s *Share) firm(r *request) int64 {
	return s.e.tx.Footprint(&r.Need, ledger.Recent) + s.keptFree()
}

// advanced is the advances whose loads have ended.
func (s *Share) advanced() (sum int64) {
	for _, a := range s.advances {
		if !a.lane.loading {
			sum += a.bytes
		}
	}
	return sum
}

func (s *Share) endAdvances() {
	s.advances = slices.DeleteFunc(s.advances, func(a advance) bool { return !a.lane.loading })
}

// left is what the other members would leave beside r. It is negative if they do not leave enough.
func (s *Share) left(r *request) int64 {
	if s == nil {
		return math.MaxInt64 / 2
	}
	adds := s.cost(r) - s.advanced()
	left := s.ceilings.For(r.Priority) - ledger.Sum(s.firm(r), max(adds, 0))
	if adds <= s.permit {
		return max(left, 0)
	}
	return left
}

// pay covers a request that may start, or else changes its verdict.
func (s *Share) pay(r *request, v *verdict) {
	if s == nil || v.reason != ledger.None {
		return
	}
	cost, advanced := s.cost(r), s.advanced()
	if cost > s.permit+advanced {
		v.reason = Shared
		return
	}
	if cost > 0 {
		s.permit -= max(cost-advanced, 0)
		s.endAdvances()
	}
	if r.circuit != nil {
		s.paidUpTo = s.e.tx.Footprint(&r.Need, ledger.InUse) + cost
		s.padPaid = cost - s.least(r)
		v.waived = max(v.waived, s.growth(r, r.excess)-cost)
	}
}

// cover keeps the pad that was paid for, as a first run or load begins. A run that is only measured again has a size, and needs none.
func (s *Share) cover(t *trial) {
	if s != nil && t.claim == mostRoom {
		t.shared = s.padPaid
		s.trials += t.shared
		s.paidUpTo -= t.shared
	}
}

// uncover takes up to n bytes out of what t keeps free, because they are charged now or it has ended.
func (s *Share) uncover(t *trial, n int64) {
	if n > 0 && t.shared > 0 {
		n = min(n, t.shared)
		t.shared -= n
		s.trials -= n
	}
}

// keepRest keeps what r was paid for but not charged: the pad of its partition, or all of a partition that waits for a load.
func (s *Share) keepRest(r *request, granted bool) {
	if s == nil {
		return
	}
	rest := max(s.paidUpTo-s.e.tx.Footprint(&r.Need, ledger.InUse), 0)
	if granted {
		s.pads += min(rest, r.pad)
	} else {
		s.advances = append(s.advances, advance{r.job.lane(), rest})
		s.turns[r.job] = s.turn
	}
}

// allowed is what the other members leave for running work.
func (s *Share) allowed() int64 {
	if s == nil {
		return math.MaxInt64
	}
	return s.ceilings.Now
}

// SetCeilings implements [share.Holder].
func (s *Share) SetCeilings(c share.Ceilings) {
	s.e.ForgetNeedlessReclaim()
	tx := s.e.Lock()
	if c == s.ceilings {
		tx.Leave()
		return
	}
	s.ceilings = c
	tx.SetSharedCeilings(c.Ever, c.Now, c.For(ledger.Normal))
	tx.Unlock()
}

// Take implements [share.Holder]. A loan or the reserve does not use up the turn of a job that waits.
func (s *Share) Take(n, turn int64) bool {
	tx := s.e.Lock()
	defer tx.Unlock()
	s.held += n
	_, missing := tx.SharedReserve()
	switch loan := tx.LoanWanted(); {
	case loan > n, loan == 0 && missing > n:
	case loan > 0:
		tx.GrantLoan()
	case missing > 0:
		tx.TakeReserve()
	default:
		s.permit = n
		s.turn = turn
		tx.Settle()
		spent := s.permit < n
		s.permit = 0
		return spent
	}
	return false
}

// Evict implements [share.Holder].
func (s *Share) Evict(n int64) {
	tx := s.e.Lock()
	defer tx.Unlock()
	r, _ := s.waiter()
	tx.Shed(n, r.Need)
}

// AskForVacancy has the engine stand in the line for a partition of c, until stop is called. A nil Share does nothing.
func (s *Share) AskForVacancy(c *Circuit, priority ledger.Priority) (stop func()) {
	if s == nil {
		return func() {}
	}
	defer s.e.Lock().Unlock()
	a := &asker{c, priority}
	s.askers = append(s.askers, a)
	return func() {
		defer s.e.Lock().Unlock()
		s.askers = slices.DeleteFunc(s.askers, func(other *asker) bool { return other == a })
	}
}
