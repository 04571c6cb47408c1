package share

import (
	"cmp"
	"math"
	"slices"

	"github.com/headroom-go/headroom/internal/ledger"
)

// This file is pure: every member draws the same conclusions from the same records.

// waits reports whether p has a want that the others are to heed.
func (p *Peer) waits() bool { return p.Want > 0 && !p.Silent && !p.Claiming }

// taken is what no other member may count on.
func (p *Peer) taken() int64 {
	if p.Claiming {
		return ledger.Sum(p.Held, p.Want)
	}
	return p.Held
}

// isKinOf reports whether p is a measured command with q's name.
func (p *Peer) isKinOf(q *Peer) bool { return p.AtOnce > 0 && p.Name == q.Name }

// byTurn orders waiters by priority, then arrival.
func byTurn(a, b Peer) int {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Since, b.Since), cmp.Compare(a.ID, b.ID))
}

func sumTaken(peers []Peer) (sum int64) {
	for i := range peers {
		sum = ledger.Sum(sum, peers[i].taken())
	}
	return sum
}

// A line is the members that wait, in their order.
type line struct {
	members []Peer // all, waiting or not
	waiters []Peer
	aside   []Peer
	paced   []Peer // they wait until fewer of their kin run
	passers []Peer // of the waiters, those that may go past a first run
	fit     int    // how many of the first waiters fit together
	short   int64  // what the next one lacks, if there is one
}

func newLine(members []Peer) *line {
	l := &line{members: members}
	for _, p := range members {
		switch {
		case p.waits() && p.Aside:
			l.aside = append(l.aside, p)
		case p.waits():
			l.waiters = append(l.waiters, p)
		}
	}
	slices.SortFunc(l.waiters, byTurn)
	slices.SortFunc(l.aside, byTurn)
	l.pace()

	// A waiter must keep within the totals of those ahead too, or one with a small total would never be served.
	sum, total := sumTaken(members), int64(math.MaxInt64)
	for _, p := range l.waiters {
		total = min(total, p.Total)
		if p.Want > total-sum {
			l.short = ledger.Sum(sum, p.Want) - total
			l.letPass(sum, total)
			break
		}
		sum += p.Want
		l.fit++
	}
	return l
}

// pace takes out of the line the waiters that have enough of their kin running or ahead of them.
// Limits only grow, and a waiter far back has an old one, so the largest counts.
func (l *line) pace() {
	limit, count := map[string]int{}, map[string]int{}
	for _, p := range l.members {
		limit[p.Name] = max(limit[p.Name], p.AtOnce)
		if p.AtOnce > 0 && p.taken() > 0 && !p.Silent && !p.Lasting {
			count[p.Name]++
		}
	}
	l.waiters = slices.DeleteFunc(l.waiters, func(p Peer) bool {
		if p.AtOnce == 0 {
			return false
		}
		count[p.Name]++
		if count[p.Name] <= limit[p.Name] {
			return false
		}
		l.paced = append(l.paced, p)
		return true
	})
}

// letPass finds those who may go past the first waiter that does not fit. All the members that
// run little stay within what it leaves, so it starts as soon as those that run more have finished.
func (l *line) letPass(sum, total int64) {
	passable := l.waiters[l.fit].Passable
	left := passable
	for _, p := range l.members {
		if running := p.Running + p.taken() - p.Held; running <= passable {
			left -= running
		}
	}
	for _, p := range l.waiters[l.fit+1:] {
		if p.Passable > 0 {
			continue // It is a first run too.
		}
		total = min(total, p.Total)
		if p.Running > passable || p.Want > min(left, total-sum) {
			return
		}
		left -= p.Want
		sum += p.Want
		l.passers = append(l.passers, p)
	}
}

func index(peers []Peer, id ID) int {
	return slices.IndexFunc(peers, func(p Peer) bool { return p.ID == id })
}

// mayClaim reports whether it is a member's turn, and its want fits.
func (l *line) mayClaim(id ID) bool {
	return index(l.waiters[:l.fit], id) >= 0 || index(l.passers, id) >= 0
}

// toEvict is a member's part of the evictions for the first waiter that does not fit. Nothing is evicted
// unless that lets the waiter start. Within each kind of memory, the member served longest ago gives first.
func (l *line) toEvict(id ID) (part int64) {
	if l.short == 0 {
		return 0
	}
	var givers []Peer
	var running int64
	for _, p := range l.members {
		if !p.Silent {
			givers = append(givers, p)
			running = ledger.Sum(running, p.Running)
		}
	}
	slices.SortFunc(givers, func(a, b Peer) int { return cmp.Or(cmp.Compare(a.Served, b.Served), cmp.Compare(a.ID, b.ID)) })

	waiter, short := l.waiters[l.fit], l.short
	for kind := range kinds {
		// A key that its member would load again at once stays, if running work will free enough.
		if kind == Awaited && short <= running && waiter.Priority < ledger.High {
			break
		}
		for _, p := range givers {
			if kind == Awaited && !p.Aside && byTurn(p, waiter) <= 0 {
				continue
			}
			given := min(p.Evictable[kind], short)
			short -= given
			if p.ID == id {
				part += given
			}
		}
	}
	if short > 0 {
		return 0
	}
	return part
}

// concerned lists the members that should hear of a change. The waiters further back need
// not, which is what keeps a long line cheap.
func (l *line) concerned() []ID {
	var ids []ID
	for _, p := range slices.Concat(l.waiters[:min(l.fit+1, len(l.waiters))], l.passers, l.aside[:min(1, len(l.aside))]) {
		if !p.Follows {
			ids = append(ids, p.ID)
		}
	}
	for _, p := range l.members {
		if p.Follows {
			ids = append(ids, p.ID)
		}
	}
	return ids
}

// toWatch lists the members whose death or silence a waiter must notice by itself, since neither rings a bell.
// The first waiter watches the holders, and each of the others the one before it. One that has
// stepped aside watches those that it cannot fit beside.
func (l *line) toWatch(id ID) (peers []Peer, isFirst bool) {
	if place := index(l.paced, id); place >= 0 {
		return l.kinToWatch(place)
	}
	place, placeAside := index(l.waiters, id), index(l.aside, id)
	if place > 0 {
		return l.waiters[place-1 : place], false
	}
	for _, p := range l.members {
		inTheWay := place == 0 || placeAside >= 0 && (p.Silent || p.Fixed > 0)
		if inTheWay && p.ID != id && p.taken() > 0 {
			peers = append(peers, p)
		}
	}
	return peers, place == 0 || placeAside == 0
}

// kinToWatch is toWatch among the kin of a paced waiter.
func (l *line) kinToWatch(place int) (peers []Peer, isFirst bool) {
	self := &l.paced[place]
	for _, p := range slices.Backward(l.paced[:place]) {
		if p.isKinOf(self) {
			return []Peer{p}, false
		}
	}
	for _, p := range l.members {
		if p.isKinOf(self) && index(l.paced, p.ID) < 0 {
			peers = append(peers, p)
		}
	}
	return peers, true
}
