package ledger

// Convert moves e.Size of a live hold's bytes to e, which is new, and becomes ready and idle.
func (tx *Tx) Convert(h Hold, e *Entry) {
	tx.Adjust(h, -e.Size)
	e.lastUsed = tx.stamp()
	tx.change(e, Ready, e.Size, e.Priority)
}

// Seed makes e, which is new and takes no bytes, ready for good.
func (tx *Tx) Seed(e *Entry) {
	tx.Pin(e)
	tx.change(e, Ready, 0, e.Priority)
}

// Absorb makes a ready, idle entry absent with no eviction: the caller takes over its value, and charges a hold for it.
func (tx *Tx) Absorb(e *Entry) { tx.change(e, Absent, 0, e.Priority) }

// Offer ends the hold and leaves its bytes charged as an idle entry of owner.
// It returns nil if the hold is not live.
func (h Hold) Offer(owner Owner) *Entry {
	tx := h.lock()
	if tx == nil {
		return nil
	}
	defer tx.Unlock()
	e := &Entry{Ledger: h.l, Owner: owner, Size: h.r.bytes}
	if h.r.holder != nil {
		e.Label = h.r.holder.Label
	}
	tx.Convert(h, e)
	tx.End(h)
	return e
}

// Withdraw turns an offered entry back into a hold, unless it has been evicted. If its owner is
// being asked, Withdraw waits for the answer, and after [Patience] gives the entry up.
func (e *Entry) Withdraw() (Hold, bool) {
	tx := e.Ledger.Lock()
	defer tx.Unlock()
	if !tx.Await(func() bool { return !e.state.InEviction() }) {
		tx.MarkForEviction(e)
	}
	if !e.state.Usable() || e.marked {
		return Hold{}, false
	}
	tx.Absorb(e)
	return tx.Open(Name{Label: e.Label}, e.Size, Normal), true
}
