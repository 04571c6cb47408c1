package recovery

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/adapt"
)

const (
	// mostCircuits keeps the file small when circuits come and go.
	mostCircuits = 20_000
	// largestSize is far beyond any machine, and leaves room to add sizes up.
	largestSize = 1 << 60
)

// Circuit is what is remembered of one.
type Circuit struct {
	adapt.Memory
	adapt.Key
}

// possible reports whether the sizes can be right. Those that are not known are zero.
func (c Circuit) possible() bool {
	return min(c.WorkingSet, c.Bytes, c.Peak) >= 0 && c.Measured >= c.WorkingSet &&
		max(c.Measured, c.Children, c.Bytes, c.Peak, slices.Max(c.Readings[:])) <= largestSize
}

// storable reports whether the file may hold c. Earlier releases take a whole file for damaged if it has one that is not.
func (c Circuit) storable() bool { return c.possible() && c.WorkingSet > 0 }

// An entry is a circuit with the times at which its two halves were learnt, which decide between processes.
// They are in microseconds since 1970, or zero in a file of an earlier release.
type entry struct {
	Circuit
	UseLearnt int64 `json:"learnt_us,omitempty"`
	KeyLearnt int64 `json:"srs_learnt_us,omitempty"`
}

// merge returns e, with each half of other that is newer.
func (e entry) merge(other entry) entry {
	if other.UseLearnt > e.UseLearnt {
		e.Memory = other.Memory
		e.UseLearnt = other.UseLearnt
	}
	if other.KeyLearnt > e.KeyLearnt {
		e.Key = other.Key
		e.KeyLearnt = other.KeyLearnt
	}
	return e
}

// timeAfter is the present time, but later than earlier even if the clock has been set back.
func timeAfter(earlier int64) int64 { return max(time.Now().UnixMicro(), earlier+1) }

// keepNewest removes all but the n entries that were learnt last.
func keepNewest(entries map[string]entry, n int) {
	if len(entries) <= n {
		return
	}
	learnt := func(id string) int64 { return max(entries[id].UseLearnt, entries[id].KeyLearnt) }
	newestFirst := slices.SortedFunc(maps.Keys(entries), func(a, b string) int { return cmp.Compare(learnt(b), learnt(a)) })
	for _, id := range newestFirst[n:] {
		delete(entries, id)
	}
}

// Circuit is what the file said of one at Open, or what this Keeper has been told since.
func (k *Keeper) Circuit(id string) Circuit {
	if k == nil {
		return Circuit{}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.known(id).Circuit
}

func (k *Keeper) known(id string) entry { return k.inherited[id].merge(k.learnt[id]) }

// RememberUse saves what is known of a circuit's partitions. It ignores sizes that cannot be right.
func (k *Keeper) RememberUse(id string, use adapt.Memory) {
	if use.WorkingSet == 0 {
		use = adapt.Memory{} // having measured nothing is no news, and must not replace what another process has
	}
	k.remember(id, func(known entry) entry {
		return entry{Circuit: Circuit{Memory: use}, UseLearnt: timeAfter(known.UseLearnt)}
	})
}

// RememberKey saves what is known of its SRS, in the same way.
func (k *Keeper) RememberKey(id string, key adapt.Key) {
	k.remember(id, func(known entry) entry {
		return entry{Circuit: Circuit{Key: key}, KeyLearnt: timeAfter(known.KeyLearnt)}
	})
}

func (k *Keeper) remember(id string, newer func(known entry) entry) {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	known := k.known(id)
	news := newer(known)
	if !news.possible() || known.merge(news).Circuit == known.Circuit {
		return
	}
	k.learnt[id] = k.learnt[id].merge(news)
	if len(k.learnt) > 2*mostCircuits {
		keepNewest(k.learnt, mostCircuits)
	}
	k.save()
}
