package ledger

import (
	"math"
	"slices"
	"time"
)

// A Reason says why the head of the queue is waiting.
type Reason uint8

// The reasons. None means that no one waits.
const (
	None       Reason = iota
	Memory            // holders must release
	Slot              // every synthesis slot is taken
	Eviction          // entries are on their way out
	Spared            // running partitions will free enough, so a recently used entry is kept
	Squeezed          // it would fit the total, but the host has no room
	Collection        // credited bytes are still resident
	Rationed          // a partition is being measured alone
)

// An ask is a waiter's next grant, priced as things stand.
type ask struct {
	w *Waiter
	Needs
	buffers [2]*Entry // pooled buffers that pay for part of Bytes
	cost    int64     // what usage would rise by
}

// settle grants all that can be granted, in order, and starts what the next grant waits for.
// No one overtakes a head that does not fit: a stream of small requests would starve a large one.
func (l *Ledger) settle() {
	l.blocked = None
	var a ask
	for l.queue.count > 0 && l.blocked == None {
		l.price(&a, l.next())
		l.blocked = l.admit(&a)
	}
	if l.nextUp = nil; l.blocked != None && a.w.ordinaryJob() {
		l.nextUp = a.w.Class
	}
	if l.blocked != Eviction && l.blocked != Collection {
		a = ask{} // it is not about to start, so its entries may go like any other
	}
	l.trim(&a)
}

// next returns the waiter to serve: the head, or a job that may pass it.
//
// Two circuits that do not fit side by side would evict each other at every job. So jobs with no
// room for their SRS let jobs whose SRS is resident go first, each for MaxBypass from its first pass.
func (l *Ledger) next() *Waiter {
	head := l.queue.head()
	if len(l.queue.lanes) == 1 || l.queue.lanes[1].first.Priority < head.Priority || l.cfg.MaxBypass <= 0 || head.urgent() {
		return head
	}
	now := l.rt.Now()
	var a ask
	for i, ln := range l.queue.lanes {
		w := ln.first
		if w.Class == nil || w.Priority != head.Priority {
			break
		}
		l.price(&a, w)
		short := a.cost - l.room(false) - l.leaving
		if !a.Need.resident() {
			if short <= l.spare || (w.passUntil != 0 && now >= w.passUntil) {
				break
			}
			continue
		}
		if i == 0 || short > l.idle+l.running {
			break // it is the head itself, or could not start even once running work ends
		}
		for _, passed := range l.queue.lanes[:i] {
			passed.pass(w, later(now, l.cfg.MaxBypass))
			l.wake(passed.first.passUntil)
		}
		return w
	}
	return head
}

func later(t, d time.Duration) time.Duration { return t + min(d, math.MaxInt64-t) }

// price fills in a for w.
func (l *Ledger) price(a *ask, w *Waiter) {
	*a = ask{w: w, Needs: w.needs()}
	a.cost = Sum(a.Bytes, a.Extra, a.Need.toLoad())
	if w.Class == nil {
		return
	}
	if l.takesWant(a) {
		a.cost = Sum(a.cost, a.Want.toLoad(), a.Build)
	} else {
		a.Want, a.Build = nil, 0
	}
	uncovered := a.Bytes
	for i, pool := range w.Class.pools {
		if len(pool) == 0 {
			continue
		}
		// Buffers that lie in the reserve cannot pay for ordinary work.
		if e := pool[len(pool)-1]; e.Size <= uncovered && (w.urgent() || !e.Urgent) {
			a.buffers[i] = e
			uncovered -= e.Size
			a.cost -= e.Size
		}
	}
}

// takesWant decides on the optional entry by what could ever be had, not by what is free this
// moment, and leaves in a.Build what the grant must pay for making it.
func (l *Ledger) takesWant(a *ask) bool {
	if a.Want == nil || a.Want.building {
		return false
	}
	if a.Want.state != Absent {
		a.Build = 0
	}
	if a.Build > 0 && a.w.Priority >= High {
		// Urgent work does not wait for memory that only later jobs will gain from.
		return Sum(a.cost, a.Want.Size, a.Build, l.dirty) <= l.room(false)
	}
	whole, most := Sum(a.Bytes, a.Need.bytes(), a.Want.bytes(), a.Build), l.capacityNow(a.w.urgent())
	class := a.w.Class
	if whole > most || whole <= most-l.heldDirectly(a) {
		class.wantUntil = 0
		return whole <= most
	}
	// It fits only once holders other than partitions release, and they may never. A later grant can build.
	if a.Build > 0 || a.w.Priority >= High {
		return false
	}
	now := l.rt.Now()
	if class.wantUntil == 0 {
		class.wantUntil = now + wantWait
	}
	if now < class.wantUntil {
		l.wake(class.wantUntil)
	}
	return now < class.wantUntil
}

