package cuzklog

import (
	"cmp"
	"slices"
	"time"
)

// A job is a Job being gathered.
type job struct {
	Job
	proof      proofKind
	dequeued   time.Duration
	dispatched bool
	unsplit    bool          // it was proved in one piece
	slot       map[int32]int // partition to place in Work, once a search would be slow
	retry      *job          // the next job with this ID
}

// A lineage is the jobs of one ID, in order of arrival. The daemon takes them in
// that order, so each stage needs only a cursor.
type lineage struct {
	last       *job
	toDequeue  *job
	dequeued   *job // the latest
	toStart    *job
	started    *job // the latest
	superseded *job // the one started before that, which may still be running
}

type assembler struct {
	*Parser
	run      Run
	jobs     []*job
	lineages map[int32]*lineage
	unsplit  [len(proofKinds)][]int32 // IDs of dequeued jobs whose synthesis has not been reported
	onGPU    []*job                   // synthesized unsplit jobs whose end has not been reported
}

// assemble gives up as soon as it has more jobs than there is room for.
func (p *Parser) assemble(c *capture, room int) (Run, bool) {
	c.joinClocks()
	a := assembler{Parser: p, lineages: map[int32]*lineage{}}
	a.run = Run{Budget: c.budget, Slots: c.slots, GPUs: c.gpus}

	// Arrivals go first, whatever their time: a job can start within the
	// millisecond of its arrival, and the two clocks do not agree that well.
	work := c.stderr
	noTimeline := len(work) == 0
	noGPUEnds := !slices.ContainsFunc(work, func(e event) bool { return e.kind == gpuEnd })
	for _, e := range c.stdout {
		switch {
		case e.kind == synthEnd && noTimeline:
			if e, ok := a.identify(e); ok {
				start := e
				start.kind, start.at = synthStart, max(e.at-e.took(), 0)
				work = append(work, start, e)
			}
		case e.kind == gpuStart && noTimeline, e.kind == gpuEnd && noGPUEnds, e.kind == failed:
			work = append(work, e)
		default:
			a.announce(e)
		}
		if len(a.jobs) > room {
			return Run{}, false
		}
	}
	sortByTime(work)
	for _, e := range work {
		if a.advance(e); len(a.jobs) > room {
			return Run{}, false
		}
	}
	c.stdout, c.stderr = nil, nil // most of the memory, and no longer needed

	a.shareGPUs(c)
	a.run.Jobs = make([]Job, 0, len(a.jobs))
	for _, j := range a.jobs {
		a.run.Jobs = append(a.run.Jobs, a.finish(j))
	}
	slices.SortStableFunc(a.run.Jobs, func(x, y Job) int { return cmp.Compare(x.Arrived, y.Arrived) })
	return a.run, true
}

func (a *assembler) lineage(name int32) *lineage {
	if a.lineages[name] == nil {
		a.lineages[name] = new(lineage)
	}
	return a.lineages[name]
}

func (a *assembler) arrive(e event) *job {
	j := &job{
		Job:   Job{ID: a.names[e.name], Line: int(e.line), Arrived: e.at, Ended: Unknown, Priority: e.priority, HasPriority: e.urgency},
		proof: e.proof, dequeued: Unknown,
	}
	a.jobs = append(a.jobs, j)
	return j
}

func (a *assembler) enqueue(e event) {
	j, l := a.arrive(e), a.lineage(e.name)
	if l.last != nil {
		l.last.retry = j
	}
	l.last, l.toDequeue, l.toStart = j, cmp.Or(l.toDequeue, j), cmp.Or(l.toStart, j)
}

