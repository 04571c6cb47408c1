package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headroom-go/headroom/internal/size"
)

// Stats is the ledger's counters at one moment.
type Stats struct {
	Total, Used, Peak int64
	Reserve           int64
	Limit             int64 // the total, or less under a squeeze
	Cached, Pooled    int64 // the parts of Used that are entries, and of those, pooled buffers
	Dirty             int64 // credited but perhaps still resident
	Waiting, Jobs     int   // requests queued, and the jobs among them
	Partitions        int   // granted and not released
	Synthesizing      int
	Evictions, Misses int64
	Blocked           Reason
	Loading           bool   // a load is under way
	InFlux            bool   // a load, an eviction or a collection is under way
	Credits           uint64 // changes whenever bytes become dirty
}

// Stats returns the counters.
func (l *Ledger) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stats()
}

func (l *Ledger) stats() Stats {
	s := Stats{
		Total: l.total, Used: l.used, Peak: l.peak, Reserve: l.reserve, Limit: min(l.total, l.ceiling),
		Cached: l.cached, Pooled: l.spare, Dirty: l.dirty,
		Waiting: l.queue.count, Jobs: l.queue.jobs, Partitions: l.partitions, Synthesizing: l.synthesizing,
		Evictions: l.evictions, Misses: l.misses, Loading: len(l.loading) > 0, InFlux: l.tasks > 0, Credits: l.credits,
	}
	if s.Waiting > 0 {
		s.Blocked = l.blocked
	}
	return s
}

// A Holder is a hold, or an entry that is charged.
type Holder struct {
	Label    string
	Bytes    int64
	Class    *Class        // set for a partition
	Extra    int64         // the part of a partition's Bytes beyond its estimate
	Pending  bool          // it is a partition that has not started
	Admitted time.Duration // when a partition was granted
	Entry    *Entry        // set for an entry
}

// EntryInfo is one entry at one moment.
type EntryInfo struct {
	State State
	Bytes int64
	InUse bool
	Idle  time.Duration
}

// Head describes the first waiter.
type Head struct {
	Label    string
	Class    *Class
	Priority Priority
	Bytes    int64 // what its next grant would cost
	Waited   time.Duration
	Passed   bool      // other jobs may go first for now
	Turn     [2]uint64 // changes when the head does, or is granted a partition
}

// A Snapshot is the whole ledger at one moment.
type Snapshot struct {
	Stats
	Head    Head   // zero if no one waits
	NextUp  *Class // whose partition is Blocked, unless it is high or critical work
	Holders []Holder
	Entries []EntryInfo
}

// Snapshot describes the ledger and the given entries.
func (l *Ledger) Snapshot(entries ...*Entry) Snapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.rt.Now()
	s := Snapshot{Stats: l.stats(), Holders: l.holders(), Entries: make([]EntryInfo, len(entries))}
	if l.queue.count > 0 {
		var a ask
		w := l.queue.head()
		l.price(&a, w)
		s.NextUp = l.nextUp
		s.Head = Head{
			Label: w.Label, Class: w.Class, Priority: w.Priority, Bytes: a.cost, Waited: now - w.since,
			Passed: now < w.passUntil && !a.Need.resident(), Turn: [2]uint64{w.seq, uint64(w.left)},
		}
	}
	for i, e := range entries {
		s.Entries[i] = EntryInfo{State: e.state, Bytes: e.charged, InUse: e.pins > 0 || e.state == Loading}
		if e.isIdle() {
			s.Entries[i].Idle = now - e.lastUsed
		}
	}
	return s
}

// holders lists the holds and the entries that are in use or idle.
func (l *Ledger) holders() []Holder {
	var all []Holder
	seen := map[*Entry]bool{nil: true}
	addEntry := func(e *Entry) bool {
		if !seen[e] {
			seen[e] = true
			all = append(all, Holder{Label: e.Label, Bytes: e.charged, Entry: e})
		}
		return true
	}
	for _, r := range l.records {
		if !r.live() {
			continue
		}
		if r.class != nil || r.need == nil {
			all = append(all, Holder{
				Label: r.label, Bytes: r.bytes, Class: r.class, Extra: r.extra, Pending: r.taker != nil, Admitted: r.admitted,
			})
		}
		addEntry(r.need)
		addEntry(r.want)
	}
	for _, e := range l.loading {
		addEntry(e)
	}
	l.listed(addEntry)
	return all
}

// Group merges holders of one label and class, largest first.
func Group(holders []Holder) []Holder {
	type key struct {
		label string
		class *Class
	}
	index := map[key]int{}
	var groups []Holder
	for _, h := range holders {
		if i, ok := index[key{h.Label, h.Class}]; ok {
			groups[i].Bytes += h.Bytes
			continue
		}
		index[key{h.Label, h.Class}] = len(groups)
		groups = append(groups, h)
	}
	slices.SortStableFunc(groups, func(a, b Holder) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return groups
}

// Largest names the largest holders, for a message.
func Largest(holders []Holder) string {
	const shown = 8
	groups := Group(holders)
	if len(groups) == 0 {
		return "no one"
	}
	var names []string
	for _, h := range groups[:min(len(groups), shown)] {
		name := fmt.Sprintf("%q", h.Label)
		if h.Class != nil {
			name = fmt.Sprintf("job %s of %q", name, h.Class.Name)
		} else if h.Label == "" {
			name = "unlabelled"
		}
		names = append(names, fmt.Sprintf("%s (%s)", name, size.Format(h.Bytes)))
	}
	if len(groups) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(groups)-shown))
	}
	return strings.Join(names, ", ")
}

// Vacancies counts the partitions of c that would be granted now, after any evictions, up to most.
func (l *Ledger) Vacancies(c *Class, p Priority, most int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := &Waiter{Class: c, Priority: p}
	if l.closed || l.queue.ahead(p) || l.hopeless(w) != nil {
		return 0
	}
	if l.needsSlot(w) {
		most = min(most, l.cfg.Slots-l.synthesizing)
	}
	if l.rations(w) {
		most = min(most, l.ration)
	}
	var a ask
	l.price(&a, w)
	each := max(Sum(a.Bytes, a.Extra), 1)
	// The first is priced like a real head; the rest have it running beside them.
	short := l.shortfall(&a) - l.leaving
	l.victims = l.victims[:0]
	if short > 0 && (!l.choose(&a, short, willing) || l.spares(&a, short)) {
		return 0
	}
	left := l.room(w.urgent()) + l.leaving - a.cost + l.evictable(&a, func(e *Entry) bool {
		return p >= High || l.aged(e, l.rt.Now()) || slices.Contains(l.victims, e)
	})
	return int(min(int64(most), 1+max(left, 0)/each))
}
