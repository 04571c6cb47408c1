package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// A Cause says why a partition was asked to stop.
type Cause string

// The causes.
const (
	Pressure Cause = "memory" // real use neared what is allowed
	Urgency  Cause = "urgent" // more urgent work waited
	Kill     Cause = "killed" // the kernel got there first
)

// stopTime is how long a partition that was asked to stop is counted on to free its memory.
// After that others are asked, so that one that hangs does not shield the rest.
const stopTime = time.Minute

// stop is a preemptible partition's state: it runs, or it has been asked to stop and has a cause.
// The driver then ends it as Preempted, or as Done if its work ended well after all.
type stop struct {
	cause         Cause
	asked         time.Duration
	onStop        func()
	inPreemptible heap.Node[*Partition]
}

// OnStop has f run in the background when p is asked to stop, or now if it has been.
func (p *Partition) OnStop(f func()) {
	defer p.engine.Lock().Unlock()
	if p.onStop = f; p.cause != "" {
		p.engine.tx.Go(f)
	}
}

// Stopped returns why p was asked to stop, or "" if it was not. It may be called after Free.
func (p *Partition) Stopped() Cause {
	defer p.engine.Lock().Leave()
	return p.cause
}

// Killed says that the kernel has ended the work of a preemptible partition.
func (p *Partition) Killed() {
	defer p.engine.Lock().Unlock()
	if p.cause == "" {
		p.ask(Kill)
	}
}

func (p *Partition) ask(cause Cause) {
	if p.cause, p.asked = cause, p.engine.tx.Now(); p.onStop != nil {
		p.engine.tx.Go(p.onStop)
	}
}

// allowed is what running work may use. The ceiling wanders with every reading of the host,
// which should hold back new work, but is no reason to throw any away.
func (e *Engine) allowed() int64 {
	total := e.tx.Total()
	return min(total, e.host.limit, ledger.Sum(e.host.ceiling, total/40))
}

// near is the real use below which nothing is stopped.
func near(allowed int64) int64 { return allowed - allowed/10 }

// relievePressure stops partitions before the kernel has to choose. A budget that is merely full is no
// pressure: the charges must be beyond what is allowed, or about to be, and real use near it.
func (e *Engine) relievePressure() {
	if e.preemptible.Len() > 0 {
		e.relieve(e.allowed(), false)
		e.relieve(e.tx.Total(), true) // critical work is admitted whatever the ceiling, and would only start again
	}
}

// relieve stops critical partitions, or the others.
func (e *Engine) relieve(allowed int64, critical bool) {
	used := e.realUse()
	overdrawn, over := e.tx.Pinned()+e.rising-allowed, used-near(allowed)
	if overdrawn <= 0 || over <= 0 {
		return
	}
	candidates, freed := e.candidates(func(p *Partition) bool { return p.critical() == critical }, [4]*ledger.Entry{})
	// The last to run has nothing to make way for, and must finish, unless even the whole budget is too small.
	if n := len(candidates); n > 0 && freed.partitions+n == e.running.all && e.fitsAlone(candidates[n-1]) {
		candidates = candidates[:n-1]
	}
	// Unlike a waiter, the daemon gains by every byte, so all are stopped even if that is not enough.
	victims, _ := fewest(candidates, freed, func(f *relief) bool { return f.charged+f.rising >= overdrawn || f.resident >= over })
	for _, p := range victims {
		p.ask(Pressure)
	}
}

// fitsAlone reports whether what p uses and pins fits the total, beside what the daemon itself holds.
func (e *Engine) fitsAlone(p *Partition) bool {
	s := e.tx.Stats()
	n := p.uses() + s.Used - s.Cheap - e.running.bytes - e.loads.bytes[SRS] - e.loads.bytes[PCE]
	for _, v := range p.values {
		if v != nil {
			n += v.Charged()
		}
	}
	return n <= s.Total
}