// announce takes what stdout alone tells: arrivals and the caches' doings.
func (a *assembler) announce(e event) {
	switch e.kind {
	case enqueued:
		a.enqueue(e)
	case dequeued:
		if l := a.lineage(e.name); l.toDequeue != nil {
			j := l.dequeue(e.at)
			if j.proof == windowPoSt || j.proof == winningPoSt {
				a.unsplit[j.proof] = append(a.unsplit[j.proof], e.name)
			}
		}
	case dispatched:
		l := a.lineage(e.name)
		if l.dequeued == nil || l.dequeued.dispatched {
			if l.toDequeue == nil { // it arrived before the capture began
				a.enqueue(e)
			}
			l.dequeue(e.at)
		}
		l.dequeued.dispatched, l.dequeued.Partitions = true, int(e.partition)
	case srsLoaded, pceExtracted:
		a.run.Loads = append(a.run.Loads, Load{a.names[e.name], e.kind == pceExtracted, max(e.at-e.took(), 0), e.took()})
	case srsEvicted, pceEvicted:
		a.run.Evictions = append(a.run.Evictions, Eviction{a.names[e.name], e.kind == pceEvicted, e.at})
	}
}

func (l *lineage) dequeue(at time.Duration) *job {
	l.dequeued, l.toDequeue = l.toDequeue, l.toDequeue.retry
	l.dequeued.dequeued = at
	return l.dequeued
}

// identify finds whose synthesis ended: for an unsplit job, stdout gives only the circuit.
func (a *assembler) identify(e event) (event, bool) {
	if e.name == anonymous {
		waiting := a.unsplit[e.proof]
		if len(waiting) == 0 {
			return e, false
		}
		e.name, a.unsplit[e.proof] = waiting[0], waiting[1:]
	}
	return e, true
}

// advance takes one step of one partition. A step whose start is not in the capture is ignored.
func (a *assembler) advance(e event) {
	if e.kind == synthStart {
		a.starter(e).add(e)
		return
	}
	j, w := a.running(e)
	if w == nil {
		return
	}
	switch e.kind {
	case synthEnd:
		// The span of an unsplit job includes loading its SRS; synth_ms does not.
		w.Synthesized, w.Started = e.at, max(e.at-e.took(), w.Admitted)
		if j.unsplit {
			a.onGPU = append(a.onGPU, j)
		}
	case gpuStart:
		w.gpuStart, w.worker = e.at, int(e.worker)
	case gpuEnd:
		w.Ended = e.at
		if w.gpuStart == Unknown {
			w.gpuStart, w.worker = max(e.at-e.took(), w.Synthesized, w.Started), int(e.worker)
		}
	case failed:
		w.Failed, j.Failed, j.Ended = true, true, e.at
	}
}

// starter returns the job that a SYNTH_START belongs to. A second start of one
// partition begins the next job of that ID.
func (a *assembler) starter(e event) *job {
	l := a.lineage(e.name)
	if j := l.started; j != nil && j.find(e.partition) == nil && j.unsplit == (e.partition == whole) {
		return j
	}
	// A job that died before its first partition has been overtaken by its retry.
	j := l.toStart
	for j != nil && !j.dispatched && j.retry != nil && j.retry.dequeued != Unknown && j.retry.dequeued < e.at+time.Millisecond {
		j = j.retry
	}
	if j != nil && (j.Line <= int(e.line) || j.Arrived <= e.at+stepSize) {
		l.toStart = j.retry
		j.Arrived = min(j.Arrived, e.at)
	} else {
		l.toStart, j = j, a.arrive(e)
		a.note("some jobs have no \"job enqueued\" line (is stdout missing?): they are taken to arrive when their synthesis starts, so their wait is left out")
	}
	j.unsplit, j.proof = e.partition == whole, cmp.Or(j.proof, e.proof)
	l.superseded, l.started = l.started, j
	return j
}

// running returns the partition that e is about.
func (a *assembler) running(e event) (*job, *Work) {
	if e.name == anonymous {
		return a.unsplitEnding(e)
	}
	l := a.lineage(e.name)
	for _, j := range [...]*job{l.superseded, l.started} {
		// The older job counts only while it may be running: a failure, even one
		// that stderr does not show, leaves starts without ends.
		if j == nil || j == l.superseded && j.Failed {
			continue
		}
		if w := j.find(e.partition); w != nil && w.awaits(e, j == l.superseded) {
			return j, w
		}
	}
	return nil, nil
}

