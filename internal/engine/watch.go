package engine

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// Watched is the partitions whose use the driver measures one by one, as it can a child process's.
// What the process's own samples show is none of theirs, so [Use] leaves them out.
type Watched struct {
	Partitions        int
	Charged, Resident int64
}

// reactionTime is about how long it takes from a reading until a process that is killed for it has gone.
const reactionTime = 25 * time.Millisecond

// watch is a partition's part of that.
type watch struct {
	watched        bool
	resident, peak int64
	readAt         time.Duration
	rising         int64 // what its charge would gain in reactionTime, at the rate of its last reading
	inWatched      heap.Node[*Partition]
}

// A Reading is what one taken partition uses now.
type Reading struct {
	Partition *Partition
	Resident  int64
}

// Measured watches each partition, and charges it what it uses beyond its grant, whether there is room
// or not, until it ends. It returns how much more may be used before partitions are stopped.
func (e *Engine) Measured(readings ...Reading) (room int64) {
	defer e.Lock().Unlock()
	now := e.tx.Now()
	for _, r := range readings {
		p, c := r.Partition, r.Partition.job.Circuit
		if !p.started() {
			continue // It has been freed since it was read.
		}
		p.setWatched(true)
		e.watched.Resident += r.Resident - p.resident
		p.resident = r.Resident
		p.peak = max(p.peak, r.Resident)
		first := !p.inWatched.Filed()
		c.watched.Put(&p.inWatched, p, -p.peak)
		if first {
			p.beginWatch()
		}
		outgrown := max(r.Resident-p.bytes-p.excess, 0)
		p.setRising(scale(outgrown, float64(reactionTime)/float64(max(now-p.readAt, time.Millisecond))))
		p.readAt = now
		p.adjust(0, outgrown)
		p.repad()
	}
	return near(e.allowed()) - e.realUse()
}

// Leeway returns how much more may be used before running work exceeds what is allowed.
func (e *Engine) Leeway() int64 {
	defer e.Lock().Leave()
	return e.allowed() - e.realUse()
}

func (p *Partition) beginWatch() {
	p.listRun()
	if p.job.unpadded() {
		p.endTrial()
		p.engine.followSlowStart(p.job.Circuit)
	}
}

// Unwatch says that what p uses from now on is in the process itself again. Its charge and its peak stay.
// It is not needed before Free, and is harmless after it. It reports whether p still runs.
func (p *Partition) Unwatch() (running bool) {
	defer p.engine.Lock().Unlock()
	p.setWatched(false)
	return p.started()
}

// setWatched moves a started partition between the sums of [Use] and those of [Watched].
func (p *Partition) setWatched(watched bool) {
	if p.watched == watched {
		return
	}
	n := -1
	p.watched = watched
	if watched {
		n = 1
	}
	e := p.engine
	e.watched.Partitions += n
	e.watched.Charged += int64(n) * (p.bytes + p.excess)
	e.watched.Resident += int64(n) * p.resident
	p.countUse(-n)
	p.setRising(0)
}

func (p *Partition) setRising(n int64) {
	n = min(n, p.resident)
	p.engine.rising += n - p.rising
	p.rising = n
}

// Peak is the most that p was measured to use, or 0. It may be called after Free.
func (p *Partition) Peak() int64 {
	defer p.engine.Lock().Leave()
	return p.peak
}

// uses is p's part of realUse.
func (p *Partition) uses() int64 {
	if p.watched {
		return p.resident
	}
	return p.bytes + p.excess
}

// realUse counts watched partitions at what they use, and all else that no eviction would free at its charge.
func (e *Engine) realUse() int64 { return e.tx.Pinned() - e.watched.Charged + e.watched.Resident }

// bare reports whether p works in this process with neither a size nor a pad. It was let start like that
// because its circuit runs commands, which are measured exactly. But those may only be helpers.
func (p *Partition) bare() bool {
	return p.Measured && p.workingSet == 0 && p.job.Preemptible && p.trial.claim == noClaim && p.started() && !p.watched
}

// chargeBare makes the growth of c's bare partitions count. Charged nothing, none would be stopped for room.
func (c *Circuit) chargeBare() {
	for _, p := range c.partitions.Values() {
		if p.bare() {
			p.adjust(0, max(c.size.InProcess-p.bytes-p.excess, 0))
		}
	}
}

// expectAsMuch charges r like the largest of its circuit's watched partitions, without waiting for that to end.
// Otherwise each that ends or is stopped would be replaced by several on the estimate that has just proved wrong.
func (r *request) expectAsMuch() {
	largest := r.circuit.watched.Min()
	switch {
	case largest == nil || largest.Measured != r.measured:
	case r.measured:
		r.excess = max(r.excess, largest.peak-r.workingSet, r.circuit.size.InProcess-r.workingSet)
	default:
		seen := r.circuit.Excess(largest.workingSet, largest.peak)
		r.excess = max(r.excess, seen.Of(r.workingSet, seen.Measured))
	}
}
