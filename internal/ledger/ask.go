package ledger

import (
	"errors"
	"fmt"
	"time"
)

// This file asks owners to free their values. It is the only place where a try-lock is retried.

const (
	// A try-lock miss is retried after firstRetry, then after twice as long each time.
	firstRetry = time.Millisecond
	// After this many misses in a row the wait stops growing, and younger entries go instead if that will do.
	mostMisses = 8
	// Younger entries also go in place of one whose owner has not answered, or stopped its load, for this long.
	stuckAfter = 10 * time.Second
	// retryTurn is how long a retry may last before the next starts beside it.
	retryTurn = 100 * time.Millisecond
)

// eviction is an entry's part in this.
type eviction struct {
	marked    bool   // it is evicted whenever it is idle
	misses    int    // in a row
	stopTimer func() // of the one timer that its state may have
}

func (e *eviction) clearTimer() {
	if e.stopTimer != nil {
		e.stopTimer()
		e.stopTimer = nil
	}
}

func (e *eviction) backoff() time.Duration { return firstRetry << (e.misses - 1) }

// evict asks an idle entry's owner to free it, or cancels its load.
func (tx *Tx) evict(e *Entry) {
	if e.state == Loading {
		tx.enter(e, Cancelling)
		e.stopLoad()
		e.stopTimer = tx.After(stuckAfter, func() { tx.enter(e, Unstoppable) })
		return
	}
	tx.enter(e, Leaving)
	if e.misses > 0 {
		tx.retry(e)
	} else {
		tx.ask(e)
	}
}

// ask calls e's owner, and times the answer.
func (tx *Tx) ask(e *Entry) {
	tx.Go(func() {
		freed := true // An evictor that panics is not asked again.
		evict := func() error {
			freed = e.Owner.Evict()
			return nil
		}
		Guard(fmt.Sprintf("evicting %q", e.Label), evict, func(err error) { e.answered(freed, err) })
	})
	if e.state == Leaving {
		e.stopTimer = tx.After(stuckAfter, func() {
			tx.Refuse(e, ErrStuck)
			tx.enter(e, Stuck)
		})
	}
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
		tx.remove(e)
		return
	}
	tx.entries.misses++
	e.misses = min(e.misses+1, mostMisses)
	if e.state == Discarding {
		e.stopTimer = tx.After(e.backoff(), func() { tx.retry(e) })
	} else {
		tx.enter(e, Resting)
	}
}

// beginRest times the pause after a miss. The entry is then evicted again only if its bytes are still wanted.
func (tx *Tx) beginRest(e *Entry) {
	e.stopTimer = tx.After(e.backoff(), func() {
		tx.endRest(e)
		tx.refile(e)
	})
}

// endRest makes a resting entry ready. No one is told, since it was usable already.
func (tx *Tx) endRest(e *Entry) {
	if e.state == Resting {
		e.clearTimer()
		e.state = Ready
		tx.entries.going--
	}
}

// retries is the entries that have missed their try-lock before. They are asked one at a time:
// values that share a lock would otherwise make each other miss, and only one would go in each round.
type retries struct {
	queue     []*Entry
	asked     *Entry
	stopTimer func()
}

func (tx *Tx) retry(e *Entry) {
	tx.retries.queue = append(tx.retries.queue, e)
	tx.nextRetry()
}

func (tx *Tx) nextRetry() {
	r := &tx.retries
	if r.asked != nil || len(r.queue) == 0 {
		return
	}
	e := r.queue[0]
	r.queue[0] = nil
	r.queue = r.queue[1:]
	r.asked = e
	r.stopTimer = tx.After(retryTurn, func() { tx.endRetry(e) })
	tx.ask(e)
}

// endRetry ends e's turn, if it has it.
func (tx *Tx) endRetry(e *Entry) {
	if r := &tx.retries; r.asked == e {
		r.stopTimer()
		r.asked = nil
		tx.nextRetry()
	}
}
