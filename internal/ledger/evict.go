package ledger

import (
	"math"
	"slices"
)

// This file chooses what to evict. ask.go then deals with the owners.

// MakeRoom returns None if n fits now. Otherwise it starts what will let it, and says what n waits for.
func (tx *Tx) MakeRoom(n *Need) Reason {
	room := tx.RoomFor(n)
	reason := room.Lacks(n.Bytes)
	tx.Prepare(n, reason)
	return reason
}

// Prepare starts the evictions or the reclaim that n waits for, if that is its reason.
func (tx *Tx) Prepare(n *Need, reason Reason) {
	switch reason {
	case Eviction:
		tx.evictFor(n)
	case Reclaiming:
		tx.Reclaim()
	}
}

// evictFor starts to evict the oldest entries that make room for n.
func (tx *Tx) evictFor(n *Need) {
	victims, _ := tx.chooseVictims(n, math.MaxInt)
	for _, e := range victims {
		if e.tier >= Cheap { // An earlier victim's going may have led the policy to pin it.
			tx.evict(e)
		}
	}
}

// chooseVictims returns the oldest entries that make room for n, and the usage without them.
// It looks at no more than most, and leaves the order as it was.
func (tx *Tx) chooseVictims(n *Need, most int) (victims []*Entry, after usage) {
	after = tx.usedAfter(n, Going)
	fits := func(u usage) bool { return n.Bytes <= tx.limits.room(u, n.Priority) }
	var seen []*Entry
	for !fits(after) && len(seen) < most {
		e := tx.idle.oldest(Cheap)
		if e == nil {
			break
		}
		e.inTaken.Remove()
		seen = append(seen, e)
		if !slices.Contains(n.Keep[:], e) {
			after.add(-e.charged, e.chargedAs)
		}
	}
	// A large victim may make smaller, older ones needless, and one within a reserve may make no room.
	for _, e := range slices.Backward(seen) {
		tx.idle.keep(e)
		if slices.Contains(n.Keep[:], e) {
			continue
		}
		with := after
		with.add(e.charged, e.chargedAs)
		if fits(with) {
			after = with
		} else {
			victims = append(victims, e)
		}
	}
	slices.Reverse(victims)
	return victims, after
}

// maxVictims bounds what a question costs.
const maxVictims = 64

// Surplus is the room that the evictions for n would leave beside it.
// It returns 0 if that would take more than maxVictims evictions.
func (tx *Tx) Surplus(n *Need) int64 {
	_, after := tx.chooseVictims(n, maxVictims)
	return max(tx.limits.room(after, n.Priority)-n.Bytes, 0)
}

// trim evicts and reclaims what it can of usage that is over the limit, whoever waits.
func (tx *Tx) trim(head *Blocked) {
	room := tx.Room(Normal)
	if tx.reclaim.owed > room {
		tx.Reclaim()
	}
	if room >= 0 {
		return
	}
	for _, p := range [...]Priority{Normal, Reserved} {
		n := Need{Priority: p}
		if head.Reason == Eviction || head.Reason == Reclaiming {
			n.Keep = head.Keep // It is about to start.
		}
		n.Bytes = -max(tx.Shortfall(&n, Recent), 0)
		tx.evictFor(&n)
	}
}

// MarkForEviction has e evicted as soon as it is idle.
func (tx *Tx) MarkForEviction(e *Entry) {
	e.marked = true
	tx.endRest(e)
	tx.refile(e)
}

// Marked reports whether e has been marked for eviction, and has not gone since. It needs the lock.
func (e *Entry) Marked() bool { return e.marked }

// Gone reports whether a marked entry has gone, or cannot go yet because it is in use. It needs the lock.
func (e *Entry) Gone() bool { return e.state == Absent || e.state == Ready && e.pins > 0 }

// Refuse answers all who wait for e with err.
func (tx *Tx) Refuse(e *Entry, err error) {
	for _, w := range e.waiters.Values() {
		tx.Withdraw(w, err)
	}
}
