package ledger

import (
	"fmt"
	"time"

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
	gen  uint64 // odd while live
	next *record

	label  string
	bytes  int64
	urgent bool
	need   *Entry // pinned, or nil

	// The rest is zero unless the hold came through the queue.
	queued
}

type queued struct {
	class    *Class // set for a partition
	slot     bool
	want     *Entry // pinned, or nil
	extra    int64  // the part of bytes beyond the estimate
	admitted time.Duration
	taker    *Waiter   // set until the hold is taken
	buffers  [2]*Entry // adopted from the pools, until the hold is taken
}

func (r *record) live() bool { return r.gen%2 == 1 }

// open makes a live record of n bytes.
func (l *Ledger) open(label string, n int64, urgent bool) *record {
	r := l.free
	if r == nil {
		r = new(record)
		l.records = append(l.records, r)
	}
	l.free = r.next
	r.gen++
	r.label, r.bytes, r.urgent = label, n, urgent
	l.charge(n, urgent)
	return r
}

// resize changes a live record's bytes by n.
func (l *Ledger) resize(r *record, n int64) {
	r.bytes += n
	l.charge(n, r.urgent)
	if r.class != nil && !r.urgent {
		l.running += n
	}
}

// release credits a live record and frees it.
func (l *Ledger) release(r *record) {
	l.used -= r.bytes
	if r.urgent {
		l.urgent -= r.bytes
	}
	if r.class != nil {
		l.endPartition(r)
	}
	if r.need != nil {
		l.unpin(r.need)
		r.need = nil
	}
	l.recycle(r)
}

func (l *Ledger) recycle(r *record) {
	r.gen++
	r.next, l.free = l.free, r
}

func (l *Ledger) endPartition(r *record) {
	l.freeSlot(r)
	l.partitions--
	if r.urgent {
		l.critical--
	} else {
		l.running -= r.bytes
	}
	// Unpinned first, so that the optional entry is evicted before the required one.
	if r.want != nil {
		l.unpin(r.want)
	}
	r.queued = queued{}
}

func (l *Ledger) freeSlot(r *record) {
	if r.slot {
		r.slot = false
		l.synthesizing--
	}
}

// lock locks the hold's ledger and returns it, or returns nil if the hold is not live.
func (h Hold) lock() *Ledger {
	l := h.l
	if l == nil {
		return nil
	}
	l.mu.Lock()
	if h.r.gen != h.gen {
		l.mu.Unlock()
		return nil
	}
	return l
}

// TryAcquire grants n bytes only if they are free and no one waits.
func (l *Ledger) TryAcquire(n int64) (Hold, bool) {
	l.mu.Lock()
	defer l.unlock()
	if n < 0 || l.closed || l.queue.count > 0 || n > l.room(false) {
		return Hold{}, false
	}
	r := l.open("", n, false)
	return Hold{l, r, r.gen}, true
}

// Release credits the hold and drops its pins.
func (h Hold) Release() {
	l, r := h.l, h.r
	if l == nil {
		return
	}
	l.mu.Lock()
	switch {
	case r.gen != h.gen:
	case l.calm >= 0 && !r.urgent && r.class == nil && r.need == nil:
		l.used -= r.bytes
		l.recycle(r)
	default:
		l.soil(r.bytes)
		l.release(r)
		l.unlock()
		return
	}
	l.mu.Unlock()
}

// Bytes is what the hold is charged now.
func (h Hold) Bytes() int64 {
	l := h.lock()
	if l == nil {
		return 0
	}
	defer l.mu.Unlock()
	return h.r.bytes
}

// Shrink credits n of the hold's bytes.
func (h Hold) Shrink(n int64) error {
	var held int64
	if l := h.lock(); l != nil {
		defer l.unlock()
		if held = h.r.bytes; 0 <= n && n <= held {
			l.soil(n)
			l.resize(h.r, -n)
		}
	}
	if n < 0 || n > held {
		return fmt.Errorf("cannot give back %s: %s is held", size.Format(n), size.Format(held))
	}
	return nil
}

// EndSynthesis frees a partition's slot and credits up to n of its bytes.
func (h Hold) EndSynthesis(n int64) {
	if l := h.lock(); l != nil {
		defer l.unlock()
		n = min(n, h.r.bytes)
		l.freeSlot(h.r)
		l.soil(n)
		l.resize(h.r, -n)
	}
}

// TryGrow adds n bytes to the hold if they are free. It skips the queue, because
// the head may be waiting for this very hold to end.
func (h Hold) TryGrow(n int64) bool {
	l := h.lock()
	if l == nil {
		return false
	}
	defer l.unlock()
	r, room := h.r, max(l.room(h.r.urgent), 0)
	if n < 0 {
		return false
	}
	if short := n - room; short > 0 {
		// A lone partition would have been let off its extra charge, had it asked for these bytes at the start.
		if l.partitions > 1 || short > min(r.extra, r.bytes) {
			return false
		}
		r.extra, n = r.extra-short, room
	}
	l.resize(r, n)
	return true
}

// Relax credits what c's partitions are charged beyond the Extra that a new one would be.
func (l *Ledger) Relax(c *Class) {
	l.mu.Lock()
	defer l.unlock()
	for _, r := range l.records {
		if over := min(r.extra-c.needs.Extra, r.bytes); r.class == c && over > 0 {
			r.extra -= over
			l.resize(r, -over)
		}
	}
}
