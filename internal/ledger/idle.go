package ledger

import "slices"

// entryList is an intrusive list: moving an entry allocates nothing, and victims
// are found by walking from the oldest without copying the rest.
type entryList struct{ first, last *Entry }

func (s *entryList) push(e *Entry) {
	e.prev, e.next = s.last, nil
	if s.last != nil {
		s.last.next = e
	} else {
		s.first = e
	}
	s.last = e
}

func (s *entryList) remove(e *Entry) {
	if e.prev != nil {
		e.prev.next = e.next
	} else {
		s.first = e.next
	}
	if e.next != nil {
		e.next.prev = e.prev
	} else {
		s.last = e.prev
	}
}

func (l *Ledger) listOf(e *Entry) *entryList {
	switch {
	case e.doomed:
		return &l.doomed
	case e.pool != nil:
		return &l.pooled
	}
	return &l.lru
}

// listed yields the idle and leaving entries in the order of eviction. A leaving entry
// keeps its place, so that a try-lock miss does not change the order.
func (l *Ledger) listed(yield func(*Entry) bool) {
	for _, e := range [...]*Entry{l.doomed.first, l.pooled.first, l.lru.first} {
		for ; e != nil; e = e.next {
			if !yield(e) {
				return
			}
		}
	}
}

// shelve lists an entry that has just become idle.
func (l *Ledger) shelve(e *Entry) {
	e.lastUsed = l.stamp()
	l.listOf(e).push(e)
	l.countIdle(e, true)
}

func (l *Ledger) unshelve(e *Entry) {
	l.listOf(e).remove(e)
	l.countIdle(e, false)
}

func (l *Ledger) countIdle(e *Entry, idle bool) {
	n := e.charged
	if !idle {
		n = -n
	}
	l.idle += n
	if e.pool == nil {
		return
	}
	l.spare += n
	if idle {
		*e.pool = append(*e.pool, e)
	} else {
		i := slices.Index(*e.pool, e)
		*e.pool = slices.Delete(*e.pool, i, i+1)
	}
}

// park moves e.Size of r's bytes to e, which becomes ready and idle.
func (l *Ledger) park(r *record, e *Entry) {
	l.resize(r, -e.Size)
	l.recharge(e, e.Size)
	e.state = Ready
	l.shelve(e)
}

func (l *Ledger) pool(r *record, e *Entry, which int) {
	e.pool, e.Urgent = &r.class.pools[which], e.Urgent && r.urgent
	l.park(r, e)
}

// Pool leaves e.Size of a partition's bytes charged as idle buffers, which the next partition of its
// class takes over. It does not settle, or the buffers might be evicted for want of the bytes
// that the caller is about to credit.
func (h Hold) Pool(e *Entry, which int) {
	if l := h.lock(); l != nil {
		defer l.mu.Unlock()
		l.pool(h.r, e, which)
	}
}

// Park ends the hold and leaves its bytes charged as an idle entry of owner.
// It returns nil if the hold is not live.
func (h Hold) Park(owner Owner) (*Ledger, *Entry) {
	l := h.lock()
	if l == nil {
		return nil, nil
	}
	defer l.unlock()
	e := &Entry{Label: h.r.label, Owner: owner, Size: h.r.bytes}
	l.park(h.r, e)
	l.release(h.r)
	return l, e
}

// Unpark turns a parked entry back into a hold, unless it has been evicted.
// If its owner is being asked, Unpark waits for the answer.
func (l *Ledger) Unpark(e *Entry) (Hold, bool) {
	l.mu.Lock()
	defer l.unlock()
	for e.state == Leaving {
		l.taskEnded.Wait()
	}
	if e.state != Ready {
		return Hold{}, false
	}
	l.unshelve(e)
	l.drop(e)
	r := l.open(e.Label, e.Size, false)
	l.taskEnded.Broadcast() // Close may be waiting for this entry
	return Hold{l, r, r.gen}, true
}
