package share

import (
	"math"
	"slices"

	"github.com/headroom-go/headroom/internal/ledger"
)

// This file works out what one member can count on, from the others' records. It is pure.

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

// stays is what p will still hold when its work has ended and its keys have gone, as far as either can be expected.
func (p *Peer) stays() int64 {
	if p.Silent {
		return p.Held
	}
	n := p.Held - p.Evictable[Spare] - p.keys()
	if !p.Lasting {
		n -= p.Running
	}
	return max(n, p.Fixed)
}

// ceilings works out what the others leave for self.
func ceilings(self Peer, others []Peer, host int64) Ceilings {
	var c Ceilings
	var fixed, stays int64
	for _, p := range others {
		fixed = ledger.Sum(fixed, p.Fixed)
		stays = ledger.Sum(stays, p.stays())
		if !p.Silent {
			c.Keys = ledger.Sum(c.Keys, p.keys())
		}
		if p.isKinOf(&self) && p.taken() > 0 {
			c.Kin++
			c.Outgrown = max(c.Outgrown, p.Outgrown)
		}
	}
	firm := sumFirm(others)
	c.Ever = max(self.Total-fixed, 0)
	c.Now = max(self.Total-firm, 0)
	c.Host = max(min(self.Total, host)-fixed, 0)
	c.Soon = max(min(self.Total, host)-stays, 0)

	waiters := newLine(others).waiters
	if self.Since == 0 {
		self.Since = math.MaxInt64
	}
	for i := range c.InTurn {
		self.Priority = ledger.Low + ledger.Priority(i)
		total, before := self.Total, firm
		if anyRuns(others) {
			total = totalFor(self, others, host)
		}
		for _, p := range waiters {
			if byTurn(p, self) < 0 {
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
