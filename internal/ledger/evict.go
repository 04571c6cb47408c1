package ledger

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	// A try-lock miss is retried after firstRetry, then after twice as long each time.
	firstRetry = time.Millisecond
	// After this many misses in a row the wait stops growing, and younger entries go instead if that will do.
	mostMisses = 8
	// So do they in place of an entry whose owner has not answered, or stopped its load, for this long.
	stuckAfter = 10 * time.Second
)

// eviction is how an entry's eviction is going.
type eviction struct {
	doomed    bool // evict it whenever it is idle
	givenUp   bool // Withdraw has said that it is gone
	misses    int  // in a row
	resting   bool // until it is asked again
	stuck     bool
	stopTimer func() // ends the rest, or the wait for an answer
}

// Stuck reports whether the entry's owner is overdue with an eviction. It needs the lock.
func (e *Entry) Stuck() bool { return e.stuck && e.state == Leaving }

// MakeRoom returns None if n fits now. Otherwise it starts the evictions that will let it, and says
// what n waits for. It evicts nothing unless n then fits.
func (tx *Tx) MakeRoom(n *Need) Reason {
	switch short := tx.Shortfall(n, InUse); {
	case short <= 0 && (n.Priority >= Critical || short+tx.reclaim.owed <= 0 || tx.Reclaim()):
		return None
	case short <= 0:
		return Reclaiming
	case tx.Shortfall(n, Recent) <= 0:
		tx.evictFor(n)
		return Eviction
	case short <= tx.limits.total-tx.limits.of(n.Priority):
		return Ceiling
	}
	return Memory
}

func (tx *Tx) evictFor(n *Need) {
	victims, _ := tx.choose(n, math.MaxInt)
	for _, e := range victims {
		if e.tier >= Spare { // what an earlier one's going set off may have pinned it
			tx.evict(e)
		}
	}
}

// choose returns the oldest entries that make room for n, and the usage without them.
// It looks at no more than most, and leaves the order as it was.
func (tx *Tx) choose(n *Need, most int) (victims []*Entry, after usage) {
	after = tx.usedAfter(n, Going)
	fits := func(u usage) bool { return n.Bytes <= tx.limits.room(u, n.Priority) }
	var seen []*Entry
	for !fits(after) && len(seen) < most {
		e := tx.idle.oldest(Spare)
		if e == nil {
			break
		}
		e.inTaken.Remove()
		if seen = append(seen, e); !slices.Contains(n.Keep[:], e) {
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
		if with.add(e.charged, e.chargedAs); fits(with) {
			after = with
		} else {
			victims = append(victims, e)
		}
	}
	slices.Reverse(victims)
	return victims, after
}

// Surplus is the room that the evictions for n would leave beside it. It takes that for none if they are many.
func (tx *Tx) Surplus(n *Need) int64 {
	_, after := tx.choose(n, 64)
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
			n.Keep = head.Keep // it is about to start
		}
		n.Bytes = -max(tx.Shortfall(&n, Recent), 0)
		tx.evictFor(&n)
	}
}

// evict asks an idle entry's owner to free it, or cancels its load.
func (tx *Tx) evict(e *Entry) {
	state := Leaving
	if e.state == Loading {
		state = Cancelling
	}
	if tx.enter(e, state, e.charged, e.chargedAs); e.misses > 0 {
		tx.retries.queue = append(tx.retries.queue, e)
		tx.nextRetry()
	} else {
		tx.ask(e)
	}
}

// ask stops e's load or calls its owner, and times the answer.
func (tx *Tx) ask(e *Entry) {
	if e.state == Cancelling {
		e.stopLoad()
	} else {
		tx.Go(func() {
			freed := true // an evictor that panics is not asked again
			Guard(fmt.Sprintf("evicting %q", e.Label),
				func() error { freed = e.Owner.Evict(); return nil },
				func(err error) { e.answered(freed, err) })
		})
	}
	e.stopTimer = tx.After(stuckAfter, func() {
		e.stuck = true
		tx.refile(e)
		if e.Stuck() {
			tx.Refuse(e, ErrStuck)
		}
		tx.announce(e, nil)
	})
}

func (e *Entry) answered(freed bool, err error) {
	var panicked *PanicError
	tx := e.Ledger.Lock()
	defer tx.Unlock()
	tx.endRetry(e)
	if tx.panicked == nil && errors.As(err, &panicked) {
		tx.panicked = &PanicError{What: panicked.What, Value: panicked.Value}
	}
	if freed {
		tx.Owe(e.charged)
		tx.enter(e, Absent, 0, e.Priority)
		return
	}
	tx.entries.misses++
	e.misses = min(e.misses+1, mostMisses)
	rest := firstRetry << (e.misses - 1)
	// The pin keeps it from being asked again before it has begun to rest.
	e.pins++
	tx.enter(e, Ready, e.charged, e.chargedAs)
	if e.pins--; e.pins == 0 {
		e.resting = true
		tx.entries.going++
		tx.refile(e)
		e.stopTimer = tx.After(rest, func() {
			tx.endRest(e)
			tx.refile(e)
		})
	}
}

// endRest stops the entry's timer.
func (tx *Tx) endRest(e *Entry) {
	if e.stopTimer != nil {
		e.stopTimer()
		e.stopTimer = nil
	}
	if e.resting {
		e.resting = false
		tx.entries.going--
		tx.signal()
	}
}

// Doom has e evicted as soon as it is idle.
func (tx *Tx) Doom(e *Entry) {
	if e.doomed = true; e.resting {
		tx.endRest(e)
	}
	tx.refile(e)
}

// Doomed reports whether e has been doomed, and has not been evicted since. It needs the lock.
func (e *Entry) Doomed() bool { return e.doomed }

// Gone reports whether a doomed entry has gone, or cannot go yet because it is in use. It needs the lock.
func (e *Entry) Gone() bool { return e.state == Absent || e.state == Ready && e.pins > 0 }

// Refuse answers all who wait for e with err.
func (tx *Tx) Refuse(e *Entry, err error) {
	for _, w := range e.waiters.Values() {
		tx.Withdraw(w, err)
	}
}