// wantWait is how long a class waits for the daemon's own memory for the sake of an optional entry.
const wantWait = time.Minute

// heldDirectly is the bytes of the holds that are not ordinary partitions, with the entries that they pin.
func (l *Ledger) heldDirectly(a *ask) int64 {
	held := l.used - l.cached - l.running
	if l.partitions > 0 && a.Want.resident() {
		return held // it is running beside those entries, so the walk can be spared
	}
	for _, r := range l.records {
		if e := r.need; e != nil && r.class == nil && e != a.Want {
			held += e.charged / int64(e.pins)
		}
	}
	return held
}

// admit grants a, or starts what will let it be granted and returns why it waits.
func (l *Ledger) admit(a *ask) Reason {
	urgent := a.w.urgent()
	if l.ration == 0 && l.rations(a.w) {
		l.wake(l.rationEnds)
		return Rationed
	}
	if l.needsSlot(a.w) && l.synthesizing >= l.cfg.Slots {
		return Slot
	}
	if a.Need.isLeaving() || a.Want.isLeaving() {
		return Eviction
	}
	short := l.shortfall(a)
	if short > 0 {
		return l.makeRoom(a, short)
	}
	if short+l.dirty > 0 && !urgent && l.dirty > 0 {
		l.collect()
		return Collection
	}
	l.grant(a)
	return None
}

func (l *Ledger) needsSlot(w *Waiter) bool { return w.Class != nil && !w.urgent() }

// shortfall is how many more bytes must be free before a can be granted.
//
// Extra and the gap between the two ceilings are caution. Caution must not stop work for ever,
// so a request with no partition beside it is let off as much of them as evictions cannot cover.
func (l *Ledger) shortfall(a *ask) int64 {
	urgent := a.w.urgent()
	short := a.cost - l.room(urgent)
	if short < 0 && a.cost > l.room(urgent) {
		return math.MaxInt64 // the subtraction wrapped
	}
	caution := a.Extra
	if !urgent {
		caution = Sum(caution, min(l.total, l.lone)-min(l.total, l.ceiling))
	}
	if short <= 0 || caution == 0 || !l.alone(a.w) {
		return short
	}
	uncovered := short
	if !urgent {
		uncovered -= l.leaving + l.evictable(a, willing)
	}
	waived := min(caution, max(uncovered, 0))
	a.Extra -= min(a.Extra, waived)
	return short - waived
}

func (l *Ledger) alone(w *Waiter) bool {
	if w.urgent() {
		return l.critical == 0
	}
	return l.partitions == 0
}

// grant charges a, pins its entries and starts their loads, in one step.
func (l *Ledger) grant(a *ask) {
	w := a.w
	r := l.open(w.Label, 0, w.urgent())
	if w.Class != nil {
		l.startPartition(r, a)
	}
	l.resize(r, a.Bytes+a.Extra)
	r.need = l.use(a.Need, w)
	if a.Build > 0 {
		l.load(a.Want, a.Build, false)
	} else {
		r.want = l.use(a.Want, w)
	}
	if w.handed != nil {
		*w.handed = Hold{l, r, r.gen}
	} else {
		r.taker = w
		w.pending = append(slices.Grow(w.pending, min(w.left, 16)), r)
	}
	if w.left--; w.left == 0 {
		l.queue.remove(w)
	}
	if r.loaded() {
		w.notify()
	}
}

func (l *Ledger) startPartition(r *record, a *ask) {
	r.queued = queued{class: a.w.Class, slot: l.needsSlot(a.w), extra: a.Extra, buffers: a.buffers, admitted: l.rt.Now()}
	l.partitions++
	if r.urgent {
		l.critical++
	}
	if r.slot {
		l.synthesizing++
	}
	if l.ration > 0 && l.rations(a.w) {
		l.ration--
	}
	for _, e := range a.buffers {
		if e != nil {
			l.unshelve(e)
			l.drop(e)
		}
	}
}

// use pins e, if there is one, for w, loading it first if need be.
func (l *Ledger) use(e *Entry, w *Waiter) *Entry {
	if e == nil {
		return nil
	}
	if e.state == Absent {
		l.load(e, 0, w.urgent())
	}
	if e.state == Loading {
		e.awaited = append(e.awaited, w)
	}
	l.pin(e)
	return e
}
