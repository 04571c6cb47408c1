package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// This file chooses the partitions to stop. stop.go tells them, and rerun.go brings them back.

// allowed is what running work may use. The ceiling wanders with every reading of the host,
// which should hold back new work, but is no reason to throw any away.
func (e *Engine) allowed() int64 {
	total := e.tx.Total()
	return min(total, e.host.limit, ledger.Sum(e.host.ceiling, total/40), e.share.allowed())
}

// near is the real use below which nothing is stopped.
func near(allowed int64) int64 { return allowed - allowed/10 }

// relievePressure stops partitions before the kernel has to choose. A budget that is merely full is no
// pressure: the charges must be beyond what is allowed, or about to be, and real use near it.
func (e *Engine) relievePressure() {
	e.relieve(e.allowed(), false)
	e.relieve(e.tx.Total(), true) // Critical work is admitted whatever the ceiling, and would only start again.
}

// relieve stops critical partitions, or the others.
func (e *Engine) relieve(allowed int64, critical bool) {
	overdrawn := e.tx.Pinned() + e.rising - allowed
	overused := e.realUse() - near(allowed)
	if overdrawn <= 0 || overused <= 0 {
		return
	}
	var f relief
	candidates := e.candidates(&f, func(p *Partition) bool { return p.critical() == critical })
	// The last to run has nothing to make way for, and must finish, unless even the whole budget is too small.
	if n := len(candidates); n > 0 && f.partitions+n == e.running.all && e.fitsAlone(candidates[n-1]) {
		candidates = candidates[:n-1]
	}
	// Unlike a waiter, the daemon gains by every byte, so all are stopped even if that is not enough.
	victims, _ := fewest(candidates, &f, func() bool {
		return f.charged+f.files+f.rising >= overdrawn || f.resident+f.files >= overused
	})
	for _, p := range victims {
		p.ask(Pressure)
	}
}

// fitsAlone reports whether what p uses and pins fits the total, beside what the daemon and other members hold.
func (e *Engine) fitsAlone(p *Partition) bool {
	s := e.tx.Stats()
	n := p.uses() + s.Used - s.Cheap - e.running.bytes - e.loads.bytes[SRS] - e.loads.bytes[PCE]
	for _, v := range p.values {
		if v != nil {
			n += v.Charged()
		}
	}
	return n <= min(s.Total, e.share.allowed())
}

// preemptFor stops partitions for a request that has waited since the given time, if it could then start.
func (e *Engine) preemptFor(r *request, s *sums, since time.Duration) {
	if !e.mayPreempt(r.Priority, since) {
		return
	}
	f := relief{keep: r.Keep}
	candidates := e.candidates(&f, func(p *Partition) bool { return p.givesWayTo(r.Priority) })
	e.makeWay(fewest(candidates, &f, func() bool {
		after := s.without(&f, r)
		return decide(r, &after).soon()
	}))
}

// preemptForTurn stops partitions that hold a GPU, if the first to wait for one could then have its turn.
func (e *Engine) preemptForTurn() {
	w := e.gpus.first()
	if w == nil || !e.mayPreempt(w.job.ticket.Priority, w.turnAsked) {
		return
	}
	f := relief{gpu: make([]int64, len(e.gpus.devices))}
	candidates := e.candidates(&f, func(p *Partition) bool {
		return p.turnState == inTurn && p.givesWayTo(w.job.ticket.Priority)
	})
	e.makeWay(fewest(candidates, &f, func() bool {
		for i, d := range e.gpus.devices {
			if d.Bytes-f.gpu[i]+e.gpuNeed(w.job.Circuit) <= e.gpuWhole() {
				return true
			}
		}
		return false
	}))
}

// mayPreempt reports whether work of priority p that has waited since the given time may have other work stopped.
// Critical work would otherwise wait for proofs that take an hour.
func (e *Engine) mayPreempt(p ledger.Priority, since time.Duration) bool {
	when := classOf(p).preempts
	if when == never || e.preemptible.Len() == 0 {
		return false
	}
	if due := later(since, e.settings.PreemptAfter); when == afterAWait && e.tx.Now() < due {
		e.serveAgain(due)
		return false
	}
	return true
}

func (p *Partition) givesWayTo(waiter ledger.Priority) bool {
	return p.job.ticket.Priority < waiter && !p.critical() && p.Stops < mostStops
}

// makeWay stops the victims, unless that would be in vain.
func (e *Engine) makeWay(victims []*Partition, enough bool) {
	if !enough || len(victims) == 0 {
		return
	}
	for _, p := range victims {
		p.ask(Urgency)
	}
	e.serveAgain(later(e.tx.Now(), stopTime))
}

// candidates returns the eligible partitions that still run, in the order in which
// to stop them. It adds to f what those that are already stopping will free.
func (e *Engine) candidates(f *relief, eligible func(*Partition) bool) []*Partition {
	var list []*Partition
	for _, p := range e.preemptible.Values() {
		givenUpAt := later(p.asked, stopTime)
		switch {
		case p.cause == "" && eligible(p):
			list = append(list, p)
		case p.cause != "" && e.tx.Now() < givenUpAt:
			f.add(p, 1)
			e.serveAgain(givenUpAt)
		}
	}
	slices.SortFunc(list, func(a, b *Partition) int {
		return cmp.Or(
			cmp.Compare(a.Stops/mostStops, b.Stops/mostStops), // One that was stopped often must not reach the bound.
			cmp.Compare(a.job.ticket.Priority, b.job.ticket.Priority),
			cmp.Compare(b.granted, a.granted),
			cmp.Compare(b.job.ticket.Seq, a.job.ticket.Seq),
			cmp.Compare(b.Index, a.Index),
		)
	})
	return list
}

// fewest adds candidates to f in order until they are enough, and then takes out each that the others can do without.
func fewest(candidates []*Partition, f *relief, enough func() bool) (victims []*Partition, ok bool) {
	n := 0
	for ; !enough(); n++ {
		if n == len(candidates) {
			return candidates, false
		}
		f.add(candidates[n], 1)
	}
	for _, p := range slices.Backward(candidates[:n]) {
		f.add(p, -1)
		if !enough() {
			f.add(p, 1)
			victims = append(victims, p)
		}
	}
	return victims, true
}

// A relief is what the end of some partitions would free.
type relief struct {
	partitions, slots int
	trials            int
	trialPads         int64
	charged, resident int64
	pads, rising      int64
	files             int64   // the values that only they pin
	gpu               []int64 // by device, if that is asked for

	keep  [4]*ledger.Entry // these would stay
	users map[*value]int
}

// add counts p in, or with sign -1 out again.
func (f *relief) add(p *Partition, sign int) {
	n := int64(sign)
	f.partitions += sign
	if p.hasSlot() {
		f.slots += sign
	}
	if p.trial.claim != noClaim {
		f.trials += sign
		f.trialPads += n * p.trial.pad
	}
	f.charged += n * (p.bytes + p.excess)
	f.resident += n * p.uses()
	f.pads += n * p.pad
	f.rising += n * p.rising
	if f.gpu != nil && p.turnState == inTurn {
		f.gpu[p.device] += n * p.engine.gpuNeed(p.job.Circuit)
	}
	if f.users == nil {
		f.users = map[*value]int{}
	}
	for _, v := range p.values {
		if v == nil || v.Kept() || p.critical() || slices.Contains(f.keep[:], &v.Entry) {
			continue
		}
		wasFreed := f.users[v] == v.users
		f.users[v] += sign
		if wasFreed != (f.users[v] == v.users) {
			f.files += n * v.Charged()
		}
	}
}
