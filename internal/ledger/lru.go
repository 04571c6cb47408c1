package ledger

import (
	"math"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// A Tier says how readily an entry's bytes can be had. The ledger keeps a sum for each, so that
// whether evictions would be enough is known without looking at any entry.
type Tier uint8

// The tiers. After the first, they are freed in this order.
const (
	InUse  Tier = iota // pinned, or its owner cannot be relied on to free it
	Going              // its owner is freeing it, or will be asked again in a moment
	Cheap              // idle, and cheap to make again
	Stale              // idle for long, as found by Age
	Recent             // any other idle entry
)

// idle is the order of eviction.
type idle struct {
	tiers [Recent + 1]usage
	// An entry stays in lru while it is pinned, since its last Unpin moves it to the recent end anyway.
	lru *simplelru.LRU[*Entry, struct{}]
	// An LRU can be read only by taking from its old end. What is taken but not evicted keeps its place here.
	taken  [Recent + 1]heap.Heap[*Entry]
	places int64
}

// recency is an entry's part of the order.
type recency struct {
	tier     Tier
	lastUsed time.Duration
	stale    bool
	place    int64 // among the taken; 0 if it has not been taken since its last use
	inTaken  heap.Node[*Entry]
}

// noteUse makes the entry the most recently used, once it is refiled.
func (r *recency) noteUse(now time.Duration) {
	r.lastUsed = now
	r.place = 0
	r.stale = false
}

func newIdle() idle {
	lru, _ := simplelru.NewLRU[*Entry, struct{}](math.MaxInt, nil) // Only a size below 1 is an error.
	return idle{lru: lru}
}

func (e *Entry) tierNow() Tier {
	switch {
	case e.state == Absent, e.state == Stuck, e.state == Unstoppable, e.state == Discarding:
		return InUse
	case e.state == Leaving, e.state == Cancelling:
		return Going
	case e.pins > 0, e.kept, e.state == Resting && e.misses >= mostMisses:
		return InUse
	case e.state == Resting:
		return Going
	case e.Cheap:
		return Cheap
	case e.stale:
		return Stale
	}
	return Recent
}

// refile puts e where its state and pins say that it belongs.
func (tx *Tx) refile(e *Entry) {
	tx.followKeep(e)
	s := &tx.idle
	was, tier := e.tier, e.tierNow()
	s.move(e, tier)
	switch {
	case tier < Cheap:
	case e.marked || tx.closed:
		tx.evict(e)
	case tier == Recent && e.place == 0:
		if was != Recent || !s.lru.Contains(e) { // A step in a load that no one waits for is not a use.
			s.lru.Add(e, struct{}{})
		}
	default:
		s.keep(e)
	}
}

func (s *idle) move(e *Entry, to Tier) {
	s.tiers[e.tier].add(-e.charged, e.chargedAs)
	s.tiers[to].add(e.charged, e.chargedAs)
	e.tier = to
	e.inTaken.Remove()
}

func (s *idle) keep(e *Entry) {
	if e.place == 0 {
		s.places++
		e.place = s.places
	}
	s.taken[e.tier].Put(&e.inTaken, e, e.place)
}

// oldest returns the entry that is next to go, of tier first or later, or nil.
func (s *idle) oldest(first Tier) *Entry {
	cheap, stale, recent := s.taken[Cheap].Min(), s.taken[Stale].Min(), s.taken[Recent].Min()
	switch {
	case first <= Cheap && cheap != nil:
		return cheap
	case first <= Stale && stale != nil && (recent == nil || stale.place < recent.place):
		return stale // One that came back from a miss may be older, though Age has not looked at it.
	case recent != nil:
		return recent
	}
	for {
		e, _, ok := s.lru.RemoveOldest()
		if !ok {
			return nil
		}
		if e.tier == Recent && e.charged > 0 {
			s.keep(e)
			return e
		}
	}
}

// Age moves entries that have been idle for minIdle to the tier Stale, as far as n could need them.
// If those are not enough, it returns when the next one comes of age, or else 0.
func (tx *Tx) Age(n *Need, minIdle time.Duration) time.Duration {
	for now := tx.Now(); tx.Shortfall(n, Stale) > 0; {
		e := tx.idle.oldest(Recent)
		if e == nil {
			break
		}
		if now-e.lastUsed < minIdle {
			return e.lastUsed + min(minIdle, math.MaxInt64-e.lastUsed)
		}
		e.stale = true
		tx.refile(e)
	}
	return 0
}
