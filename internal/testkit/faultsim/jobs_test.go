package faultsim

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
)

// A job has no circuit if it is the daemon's own request, for bytes or for a lease.
type job struct {
	engine.Job
	w                 *world
	c                 *circuit
	request           ledger.Waiter
	leased            *value
	rank              ledger.Priority
	index, taken      int
	accepted          bool
	ended             bool // it waits for nothing, though a stopped partition may send it back
	failed, mayFail   bool
	succeeded         []bool  // by partition
	needs             []int64 // likewise, of child processes
	mostSeen          int64
	reruns            int // that wait
	stops, kills      int
	foundBusy         bool          // other work was waiting or running when it came
	passedAt, halfway time.Duration // when it was first passed, and halfway to its deadline; or 0
	deadline          time.Duration
}

func (j *job) Wake() { j.w.woken = append(j.w.woken, j) }

// key is the value that j cannot do without, if there is one.
func (j *job) key() *value {
	if j.c != nil {
		return j.c.values[engine.SRS]
	}
	return j.leased
}

type grant struct {
	*engine.Partition // nil for a request
	job               *job
	size, bytes       int64 // its working set as granted, and what it holds now
	slot              bool
	values            []*value
	buffers           [2]*buffers
	child             *child
	uses              int64 // in the process, if its size is measured
	alone             bool  // it may be measured so, and have all the room as its pad
	released          bool
	interrupted       bool // it has stopped as it was asked to
}

func (w *world) newJob() *job {
	j := &job{w: w, index: len(w.jobs), foundBusy: w.last.Jobs+w.last.Partitions > 0}
	j.Job = engine.Job{ID: strconv.Itoa(j.index), Waker: j, Partitions: 1}
	return j
}

// submitPlain submits one partition of c at normal priority.
func (w *world) submitPlain(c *circuit) {
	j := w.newJob()
	j.c = c
	j.Circuit = c.Circuit
	w.jobs = append(w.jobs, j)
	err := w.enqueue(j)
	if err != nil {
		w.refused(j, err)
	}
}

func (w *world) enqueue(j *job) error {
	j.succeeded = make([]bool, j.Partitions)
	err := w.e.Submit(&j.Job)
	j.accepted = err == nil
	return err
}

func (w *world) submit() {
	j := w.newJob()
	j.Priority = ledger.Priority(w.between(-1, 2))
	c := pick(w, w.circuits...)
	if c.files.Fetch != [2]bool{} {
		w.look(c) // which is what has a failed fetch tried again
		w.check()
	}
	w.jobs = append(w.jobs, j)
	w.note("job")
	var err error
	if r := &j.request; w.rng.IntN(4) == 0 {
		if v := pick(w, w.values[:2]...); w.rng.IntN(2) == 0 && v.State() != ledger.Stuck {
			w.note("lease")
			j.leased, j.Priority, r.Entry = v, ledger.Normal, v.Entry
		} else {
			r.Bytes = w.mib(0, w.total/size.MiB+5)
		}
		j.rank, r.Priority, r.Label, r.Notify = j.Priority, j.Priority, j.ID, j.Wake
		tx := w.e.Lock()
		err = tx.Submit(r)
		tx.Unlock()
	} else {
		if j.c = c; w.rng.IntN(5) == 0 {
			w.note("job's own size")
			j.WorkingSet = w.mib(1, pick[int64](w, 30, 200))
		}
		j.Circuit, j.Partitions, j.Priority = j.c.Circuit, w.rng.IntN(6), pick(w, j.Priority, j.c.Priority, j.c.Priority)
		if j.rank = j.Priority; min(j.Priority, j.c.Priority) == ledger.Critical {
			j.rank = ledger.Reserved
		}
		if j.Partitions == 0 && w.e.Fit(j.Circuit).PCE == engine.Extractor && w.e.Fits(j.Circuit, j.WorkingSet, ledger.Normal) == nil {
			j.rank = min(j.rank, ledger.Normal) // a preload waits for room to extract in
		}
		j.Preemptible = w.rng.IntN(8) == 0
		if c.spawns {
			j.Preemptible = w.rng.IntN(5) > 0
			w.drawChildren(j)
		}
		err = w.enqueue(j)
	}
	switch d := w.upTo(3 * time.Minute); {
	case err != nil:
		w.refused(j, err)
	case j.c != nil && w.fault("deadline"):
		j.halfway = w.Now() + d/2
		w.check()
		j.deadline = w.Now() + d
		w.e.SetDeadline(&j.Job, d)
		w.After(d, func() { w.cancel(j) })
	case w.fault("cancel"):
		w.After(d, func() { w.cancel(j) })
	}
}

func (j *job) fail() {
	j.ended = true
	j.failed = true
}

func (w *world) cancel(j *job) {
	j.fail()
	if j.c != nil {
		w.e.Stop(&j.Job, errCancelled)
		return
	}
	tx := w.e.Lock()
	defer tx.Unlock()
	tx.Withdraw(&j.request, errCancelled)
}

// collect starts whatever j has been granted, and notices if it has ended.
func (w *world) collect(j *job) {
	if r := &j.request; j.c == nil && r.Err == nil {
		j.ended = true
		w.start(&grant{job: j, bytes: r.Bytes})
	} else if j.c == nil {
		w.refused(j, r.Err)
	}
	for j.c != nil {
		p, err := w.e.Take(&j.Job)
		if p == nil {
			if errors.Is(err, engine.ErrNoMore) {
				require(j.taken == j.Partitions, "2: a job gets all its partitions")
				j.ended = true
			} else if err != nil {
				w.refused(j, err)
			}
			return
		}
		w.take(j, p)
	}
}

