package ledger

// An entry with Keep is not evicted to make room, so a request that cannot fit beside
// all such entries is refused as too large. It would otherwise block the queue for ever.

// Kept reports whether e is in memory and stays there. It needs the lock.
func (e *Entry) Kept() bool { return e.kept }

// followKeep starts or stops keeping e. One that is marked for eviction is kept no more.
func (tx *Tx) followKeep(e *Entry) {
	kept := e.Keep && e.state.Usable() && !e.marked && !tx.closed
	if kept == e.kept {
		return
	}
	e.kept = kept
	if kept {
		tx.limits.kept.add(e.charged, e.chargedAs)
		tx.refuseTooLarge()
	} else {
		tx.limits.kept.add(-e.charged, e.chargedAs)
	}
}

// Unavailable is the part of the total that work of priority p can never have: what is
// kept, and what is reserved for more urgent work. own, which may be nil, is an entry that the work uses.
func (tx *Tx) Unavailable(p Priority, own *Entry) (kept, reserve int64) {
	u := tx.limits.kept
	if own != nil && own.kept {
		u.add(-own.charged, own.chargedAs)
	}
	return u.all, tx.limits.unusedReserve(u, p)
}