// awaits reports whether e can be w's next step. With strict set, the durations
// that the daemon measured must fit too.
func (w *Work) awaits(e event, strict bool) bool {
	fits := func(began time.Duration) bool { return !strict || (e.at-e.took()-began).Abs() < stepSize/10 }
	switch {
	case w.Failed || w.Ended != Unknown:
		return false
	case e.kind == synthEnd:
		return w.Synthesized == Unknown && fits(w.Admitted)
	case e.kind == gpuStart:
		return !strict || w.Synthesized != Unknown && (w.gpuStart == Unknown || e.at-w.gpuStart < stepSize/10)
	case e.kind == gpuEnd:
		return fits(w.gpuStart)
	}
	return !strict
}

// unsplitEnding finds, by its time on the GPU, the job of an end that names none.
func (a *assembler) unsplitEnding(e event) (*job, *Work) {
	const most = 64 // more than any machine has workers; the older ones have failed
	a.onGPU = a.onGPU[max(len(a.onGPU)-most, 0):]
	if len(a.onGPU) == 0 {
		return nil, nil
	}
	misfit := func(j *job) time.Duration {
		return (e.at - e.took() - max(j.Work[0].gpuStart, j.Work[0].Synthesized)).Abs()
	}
	j := slices.MinFunc(a.onGPU, func(x, y *job) int { return cmp.Compare(misfit(x), misfit(y)) })
	a.onGPU = slices.DeleteFunc(a.onGPU, func(o *job) bool { return o == j })
	return j, &j.Work[0]
}

func (j *job) add(e event) {
	const searchable = 32
	index := max(e.partition, 0)
	j.Work = append(j.Work, Work{
		Index: int(index), Admitted: e.at, Started: e.at,
		Synthesized: Unknown, Ended: Unknown, GPU: Unknown, gpuStart: Unknown, worker: noWorker,
	})
	if j.slot != nil {
		j.slot[index] = len(j.Work) - 1
	} else if len(j.Work) > searchable {
		j.slot = map[int32]int{}
		for i, w := range j.Work {
			j.slot[int32(w.Index)] = i
		}
	}
}

func (j *job) find(partition int32) *Work {
	index := max(partition, 0)
	i, ok := j.slot[index]
	if j.slot == nil {
		i = slices.IndexFunc(j.Work, func(w Work) bool { return w.Index == int(index) })
		ok = i >= 0
	}
	if !ok {
		return nil
	}
	return &j.Work[i]
}

// finish settles what the log left unsaid about j.
func (a *assembler) finish(j *job) Job {
	slices.SortFunc(j.Work, func(x, y Work) int { return cmp.Compare(x.Index, y.Index) })
	if len(j.Work) > 0 {
		j.Partitions = max(j.Partitions, j.Work[len(j.Work)-1].Index+1)
	}
	if j.proof == 0 {
		j.proof = porep // of 10 partitions, or of 126
		if proofKinds[porep].partitions < j.Partitions && j.Partitions <= proofKinds[snap].partitions {
			j.proof = snap
		}
		a.note("some jobs' circuits are not in the log (is stdout missing?): 11 to 16 partitions are taken for snap-32g, any other number for porep-32g")
	}
	j.Circuit = proofKinds[j.proof].circuit

	unfinished := func(w Work) bool { return w.Ended == Unknown }
	if !j.Failed && len(j.Work) > 0 && len(j.Work) == j.Partitions && !slices.ContainsFunc(j.Work, unfinished) {
		j.Ended = slices.MaxFunc(j.Work, func(x, y Work) int { return cmp.Compare(x.Ended, y.Ended) }).Ended
	}
	switch {
	case j.unsplit && proofKinds[j.proof].partitions > 1:
		j.Work, j.Partitions = nil, 0
		a.note("some PoRep or Snap jobs were proved in one piece or as a batch, so the log has no times for their partitions")
	case j.Ended == Unknown:
		a.note("some jobs have no end in the log (they failed, were batched or outlast the capture, or GPU times were not logged), so some of their times are missing")
	}
	return j.Job
}
