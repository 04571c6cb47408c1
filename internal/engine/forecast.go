package engine

import (
	"cmp"
	"math"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

const (
	// stretchFactor is how many times the cost of switching a stretch may last. Switching then
	// takes a twentieth of the time at most, so longer stretches would gain next to nothing.
	stretchFactor = 20
	// leastLoad is the shortest load, in seconds, that a PCE or an idle file is given up over. Shorter times are mostly noise.
	leastLoad = 1
)

// A forecast is what a mix is expected to go on like.
type forecast struct {
	bytes   float64       // for its files and partitions
	backlog bool          // so a round is a whole stretch of each member, not one job
	timed   bool          // every member has ended a partition, and some load took leastLoad
	stretch time.Duration // how long a job may be passed
}

// A member is a lane of a mix, and what is expected of it in one round. Times are in seconds.
type member struct {
	*lane
	usesPCE    bool // when alone
	partitions float64
	each       float64    // the bytes of one
	run        float64    // the time of one, with the PCE
	load       [2]float64 // by Kind
	drain      float64    // lost while its last partitions end in a half empty machine, and others wait
	alone      float64    // of all the partitions, with the budget to itself
}

// forecast fills in a level's members from their last loads and partitions. What one has not shown yet is taken from the lead.
func (e *Engine) forecast(lv *level) forecast {
	members := lv.mix.members
	lead := members[0].circuit
	var switching, work, longestLoad float64
	f := forecast{backlog: e.inBacklog(members[0].jobs.Min()), timed: true}
	f.bytes = float64(e.obtainable(members))
	for i := range members {
		o := &members[i]
		c := o.circuit
		o.usesPCE, o.partitions = e.usesPCE(c), float64(max(o.waiting, o.lastPartitions, 1))
		o.each = float64(c.charge(cmp.Or(o.lastWorkingSet, c.workingSet)))
		o.run, f.timed = cmp.Or(c.runTime, lead.runTime, time.Millisecond).Seconds(), f.timed && c.use.Ended > 0
		if f.backlog {
			o.drain = o.run / 2
		}
		for kind, v := range c.values {
			o.load[kind] = cmp.Or(v.took, lead.values[kind].took).Seconds()
			longestLoad = max(longestLoad, o.load[kind])
		}
		o.alone = e.aloneTime(o, f.bytes)
		switching, work = switching+o.switchTime(true), work+o.alone
	}

	f.timed = f.timed && longestLoad >= leastLoad
	// Every circuit that waits must get its stretch before the first job that was passed has waited MaxBypass.
	f.stretch = e.settings.MaxBypass / time.Duration(max(lv.resident.Len()+lv.absent.Len()-1, 1))
	if pays := switching * stretchFactor; lead.use.Ended > 0 && pays < f.stretch.Seconds() {
		f.stretch = time.Duration(pays * float64(time.Second))
	}
	// A backlog is taken to last, in today's proportions: judged by the jobs that are there, circuits would settle side
	// by side until one had built up. In its stretch a circuit catches up with the others, and then passes them as long.
	round := 2 * f.stretch.Seconds() * float64(len(members))
	for i := 0; f.backlog && i < len(members); i++ {
		o := &members[i]
		o.partitions = max(o.partitions*round/work, float64(o.lastPartitions), 1)
		o.alone = e.aloneTime(o, f.bytes)
	}
	return f
}

// obtainable is the room that the members would have once running partitions had ended and all idle entries had gone.
func (e *Engine) obtainable(members []member) int64 {
	n := e.running.ordinaryBytes + e.running.valueBytes - e.tx.Shortfall(&ledger.Need{Priority: members[0].priority}, ledger.Recent)
	for i := range members {
		n += members[i].circuit.awaitedBytes()
	}
	return n
}

// inBacklog reports whether other jobs wait beside j, or it found the machine busy.
func (e *Engine) inBacklog(j *Job) bool { return e.jobs > 1 || j.foundBusy }

// workTime is how long o's partitions take in the given room, which is for ever if none fits.
func (e *Engine) workTime(o *member, pce bool, room float64) float64 {
	atOnce := min(math.Floor(max(room, 0)/o.each), o.partitions)
	work := o.partitions * o.run
	if o.usesPCE && !pce {
		work *= Speedup
	}
	return work / e.rate(atOnce)
}

func (e *Engine) aloneTime(o *member, bytes float64) float64 {
	return e.workTime(o, true, max(bytes-o.fileBytes(true), o.each))
}

// switchTime is what each of o's stretches costs.
func (o *member) switchTime(pce bool) float64 {
	t := o.load[SRS] + o.drain
	if pce && o.usesPCE {
		t += o.load[PCE]
	}
	return t
}

// absentTime is how long the files that o lacks now take to load.
func (o *member) absentTime(pce bool) (t float64) {
	for kind, v := range o.circuit.values {
		if v.State() == ledger.Absent && (v.kind == SRS || pce && o.usesPCE) {
			t += o.load[kind]
		}
	}
	return t
}

func (o *member) fileBytes(pce bool) float64 {
	n := float64(o.circuit.files.SRSBytes)
	if pce && o.usesPCE {
		n += float64(o.circuit.files.PCEBytes)
	}
	return n
}
