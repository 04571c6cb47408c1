package ledger

import "math"

// Priority orders the queue, and says which limits apply.
type Priority int8

// The priorities, least urgent first. Callers give the first four.
const (
	Low Priority = iota - 1
	Normal
	High
	Critical // ignores the ceiling, and may use the critical reserve
	Reserved // may also use the part of that which is kept for it alone

	Priorities = int(Reserved-Low) + 1
)

// A usage is a sum of charges, with the parts that count toward each reserve.
type usage struct{ all, critical, reserved int64 }

func (u *usage) add(n int64, p Priority) {
	u.all += n
	if p >= Critical {
		u.critical += n
	}
	if p == Reserved {
		u.reserved += n
	}
}

type limits struct {
	total, ceiling     int64
	shared             int64 // what other processes could ever leave of the total
	critical, reserved int64 // the reserves; the second is a part of the first
	kept               usage // the entries that are never evicted to make room
}

func (m *limits) of(p Priority) int64 {
	if p >= Critical {
		return min(m.total, m.shared)
	}
	return min(m.total, m.shared, m.ceiling)
}

// unusedReserve is what work of priority p must leave free for more urgent work.
func (m *limits) unusedReserve(u usage, p Priority) (n int64) {
	if p < Reserved {
		n = max(n, m.reserved-u.reserved)
	}
	if p < Critical {
		n = max(n, m.critical-u.critical)
	}
	return n
}

// room is what p may be charged beside u. It is negative when u is over the limit.
func (m *limits) room(u usage, p Priority) int64 { return m.of(p) - u.all - m.unusedReserve(u, p) }

// SetCeiling sets how far usage may rise for now. Unlike Resize it refuses no one.
func (tx *Tx) SetCeiling(n int64) { tx.limits.ceiling = max(n, 0) }

// SetReserves sets the bytes that only Critical work may use, and the part of them that only Reserved work may.
func (tx *Tx) SetReserves(critical, reserved int64) {
	tx.limits.critical = critical
	tx.limits.reserved = reserved
	tx.refuseTooLarge()
}

// Total is the ledger's total.
func (tx *Tx) Total() int64 { return tx.limits.total }

// Room is what p may be charged right now.
func (tx *Tx) Room(p Priority) int64 { return tx.limits.room(tx.used, p) }

// Capacity is what p could be charged if nothing else were, under the present ceiling.
func (tx *Tx) Capacity(p Priority) int64 { return tx.limits.room(usage{}, p) }

// Fits returns nil unless no wait would make room for n bytes. It judges by the total: a ceiling passes.
// own, which may be nil, is an entry whose bytes are among them.
func (tx *Tx) Fits(n int64, p Priority, own *Entry) error {
	if kept, reserve := tx.Unavailable(p, own); n > tx.limits.total-reserve-kept {
		return &TooLargeError{Bytes: n, Total: tx.limits.total, Reserve: reserve, Kept: kept}
	}
	return nil
}

// LeastTotal is the smallest total that n bytes fit.
func (tx *Tx) LeastTotal(n int64, p Priority, own *Entry) int64 {
	kept, reserve := tx.Unavailable(p, own)
	return Sum(n, kept, reserve)
}

// A Need is the room that one grant takes.
type Need struct {
	Priority Priority
	Bytes    int64     // what usage would rise by, less what the limit is waived by
	Keep     [4]*Entry // entries that it uses, and so must not evict
}

// Room is what one need could be charged. Either figure is negative while usage is over the limit.
type Room struct {
	Free      int64 // now
	Evictable int64 // once every idle entry that it does not use had gone
	Owed      int64 // the part of Free that may still be resident, if the need must wait for that
	Withheld  int64 // what the ceiling keeps from it, beyond those
}

// RoomFor returns the room as n sees it.
func (tx *Tx) RoomFor(n *Need) Room {
	r := Room{
		Free:      tx.Room(n.Priority),
		Evictable: tx.RoomAfter(n, Recent),
		Withheld:  tx.limits.total - tx.limits.of(n.Priority),
	}
	if n.Priority < Critical {
		r.Owed = tx.reclaim.owed
	}
	return r
}

// Lacks says what a need of so many bytes waits for, or None. It says Eviction only if the need would then fit.
func (r *Room) Lacks(bytes int64) Reason {
	switch {
	case bytes <= r.Free-r.Owed:
		return None
	case bytes <= r.Free:
		return Reclaiming
	case bytes <= r.Evictable:
		return Eviction
	case bytes <= r.Free+r.Withheld:
		return Ceiling
	}
	return Memory
}

// RoomAfter is what n could be charged once the tiers up to last had been freed.
func (tx *Tx) RoomAfter(n *Need, last Tier) int64 {
	return tx.limits.room(tx.usedAfter(n, last), n.Priority)
}

// Shortfall is how many bytes n would still lack once the tiers up to last had been freed.
// It is zero or less if n would fit.
func (tx *Tx) Shortfall(n *Need, last Tier) int64 {
	room := tx.RoomAfter(n, last)
	if room < 0 && n.Bytes > 0 {
		return Sum(n.Bytes, -room)
	}
	return n.Bytes - room
}

func (tx *Tx) usedAfter(n *Need, last Tier) usage {
	u := tx.used
	if last == InUse {
		return u
	}
	for tier := Going; tier <= last; tier++ {
		freed := &tx.idle.tiers[tier]
		u.all -= freed.all
		u.critical -= freed.critical
		u.reserved -= freed.reserved
	}
	for _, e := range &n.Keep {
		if e != nil && InUse < e.tier && e.tier <= last {
			u.add(e.charged, e.chargedAs)
		}
	}
	return u
}

// LoadingBytes is the charge of the entries that are in a load.
func (tx *Tx) LoadingBytes() int64 { return tx.entries.loadingBytes }

// Pinned is the bytes that no eviction would free: holds, and entries in use.
func (tx *Tx) Pinned() int64 { return tx.usedAfter(&Need{}, Recent).all }

func (tx *Tx) charge(n int64, p Priority, h *holder) {
	tx.used.add(n, p)
	tx.peak = max(tx.peak, tx.used.all)
	tx.holders.add(h, n)
}

// Sum adds sizes, stopping at the largest int64 so that a huge size cannot wrap into one that fits.
func Sum(sizes ...int64) int64 {
	var sum int64
	for _, n := range sizes {
		sum += n
		if sum < 0 {
			return math.MaxInt64
		}
	}
	return sum
}
