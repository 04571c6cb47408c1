package ledger

// reclaim is the bytes that have been credited, but that an allocator may not have given back yet.
type reclaim struct {
	owed    int64 // not part of used
	credits uint64
	running bool
}

// Owe notes that n bytes that are not charged may be resident until they are reclaimed.
func (tx *Tx) Owe(n int64) {
	if tx.cfg.Reclaim != nil {
		tx.reclaim.owed = min(Sum(tx.reclaim.owed, n), tx.limits.total)
		tx.reclaim.credits++
	}
}

// Unreclaimed is the bytes that are credited but perhaps still resident.
func (tx *Tx) Unreclaimed() int64 { return tx.reclaim.owed }

// Reclaim starts to have the credited bytes made free in fact.
func (tx *Tx) Reclaim() {
	r := &tx.reclaim
	if r.owed == 0 || r.running || tx.closed {
		return
	}
	r.running = true
	l, credited, total := tx.ledger(), r.owed, tx.limits.total
	if tx.cfg.Needless == nil {
		tx.Go(func() { l.runReclaim(credited, total) })
		return
	}
	// There is often nothing to do. The caller finds that out itself, so that
	// its own request is granted before it has gone to sleep.
	tx.Then(func() {
		if l.cfg.Needless(credited, total) {
			l.endReclaim(credited)
		} else {
			l.cfg.Runtime.Go(func() { l.runReclaim(credited, total) })
		}
	})
}

func (l *Ledger) runReclaim(credited, total int64) {
	l.cfg.Reclaim(credited, total)
	l.endReclaim(credited)
}

// endReclaim lets waiters have the bytes that were owed when the reclaim began.
func (l *Ledger) endReclaim(credited int64) {
	tx := l.Lock()
	defer tx.Unlock()
	tx.reclaim.owed = max(tx.reclaim.owed-credited, 0)
	tx.reclaim.running = false
}
