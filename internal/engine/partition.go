package engine

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// running is the partitions that are granted and not released.
type running struct {
	circuits          set[*Circuit] // and those whose last has ended since Observe was called
	all, synthesizing int
	bytes, pads       int64
	started           int   // those that have been taken
	adopted           int64 // the buffers of those that have not
	// What the partitions that are not critical will free: their own bytes, and those of the values they pin.
	ordinaryBytes, valueBytes int64
	ordinaryPads              int64

	longest time.Duration // that any has held its memory
}

// A Stage says how much of its grant a partition still holds. It only moves forward, and may skip.
type Stage uint8

// The stages.
const (
	Granted      Stage = iota // It is charged, but the driver has not taken it.
	Synthesizing              // It holds all that it was granted.
	Synthesized               // It has freed its slot.
	Proving                   // It has also freed the early part of its working set.
	Freed                     // It holds nothing.
)

// A Partition is a working set, a synthesis slot, and pins on the values that go with them.
//
// The driver owes it two calls, in either order: End for its outcome, and Free for its memory.
// Its methods take the lock, and the driver calls them one at a time.
type Partition struct {
	attempt
	Admitted time.Duration // when it was granted, less the time that its job had just waited for loads
	Started  time.Duration // when it was taken
	Measured bool          // its working set is not stated, so its run is a reading
	Buffers  [2]*Buffers   // pooled ones that it has taken over, by Phase

	engine      *Engine
	job         *Job
	next        *Partition // among its job's untaken
	granted     time.Duration
	hold        ledger.Hold
	values      [2]*value // by Kind; the PCE may be nil
	workingSet  int64     // as estimated
	bytes       int64     // what it holds of that now
	excess      int64     // charged beyond that
	pad         int64     // kept free beyond that
	firstCharge int64     // what it was granted
	lastCharge  int64     // what it held when it was freed
	passed      int64     // its part of trials.passers
	trial       trial
	inRuns      heap.Node[*Partition]
	observed    bool
	turnState   turnState
	stage       Stage
	outcome     Outcome
	inCircuit   heap.Node[*Partition]
	metered
	*turn
	watch
	stop
}

// Owner returns the owner of the partition's SRS or PCE, or nil if it runs without. It needs no lock.
func (p *Partition) Owner(kind Kind) ledger.Owner {
	if v := p.values[kind]; v != nil {
		return v.Owner
	}
	return nil
}

// Stage needs no lock, since only the driver's own calls change it once p has been taken.
func (p *Partition) Stage() Stage { return p.stage }

// started reports whether p may be using memory.
func (p *Partition) started() bool { return Granted < p.stage && p.stage < Freed }

func (p *Partition) hasSlot() bool { return p.stage <= Synthesizing && p.job.class().needsSlot }

// grant gives r's job its next partition. A job of no partitions has had all that it came for.
func (e *Engine) grant(r *request) {
	j := r.job
	if j.Partitions > 0 {
		j.addGranted(e.newPartition(r))
		e.level(r.Priority).served = j.lane()
	}
	if len(j.reruns) > 0 {
		j.reruns = j.reruns[1:]
	} else {
		j.admitted++
	}
	e.served(j)
	e.followSlowStart(j.Circuit)
	j.Waker.Wake()
}

// newPartition charges a partition and pins its values, in one step.
func (e *Engine) newPartition(r *request) *Partition {
	j, c, now := r.job, r.circuit, e.tx.Now()
	if r.claim == mostRoom {
		r.excess = r.floor // Its pad takes the place of the guess.
	}
	p := &Partition{
		attempt: j.nextAttempt(), Admitted: now - j.loading, Measured: r.measured, Buffers: r.buffers,
		engine: e, job: j, granted: now, workingSet: r.workingSet, firstCharge: r.workingSet + r.excess,
	}
	j.loading = 0
	for _, b := range p.Buffers {
		if b != nil {
			e.tx.Absorb(&b.entry)
			e.running.adopted += b.Bytes
		}
	}
	p.hold = e.tx.Open(ledger.Name{Label: j.ID, Group: c.ID}, 0, r.Priority)
	p.adjust(r.workingSet, r.excess)
	p.repad()
	p.values[SRS] = c.values[SRS]
	if r.pce.use && c.values[PCE].State().Usable() {
		p.values[PCE] = c.values[PCE]
	}
	p.count(1)
	c.partitions.Put(&p.inCircuit, p, -int64(now))
	e.running.circuits.Put(&c.inRunning, c, 0)
	if j.Preemptible {
		e.preemptible.Put(&p.inPreemptible, p, 0)
	}
	if r.claim != noClaim {
		p.beginTrial(r)
	}
	if r.passes {
		p.passed = p.firstCharge + p.pad
		e.trials.passers += p.passed
	}
	return p
}

// count adds p to what is running and pins its values, or with sign -1 does the reverse.
func (p *Partition) count(sign int) {
	e := p.engine
	e.running.all += sign
	p.job.lane().running += sign
	if p.hasSlot() {
		e.running.synthesizing += sign
	}
	// The PCE is unpinned first, so that it is evicted before the SRS.
	for _, v := range [...]*value{p.values[PCE], p.values[SRS]} {
		if v == nil {
			continue
		}
		if !p.critical() {
			e.running.valueBytes += v.countUser(sign)
		}
		if sign > 0 {
			e.tx.Pin(&v.Entry)
		} else {
			e.tx.Unpin(&v.Entry)
		}
	}
}