func (w *world) take(j *job, p *engine.Partition) {
	require(!j.ended, "4: no partition starts after its job has ended")
	if p.Stops > 0 {
		w.note("rerun")
		runs := slices.ContainsFunc(w.grants, func(g *grant) bool { return g.job == j && g.Index == p.Index })
		require(j.reruns > 0 && !runs && !j.succeeded[p.Index], "9: no partition runs twice at once, or after it has succeeded")
		j.reruns--
	} else {
		require(p.Index == j.taken, "4: partitions start in order")
		j.taken++
	}
	j.ended = j.taken == j.Partitions && j.reruns == 0
	g := &grant{Partition: p, job: j, size: p.Bytes(), bytes: p.Bytes(), slot: j.rank < ledger.Critical}
	g.alone = p.Measured && !slices.ContainsFunc(w.grants, func(other *grant) bool { return other.Partition != nil })
	require(p.Measured || g.size == j.size(), "1: a partition is charged the size that was stated")
	w.start(g)
}

func (w *world) start(g *grant) {
	j, c, lasts := g.job, g.job.c, 40*time.Second
	w.grants = append(w.grants, g)
	w.noteOf("grant", j.ID)
	if w.fault("leak") || g.unsized() && w.fault("hung first run") {
		lasts = time.Hour
	}
	if c == nil {
		if j.leased != nil {
			g.values = []*value{j.leased}
		}
		w.soon(lasts, func() { w.release(g) })
		return
	}
	for _, kind := range []engine.Kind{engine.SRS, engine.PCE} {
		if v, ok := g.Owner(kind).(*value); ok || kind == engine.SRS && !c.Keyless {
			require(ok && v.c == c && (v.outdatedFor == 0 || j.index < v.outdatedFor), "6: a job gets its own values, and none replaced before it came")
			g.values = append(g.values, v)
		}
	}
	if j.Preemptible {
		g.OnStop(func() { w.stop(g) })
	}
	if c.spawns {
		w.spawn(g)
	}
	g.uses = w.uses(g)
	uncovered := g.bytes
	for i, b := range g.Buffers {
		if b != nil {
			w.note("reused buffers")
			g.buffers[i], uncovered = b.Owner.(*buffers), uncovered-b.Bytes
			require(g.buffers[i].c == c && remove(&w.pooled, g.buffers[i]) && uncovered >= 0, "1: pooled buffers go to one grant, which pays for them")
		}
	}
	for i := range g.buffers {
		if g.buffers[i] == nil && uncovered > 0 && c.steady() && w.rng.IntN(3) == 0 {
			b := &buffers{w: w, c: c}
			b.Owner, b.Bytes = b, w.between(1, uncovered)
			g.buffers[i], uncovered = b, uncovered-b.Bytes
		}
	}
	w.soon(30*time.Second, func() {
		if g.released {
			return
		}
		if w.rng.IntN(2) == 0 {
			w.takeTurn(g, func() { w.synthesized(g, lasts) })
		} else {
			w.synthesized(g, lasts)
		}
	})
}

func (w *world) synthesized(g *grant, lasts time.Duration) {
	if g.released {
		return
	}
	if w.fault("failed partition") || g.unsized() && w.fault("failed first run") {
		g.job.fail()
		g.End(engine.Failed, errCancelled)
		w.soon(0, func() { w.release(g) })
		return
	}
	if n, used := w.mib(1, 5), w.last.Used; g.job.c.steady() && w.fault("growth") && g.TryGrow(n) {
		g.bytes += n
		if w.check(); w.last.Used > used { // else its excess paid
			w.checkRoom(g.job.rank, w.ceiling)
		}
	}
	before, staying := g.bytes, int64(0)
	if b := g.buffers[engine.Late]; b != nil {
		staying = b.Bytes
	}
	early := w.pool(g, engine.Early)
	part := scale(g.job.c.EarlyRelease, float64(g.size)/float64(max(g.job.c.size, 1)))
	g.bytes, g.slot = max(min(g.bytes, before-part), staying), false
	g.ProveStarted(early, staying)
	w.soon(lasts, func() { w.release(g) })
}

func (w *world) release(g *grant) {
	if g.released {
		return
	}
	g.released = true
	remove(&w.grants, g)
	w.turns = slices.DeleteFunc(w.turns, func(t *turn) bool { return t.g == g })
	for _, v := range g.values {
		v.lastBusy = w.Now()
	}
	if g.Partition != nil {
		g.job.c.timed = true
		if g.Outcome() == engine.Pending {
			w.end(g)
		}
		if g.unsized() && g.Outcome() != engine.Done && g.Outcome() != engine.Preempted {
			g.job.c.failures = append(g.job.c.failures, w.Now())
		}
		g.Free([2]*engine.Buffers{w.pool(g, engine.Early), w.pool(g, engine.Late)})
		if j := g.job; !j.ended && j.deadline > 0 {
			w.e.SetDeadline(&j.Job, j.deadline-w.Now()) // Package admit says it whenever it must wait.
		}
	} else if g.job.request.Hold.Release(); w.fault("second release") {
		w.soon(time.Minute, g.job.request.Hold.Release)
	}
}

// end gives a partition that has not failed its outcome.
func (w *world) end(g *grant) {
	switch j := g.job; {
	case !g.interrupted:
		j.succeeded[g.Index] = true
		if g.Measured {
			j.c.readings++
		}
		g.End(engine.Done, nil)
	case j.failed:
		g.End(engine.Abandoned, errCancelled)
	default:
		j.reruns++
		j.ended = false
		g.End(engine.Preempted, nil)
	}
}
