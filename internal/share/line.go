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

// hostsTotal is the most that all shares may come to, given the room that the host has left.
func hostsTotal(room int64, self Peer, others []Peer) int64 {
	total := ledger.Sum(max(room, 0), min(self.Resident, self.Held))
	for _, p := range others {
		total = ledger.Sum(total, min(p.Resident, p.Held))
	}
	return total
}

// totalFor is the total that binds self, when the host allows all members together so many bytes.
// Critical work does not wait for the host. Other work does so only while another member's work runs, and
// otherwise only until idle memory has gone. So a want that is larger than the host's room still gets its turn.
func totalFor(self Peer, others []Peer, host int64) int64 {
	if self.Priority >= ledger.Critical {
		return self.Total
	}
	if !anyRuns(others) {
		host = max(host, ledger.Sum(sumFirm(others), self.firm(), self.Want))
	}
	return min(self.Total, host)
}

func anyRuns(peers []Peer) bool {
	return slices.ContainsFunc(peers, func(p Peer) bool { return p.Running > 0 && !p.Silent })
}

// sumFirm is what would still be held if all who can were asked for memory.
func sumFirm(peers []Peer) (sum int64) {
	for _, p := range peers {
		if p.Silent {
			sum = ledger.Sum(sum, p.Held)
		} else {
			sum = ledger.Sum(sum, p.firm())
		}
	}
	return sum
}

// ceilings works out what the others leave for self.
func ceilings(self Peer, others []Peer, host int64) Ceilings {
	var fixed int64
	for _, p := range others {
		fixed = ledger.Sum(fixed, p.Fixed)
	}
	firm := sumFirm(others)
	c := Ceilings{
		Ever: max(self.Total-fixed, 0),
		Now:  max(self.Total-firm, 0),
		Host: max(min(self.Total, host)-fixed, 0),
	}
	if self.Since == 0 {
		self.Since = math.MaxInt64
	}
	for i := range c.InTurn {
		self.Priority = ledger.Low + ledger.Priority(i)
		total, before := self.Total, firm
		if anyRuns(others) {
			total = totalFor(self, others, host)
		}
		for _, p := range others {
			if p.waits() && !p.Aside && byTurn(p, self) < 0 {
				total = min(total, p.Total)
				before = ledger.Sum(before, p.Want)
			}
		}
		c.InTurn[i] = max(total-before, 0)
	}
	return c
}

// mustStepAside reports whether self's want would not fit even when all running work had ended.
func mustStepAside(self Peer, others []Peer) bool {
	sum := ledger.Sum(self.Want, max(self.firm()-self.Running, 0))
	for _, p := range others {
		if p.Silent {
			sum = ledger.Sum(sum, p.taken())
		} else {
			sum = ledger.Sum(sum, p.Fixed)
		}
	}
	return self.Want > 0 && sum > self.Total
}

// A line is the members that wait, in their order.
type line struct {
	members []Peer // all, waiting or not
	waiters []Peer
	aside   []Peer
	fit     int   // how many of the first waiters fit together
	short   int64 // what the next one lacks, if there is one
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

	// A waiter must keep within the totals of those ahead too, or one with a small total would never be served.
	sum, total := sumTaken(members), int64(math.MaxInt64)
	for _, p := range l.waiters {
		sum = ledger.Sum(sum, p.Want)
		total = min(total, p.Total)
		if sum > total {
			l.short = sum - total
			break
		}
		l.fit++
	}
	return l
}

func index(peers []Peer, id ID) int {
	return slices.IndexFunc(peers, func(p Peer) bool { return p.ID == id })
}

// mayClaim reports whether it is a member's turn, and its want fits.
func (l *line) mayClaim(id ID) bool { return index(l.waiters[:l.fit], id) >= 0 }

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
	for _, p := range slices.Concat(l.waiters[:min(l.fit+1, len(l.waiters))], l.aside[:min(1, len(l.aside))]) {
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