// preemptFor stops partitions of a lower priority for a waiter that has waited since the given time, if
// that lets it start. Critical work would otherwise wait for proofs that take an hour.
func (e *Engine) preemptFor(w *request, since time.Duration) {
	if e.preemptible.Len() == 0 || w.Priority < ledger.High {
		return
	}
	if due := later(since, e.settings.PreemptAfter); w.Priority == ledger.High && e.tx.Now() < due {
		e.serveAgain(due)
		return
	}
	candidates, freed := e.candidates(func(p *Partition) bool {
		return p.job.ticket.Priority < min(w.Priority, ledger.Critical) && p.Stops < mostStops
	}, w.Keep)
	if victims, enough := fewest(candidates, freed, func(f *relief) bool { return e.wouldStart(w, f) }); enough {
		for _, p := range victims {
			p.ask(Urgency)
		}
		e.serveAgain(later(e.tx.Now(), stopTime))
	}
}

// wouldStart reports whether w would have its memory, its pads and its slot after f.
func (e *Engine) wouldStart(w *request, f *relief) bool {
	short := e.tx.Shortfall(&w.Need, ledger.Recent) - f.charged
	switch {
	case w.circuit == nil:
		return short <= 0
	case w.Priority >= ledger.Critical:
		short += e.pads(w)
	case f.partitions == e.running.all:
		short -= e.waivable(w)
	case w.alone():
		return false
	default:
		short += e.pads(w) - f.pads - f.rising
	}
	return short <= 0 && e.freeSlots(w.Priority)+f.slots > 0
}

// candidates returns the eligible partitions that still run, in the order in which to stop
// them, and what those that are stopping will free. The entries in keep would stay.
func (e *Engine) candidates(eligible func(*Partition) bool, keep [4]*ledger.Entry) ([]*Partition, *relief) {
	f, now := &relief{keep: keep, users: map[*value]int{}}, e.tx.Now()
	list := slices.DeleteFunc(e.preemptible.Values(), func(p *Partition) bool {
		if p.cause != "" && now < later(p.asked, stopTime) {
			f.add(p, 1)
			e.serveAgain(later(p.asked, stopTime))
		}
		return p.cause != "" || !eligible(p)
	})
	slices.SortFunc(list, func(a, b *Partition) int {
		return cmp.Or(
			cmp.Compare(a.Stops/mostStops, b.Stops/mostStops), // so that it does not reach the bound
			cmp.Compare(a.job.ticket.Priority, b.job.ticket.Priority),
			cmp.Compare(b.granted, a.granted),
			cmp.Compare(b.job.ticket.Seq, a.job.ticket.Seq),
			cmp.Compare(b.Index, a.Index),
		)
	})
	return list, f
}

// fewest takes candidates in order until they are enough, and then spares each that the others can do without.
func fewest(candidates []*Partition, f *relief, enough func(*relief) bool) (victims []*Partition, ok bool) {
	n := 0
	for ; !enough(f); n++ {
		if n == len(candidates) {
			return candidates, false
		}
		f.add(candidates[n], 1)
	}
	for _, p := range slices.Backward(candidates[:n]) {
		if f.add(p, -1); !enough(f) {
			f.add(p, 1)
			victims = append(victims, p)
		}
	}
	return victims, true
}

// A relief is what the end of some partitions would free, with the values that only they pin.
type relief struct {
	partitions, slots       int
	charged, resident, pads int64
	rising                  int64

	keep  [4]*ledger.Entry
	users map[*value]int
}

// add counts p in, or with n of -1 out again.
func (f *relief) add(p *Partition, n int) {
	charged, resident := p.bytes+p.excess, p.uses()
	for _, v := range p.values {
		if v == nil || p.critical() || slices.Contains(f.keep[:], &v.Entry) {
			continue
		}
		if f.users[v] += n; f.users[v] == v.users+min(n, 0) {
			charged, resident = charged+v.Charged(), resident+v.Charged()
		}
	}
	if f.partitions += n; p.hasSlot() {
		f.slots += n
	}
	f.charged += int64(n) * charged
	f.resident += int64(n) * resident
	f.rising += int64(n) * p.rising
	f.pads += int64(n) * p.pad
}
