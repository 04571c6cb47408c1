package share

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// A store keeps the members' records. It is a folder, except in the simulation.
type store interface {
	// write replaces the member's own record.
	write(Record) error
	// list names the other members. It leaves out none that has written, and may name some that have gone.
	list() ([]ID, error)
	// read returns another member's record, or errGone.
	read(ID) (Record, error)
	// ring wakes another member, if it can.
	ring(ID)
}

var (
	errGone = errors.New("the member has gone")
	errRace = errors.New("another member claimed the same memory")
)

// protocol is one member's side of the protocol. It has no goroutine or timer, so a simulation can drive it.
type protocol struct {
	store  store
	holder Holder
	now    func() time.Time
	host   Host // may be nil

	self   Peer
	usage  Usage  // as the holder last gave it; self has the total that the host leaves
	told   Peer   // self, when the others were last rung
	others []Peer // as last read
	// arrived is when it joined the line. A want that resumes earlier work has an older place.
	arrived int64
	polls
}

// round reads all records, takes the holder's want if it may, and tells the others.
// It is called when the holder has changed, or the bell has rung.
func (p *protocol) round() {
	before := p.others
	took := false
	err := p.readOthers()
	p.update()
	if err == nil && p.line().mayClaim(p.self.ID) {
		took, err = p.claim()
	}
	l := p.line()
	p.self.FarBack = p.self.Held == 0 && max(index(l.waiters, p.self.ID), index(l.paced, p.self.ID)) >= farBack
	err = cmp.Or(p.write(), err)

	if n := max(l.toEvict(p.self.ID), p.overdraft()); n > 0 && err == nil {
		p.holder.Evict(n)
	}
	lostOne := slices.ContainsFunc(before, func(was Peer) bool { return index(p.others, was.ID) < 0 })
	if lostOne || !p.self.sameAs(p.told) {
		p.ring(l)
	}

	p.planPolls(l, took, err)
}

// overdraft is how much idle memory must go because some member's work has outgrown its share.
func (p *protocol) overdraft() int64 {
	sum := p.self.Held
	for _, other := range p.others {
		sum = ledger.Sum(sum, other.Held)
	}
	return min(sum-p.usage.Total, p.self.Held-p.self.firm())
}

func (p *protocol) sumWithWant() int64 {
	return ledger.Sum(sumTaken(p.others), p.self.Held, p.self.Want)
}

// claim is the second and third step of taking memory. It reports whether the holder took it.
func (p *protocol) claim() (took bool, err error) {
	p.self.Claiming = true
	err = p.write()
	p.self.Claiming = false
	if err != nil {
		return false, err
	}
	if err := p.readOthers(); err != nil {
		return false, err
	}
	if p.sumWithWant() > p.self.Total || index(p.line().paced, p.self.ID) >= 0 {
		return false, errRace
	}
	took = p.holder.Take(p.self.Want, p.self.Since)
	if took {
		p.self.Served = p.now().UnixNano()
		p.arrived = 0
	}
	p.update()
	return took, nil
}

// readOthers leaves p.others as it was if it fails.
func (p *protocol) readOthers() error {
	others, err := readAll(p.store, p.now)
	if err == nil {
		p.others = others
	}
	return err
}

// readAll reads the live members. If some cannot be read, it returns the rest and the first error.
func readAll(s store, now func() time.Time) (peers []Peer, failure error) {
	ids, failure := s.list()
	for _, id := range ids {
		r, err := s.read(id)
		if err == nil {
			peers = append(peers, newPeer(id, r, now()))
		} else if !errors.Is(err, errGone) {
			failure = cmp.Or(failure, err)
		}
	}
	return peers, failure
}

// update tells the holder what the others leave, and copies what it then holds and wants into the record.
func (p *protocol) update() {
	self := &p.self
	self.Usage = p.holder.Usage()
	self.Since = cmp.Or(self.Resumes, p.arrived)
	host := int64(math.MaxInt64)
	if p.host != nil {
		self.Resident = max(p.host.Resident(), 0)
		host = hostsTotal(p.host.Room(), *self, p.others)
		// No two readings of the host are the same. Wants that followed each would have members ring each other for ever.
		host -= host % max(self.Total/hostSteps, 1)
	}
	c := ceilings(*self, p.others, host)
	if p.lastingFailure() != nil {
		clear(c.InTurn[:])
	}
	p.holder.SetCeilings(c)

	p.usage = p.holder.Usage()
	self.Usage = p.usage
	self.Aside = mustStepAside(*self, p.others)
	self.Total = totalFor(*self, p.others, host)
	if self.Want == 0 {
		p.arrived = 0
	} else if p.arrived == 0 {
		// It goes behind all who wait, even if the clock has been set back.
		p.arrived = p.now().UnixNano()
		for _, other := range p.others {
			p.arrived = max(p.arrived, other.Since+1)
		}
	}
	self.Since = cmp.Or(self.Resumes, p.arrived)
}

func (p *protocol) line() *line { return newLine(append(slices.Clip(p.others), p.self)) }

func (p *protocol) write() error {
	p.self.Written = p.now().UnixNano()
	if p.host == nil {
		p.self.Resident = p.self.Held
	}
	return p.store.write(p.self.Record)
}

func (p *protocol) ring(l *line) {
	p.told = p.self
	for _, id := range l.concerned() {
		if id != p.self.ID {
			p.store.ring(id)
		}
	}
}
