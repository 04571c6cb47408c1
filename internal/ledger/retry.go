package ledger

import "time"

// retryTurn is how long a retry may last before the next starts beside it.
const retryTurn = 100 * time.Millisecond

// retries is the leaving entries that have missed their try-lock before. They are asked one at a time:
// values that share a lock would otherwise make each other miss, and only one would go in each round.
type retries struct {
	queue     []*Entry
	asked     *Entry
	stopTimer func()
}

func (tx *Tx) nextRetry() {
	r := &tx.retries
	if r.asked != nil || len(r.queue) == 0 {
		return
	}
	e := r.queue[0]
	r.queue[0], r.queue = nil, r.queue[1:]
	r.asked, r.stopTimer = e, tx.After(retryTurn, func() { tx.endRetry(e) })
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
