package ledger

import (
	"fmt"

	"github.com/headroom-go/headroom/internal/size"
)

// A Hold is a granted request. It names a recycled record and that record's generation,
// so it costs no allocation, and a released or zero Hold is harmless.
type Hold struct {
	l   *Ledger
	r   *record
	gen uint64
}

type record struct {
	gen      uint64
	next     *record // while it is free
	bytes    int64
	holder   *holder // nil if it has no name
	entry    *Entry  // pinned, or nil
	priority Priority
}

// mostRecords bounds the free list, so that a burst of holds leaves no lasting garbage.
const mostRecords = 4096

// newHold makes an unnamed hold of n bytes at normal priority.
func (l *Ledger) newHold(n int64) Hold {
	r := l.free
	if r == nil {
		r = new(record)
	}
	l.free = r.next
	r.bytes = n
	l.holds++
	l.used.all += n
	l.peak = max(l.peak, l.used.all)
	return Hold{l, r, r.gen}
}

// endHold undoes newHold.
func (l *Ledger) endHold(r *record) {
	l.used.all -= r.bytes
	l.holds--
	r.gen++
	if l.holds < mostRecords || l.free == nil {
		r.next = l.free
		l.free = r
	}
}

// Open charges n bytes to a new hold. The caller has made room for them.
func (tx *Tx) Open(name Name, n int64, p Priority) Hold {
	h := tx.ledger().newHold(0)
	h.r.holder = tx.holders.join(name)
	h.r.priority = p
	tx.Adjust(h, n)
	return h
}

// Adjust changes a live hold's charge by n. Bytes that were used are given back with Credit instead.
func (tx *Tx) Adjust(h Hold, n int64) {
	h.r.bytes += n
	tx.charge(n, h.r.priority, h.r.holder)
}

// Credit gives back n of a live hold's bytes, which may stay resident until they are reclaimed.
func (tx *Tx) Credit(h Hold, n int64) {
	tx.Owe(n)
	tx.Adjust(h, -n)
}

// End ends a live hold. What is left of its bytes counts as never used.
func (tx *Tx) End(h Hold) {
	r := h.r
	tx.Adjust(h, -r.bytes)
	tx.holders.leave(r.holder)
	if r.entry != nil {
		tx.Unpin(r.entry)
	}
	r.holder = nil
	r.entry = nil
	r.priority = Normal
	h.l.endHold(r)
}

func (tx *Tx) lease(e *Entry) Hold {
	h := tx.ledger().newHold(0)
	h.r.entry = e
	tx.Pin(e)
	return h
}

// TryPin pins e, which may be nil, if it is ready and that delays no waiter. It also unlocks the ledger.
func (tx *Tx) TryPin(e *Entry) (Hold, bool) {
	fast := tx.fastPathLimit >= 0
	if e == nil || !e.state.Usable() || !fast && (tx.closed || !tx.mayPin(e)) {
		tx.Leave()
		return Hold{}, false
	}
	h := tx.lease(e)
	if fast {
		tx.Leave()
	} else {
		tx.Unlock()
	}
	return h, true
}

// TryAcquire grants n bytes only if they are free, and no one who waits needs them.
func (l *Ledger) TryAcquire(n int64) (Hold, bool) {
	tx := l.Lock()
	defer tx.Unlock()
	borrowed := tx.borrow(n, Normal, true)
	head := &l.queue.blocked
	if !borrowed || n < 0 || l.closed || head.holdsUpAll() || Sum(n, head.Bytes) > tx.Room(Normal) {
		return Hold{}, false
	}
	return l.newHold(n), true
}

// Release credits the hold and drops its pin.
func (h Hold) Release() {
	l, r := h.l, h.r
	if l == nil {
		return
	}
	l.mu.Lock()
	if r.gen == h.gen {
		if l.fastPathLimit < 0 || r.holder != nil || r.entry != nil || r.priority != Normal || l.cfg.Reclaim != nil {
			(*Tx)(l).release(h)
			return
		}
		l.endHold(r)
	}
	l.mu.Unlock()
}

// release also unlocks the ledger.
func (tx *Tx) release(h Hold) {
	// With no one waiting, an entry that becomes idle changes nothing, unless it must go at once.
	if e := h.r.entry; e != nil && tx.fastPathLimit >= 0 && !e.marked {
		h.r.entry = nil
		h.l.endHold(h.r)
		tx.Unpin(e)
		tx.Leave()
		return
	}
	tx.Owe(h.r.bytes)
	tx.End(h)
	tx.Unlock()
}

// lock locks the hold's ledger, or returns nil if the hold is not live.
func (h Hold) lock() *Tx {
	if h.l == nil {
		return nil
	}
	tx := h.l.Lock()
	if h.r.gen != h.gen {
		tx.Leave()
		return nil
	}
	return tx
}

// Bytes is what the hold is charged now.
func (h Hold) Bytes() int64 {
	tx := h.lock()
	if tx == nil {
		return 0
	}
	defer tx.Leave()
	return h.r.bytes
}

// Shrink credits n of the hold's bytes.
func (h Hold) Shrink(n int64) error {
	var held int64
	if tx := h.lock(); tx != nil {
		defer tx.Unlock()
		held = h.r.bytes
		if 0 <= n && n <= held {
			tx.Credit(h, n)
		}
	}
	if n < 0 || n > held {
		return fmt.Errorf("cannot give back %s: %s is held", size.Format(n), size.Format(held))
	}
	return nil
}

// TryGrow adds n bytes to the hold if they are free. It skips the queue, because
// the head may be waiting for this very hold to end.
func (h Hold) TryGrow(n int64) bool {
	tx := h.lock()
	if tx == nil {
		return false
	}
	defer tx.Unlock()
	borrowed := tx.Borrow(n, nil, h.r.priority)
	if !borrowed || h.r.gen != h.gen || n < 0 || n > max(tx.Room(h.r.priority), 0) {
		return false
	}
	tx.Adjust(h, n)
	return true
}