// countUser adds a user to v, or with sign -1 takes one out. It returns the change in the bytes that users pin.
func (v *value) countUser(sign int) int64 {
	wasUsed := v.users > 0
	v.users += sign
	if wasUsed == (v.users > 0) {
		return 0
	}
	return int64(sign) * v.Charged()
}

// countStarted adds p to the partitions that may be using memory, or with sign -1 does the reverse.
func (p *Partition) countStarted(sign int) {
	r := &p.engine.running
	if sign > 0 {
		r.adopted -= p.Buffers[Early].size() + p.Buffers[Late].size()
	}
	r.started += sign
	p.countUse(sign)
}

// adjust changes p's charge.
func (p *Partition) adjust(bytes, excess int64) {
	p.engine.tx.Adjust(p.hold, bytes+excess)
	p.note(bytes, excess)
	p.takeFromTrial(bytes + excess)
}

// credit gives back n bytes of the working set, which were used.
func (p *Partition) credit(n int64) {
	p.engine.tx.Credit(p.hold, n)
	p.note(-n, 0)
}

// note keeps the sums in step with a change of the hold.
func (p *Partition) note(bytes, excess int64) {
	e, change := p.engine, bytes+excess
	p.bytes += bytes
	p.excess += excess
	e.running.bytes += change
	p.job.held += change
	if !p.critical() {
		e.running.ordinaryBytes += change
	}
	if p.watched {
		e.watched.Charged += change
	} else if p.started() && !p.Measured {
		p.job.Circuit.use.Held += bytes
	}
}

// Bytes is the working set that p still holds.
func (p *Partition) Bytes() int64 {
	defer p.engine.Lock().Leave()
	return p.bytes
}

// TryGrow adds n bytes to the working set if they are free. It skips the queue, because
// the head may be waiting for this very partition to end.
func (p *Partition) TryGrow(n int64) bool {
	e := p.engine
	defer e.Lock().Unlock()
	if !e.tx.Borrow(n, &p.trial.shared, p.job.ticket.Priority) {
		return false
	}
	short := max(n-max(e.tx.Room(p.job.ticket.Priority), 0), 0)
	// With nothing beside it, its excess would have been waived had it asked for these bytes at the start.
	if n < 0 || short > 0 && (e.running.all > 1 || short > p.excess) {
		return false
	}
	p.adjust(n, -short)
	return true
}

// Synthesized frees the synthesis slot.
func (p *Partition) Synthesized() {
	defer p.engine.Lock().Unlock()
	p.advance(Synthesized)
}

// advance moves p on to a stage past Synthesizing, unless it is further.
func (p *Partition) advance(to Stage) {
	if p.hasSlot() {
		p.engine.running.synthesizing--
	}
	p.stage = max(p.stage, to)
}

// ProveStarted frees the slot and the early part of the working set, though never the bytes of the
// buffers that stay. The early buffers, which may be nil, go to the pool.
func (p *Partition) ProveStarted(early *Buffers, staying int64) {
	defer p.engine.Lock().Unlock()
	p.advance(Proving)
	part := p.job.Circuit.EarlyRelease
	if whole := p.job.Circuit.workingSet; whole > 0 && !p.Measured && p.workingSet != whole {
		part = scale(part, float64(p.workingSet)/float64(whole))
	}
	rest := max(part-p.pool(Early, early), 0)
	p.credit(min(rest, p.bytes-staying))
}

// Free gives back all that is left, and pools the buffers.
func (p *Partition) Free(buffers [2]*Buffers) (jobEnded bool) {
	e, j := p.engine, p.job
	defer e.Lock().Unlock()
	p.setWatched(false)
	p.endTurn()
	p.pool(Early, buffers[Early])
	p.pool(Late, buffers[Late])
	if p.Measured {
		e.tx.Owe(max(j.Circuit.workingSet-p.firstCharge, p.trial.pad, 0)) // It may have used that, though it was never charged.
	}
	// The excess and the pad may have been used too.
	p.lastCharge = p.bytes + p.excess
	p.note(p.excess, -p.excess)
	p.credit(p.bytes)
	e.tx.Owe(p.pad)
	p.stopMeter()
	p.countStarted(-1)
	p.drop()
	return p.outcome != Pending && p.retire()
}

// revoke undoes a grant that was never taken.
func (e *Engine) revoke(p *Partition) {
	e.running.adopted -= p.pool(Early, p.Buffers[Early]) + p.pool(Late, p.Buffers[Late])
	p.outcome = Abandoned
	p.drop()
}

// drop takes p out of the ledger and of the engine's sums.
func (p *Partition) drop() {
	p.note(-p.bytes, -p.excess)
	p.setPad(0)
	p.engine.tx.End(p.hold)
	p.advance(Freed)
	p.count(-1)
	p.inCircuit.Remove()
	p.inPreemptible.Remove()
	p.inWatched.Remove()
	p.engine.trials.passers -= p.passed
	p.endTrial()
	p.engine.followSlowStart(p.job.Circuit)
	if c := p.job.Circuit; c.removed != nil && c.partitions.Len() == 0 {
		c.inRunning.Remove()
	}
}
