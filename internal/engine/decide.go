package engine

import "github.com/headroom-go/headroom/internal/ledger"

// Why a request waits, beside the ledger's reasons.
const (
	Trial  ledger.Reason = "trial"      // a partition or a load is being measured, or it is to be
	Slot   ledger.Reason = "slot"       // every synthesis slot is taken
	GPU    ledger.Reason = "gpu"        // enough partitions wait for a turn
	Switch ledger.Reason = "switch"     // another circuit is loading for its stretch
	Spared ledger.Reason = "spared"     // running partitions will free enough, so a recently used entry is kept
	Padded ledger.Reason = "unmeasured" // it would leave too little free for the pads
)

// A verdict says whether a request can start.
type verdict struct {
	reason ledger.Reason // None if it can, now
	waived int64         // the bytes of the request that it need not find room for
}

// soon reports whether the request starts without any other work having to end.
func (v verdict) soon() bool {
	return v.reason == ledger.None || v.reason == ledger.Eviction || v.reason == ledger.Reclaiming
}

// decide says whether r can start, and if not why. It changes nothing. Serving acts on its answer,
// Vacancies reports it, and passing and preemption ask it about sums with some work taken out.
func decide(r *request, s *sums) verdict {
	switch {
	case classOf(r.Priority).mindsOthers && r.circuit != nil && waitsForTrial(r, s):
		return verdict{reason: Trial}
	case s.slots <= 0:
		return verdict{reason: Slot}
	case s.gpuQueueFull:
		return verdict{reason: GPU}
	case s.switching:
		return verdict{reason: Switch}
	}
	v := verdict{waived: waiver(r, s)}
	bytes := r.Bytes - v.waived
	v.reason = s.Lacks(bytes)
	switch {
	case s.sharedLeft < 0 && v.reason != ledger.Memory:
		v.reason = Shared
	case v.reason == ledger.Eviction && spares(r, s):
		v.reason = Spared
	case v.soon() && r.claim == noClaim && crowdsPads(r, s, bytes):
		v.reason = Padded
	case v.reason == ledger.None && hidesGarbage(r, s, bytes):
		v.reason = ledger.Reclaiming
	}
	return v
}

// waiver is how many bytes r is let off, as far as evictions cannot cover them. While nothing runs, that is what
// was only measured and the host's margin, or nothing would ever start. A first run is always let off its guess.
func waiver(r *request, s *sums) int64 {
	var waivable int64
	switch {
	case s.beside == 0:
		waivable = ledger.Sum(r.excess-r.floor, r.doubt, s.margin)
	case r.claim == mostRoom:
		waivable = r.excess - r.floor
	}
	room := s.Evictable
	if !classOf(r.Priority).mindsOthers {
		room = s.Free // It has no time for an eviction that it can do without.
	}
	if r.Bytes <= room {
		return 0
	}
	return min(waivable, ledger.Sum(r.Bytes-max(room, 0), max(-room, 0)))
}

// spares reports whether r should wait for running partitions rather than evict a recently used entry,
// since a short wait is cheaper than a reload. Other holders do not count, as they may never release.
func spares(r *request, s *sums) bool {
	if !classOf(r.Priority).patient || r.Bytes <= s.unspared {
		return false
	}
	beyond := s.unspared + s.freeing - r.Bytes
	// If they free too little for the partitions that follow r, those would trickle through beside an idle entry.
	return beyond >= 0 && int64(r.followers) <= beyond/max(r.workingSet, 1)
}

// crowdsPads reports whether r would leave too little free for the pads. A pad is never charged.
// It limits how many run at once, but evicts nothing, which with right estimates would be waste.
func crowdsPads(r *request, s *sums, bytes int64) bool {
	pads := s.padsWith(r)
	if s.keptPads > 0 && s.keptPads+max(pads, r.pad) > s.Evictable-bytes {
		return true
	}
	return s.surplus < pads
}

// hidesGarbage reports whether credited bytes that are still resident lie in the pads, or would spoil a measurement.
func hidesGarbage(r *request, s *sums, bytes int64) bool {
	return s.Owed > 0 && r.circuit != nil && (r.claim != noClaim && s.beside == 0 || s.Owed+max(s.padsWith(r), r.pad) > s.Free-bytes)
}
