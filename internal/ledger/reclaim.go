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

// Reclaim starts to have the credited bytes made free in fact, and reports whether they are already.
func (tx *Tx) Reclaim() (done bool) {
	r := &tx.reclaim
	if r.owed > 0 && !r.running && tx.cfg.Needless != nil && tx.cfg.Needless(r.owed, tx.limits.total) {
		r.owed = 0
	}
	if r.owed == 0 || r.running || tx.closed {
		return r.owed == 0
	}
	r.running = true
	credited, total := r.owed, tx.limits.total
	tx.Go(func() {
		tx.cfg.Reclaim(credited, total)
		defer tx.ledger().Lock().Unlock()
		r.owed, r.running = max(r.owed-credited, 0), false
		tx.signal()
	})
	return false
}
