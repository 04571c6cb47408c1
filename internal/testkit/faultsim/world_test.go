package faultsim

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/vtime"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/logqueue"
)

const (
	faultsEnd = 10 * time.Minute
	mostSteps = 50_000 // far beyond any seed's; more means spinning
	// anySize bounds a charge that the world cannot work out from its own account.
	anySize = 1 << 50
)

var errCancelled, errLoad = errors.New("cancelled"), errors.New("the load failed")

// A world is one seed's daemon, files and host. It is also the engine's runtime.
type world struct {
	vtime.Clock
	rng      *rand.Rand
	seen     map[string]int
	logf     func(string, ...any)
	log      *slog.Logger
	history  []event
	settings engine.Settings
	e        *engine.Engine

	faultRate                 int // one chance in this many, or none if 0
	total, ceiling, hostLimit int64
	lastMiss                  time.Duration
	asks, shut                bool
	unstarted                 int     // tasks
	task                      *task   // the one that is running
	sleepers                  []*task // in a load or an evictor
	failure                   string  // from within an evictor, whose panics the ledger swallows

	hasChildren, reading bool           // a reading of them is due
	grown                int64          // what they have taken since the last check
	adapter              *adapt.Adapter // nil until a circuit is unsized
	spiked               int64          // what the rest of the process takes

	circuits []*circuit
	values   []*value // the first two are a cache's
	jobs     []*job   // in order of arrival
	woken    []*job
	grants   []*grant
	pooled   []*buffers
	turns    []*turn
	last     engine.Stats
}

type event struct {
	at        time.Duration
	what, who string
	used      int64
}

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
	released          bool
	interrupted       bool // it has stopped as it was asked to
}

func newWorld(seed uint64, seen map[string]int, logf func(string, ...any)) *world {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0)), seen: seen, logf: logf, ceiling: math.MaxInt64, hostLimit: math.MaxInt64, lastMiss: -time.Hour}
	w.faultRate = pick(w, 3, 10, 50)
	w.total = w.mib(40, 250)
	w.hasChildren = w.rng.IntN(4) == 0
	w.settings = engine.Settings{
		Total: w.total, Reserve: pick(w, engine.AutoReserve, engine.AutoReserve, 0, w.mib(1, 20)),
		Mode: pick(w, engine.Auto, engine.Always, engine.Never), Slots: 1 + w.rng.IntN(8), Loads: w.rng.IntN(3),
		MinIdle: pick(w, 0, 20*time.Second, 5*time.Minute), MaxBypass: pick(w, 0, 30*time.Second, 10*time.Minute),
		GPUs:         engine.GPUSettings{Devices: w.rng.IntN(4), Memory: pick[int64](w, 0, 10), QueueDepth: pick(w, 0, 0, 1, 3)},
		PreemptAfter: pick(w, time.Second, time.Minute), Runtime: w, Reclaim: pick(w, nil, func(int64, int64) { w.note("collection") }),
	}
	return w
}

func pick[T any](w *world, from ...T) T { return from[w.rng.IntN(len(from))] }

func remove[T comparable](list *[]T, x T) bool {
	n := len(*list)
	*list = slices.DeleteFunc(*list, func(other T) bool { return other == x })
	return len(*list) < n
}

func (w *world) between(least, most int64) int64 { return least + w.rng.Int64N(most-least+1) }

// mib draws a size. Whole MiB often fit exactly, which is where a comparison goes wrong.
func (w *world) mib(least, most int64) int64 { return w.between(least, most) * size.MiB }

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.between(0, int64(d))) }

func (w *world) soon(d time.Duration, f func()) { w.At(w.Now()+w.upTo(d), f) }

func (w *world) note(what string) { w.noteOf(what, "") }

// noteOf records an event of one job or value.
func (w *world) noteOf(what, who string) {
	w.seen[what]++
	w.history = append(w.history, event{w.Now(), what, who, w.last.Used})
	w.log.Info(what)
	if w.logf != nil {
		w.logf("%v %s %s", w.Now(), what, who)
	}
}

// fault decides whether what goes wrong this time.
func (w *world) fault(what string) bool {
	if w.faultRate == 0 || w.rng.IntN(w.faultRate) > 0 {
		return false
	}
	w.note(what)
	return true
}

// A task is background work. It is a coroutine, so that it can block in virtual time.
type task struct {
	ctx          context.Context // ends its sleep early
	yield        func(bool) bool
	resume, stop func()
}

// Go runs the ledger's background work, sometimes late.
func (w *world) Go(f func()) {
	t, delay := &task{ctx: context.Background()}, time.Duration(0)
	if w.fault("slow task") {
		delay = 5 * time.Second
	}
	next, _ := iter.Pull(func(yield func(bool) bool) { t.yield, w.unstarted = yield, w.unstarted-1; f() })
	t.resume = func() { w.task = t; next(); w.task = nil }
	w.unstarted++
	w.soon(delay, t.resume)
}

func (w *world) sleep(d time.Duration) error {
	t := w.task
	t.stop, w.sleepers = w.After(d, t.resume), append(w.sleepers, t)
	t.yield(true)
	remove(&w.sleepers, t)
	return t.ctx.Err()
}

func (w *world) run() {
	open, unblock := context.WithTimeout(context.Background(), 20*time.Second)
	defer unblock()
	queue, handler, backlog := new(logqueue.Queue), &logHandler{open: open}, int64(0)
	if w.log = queue.Logger(slog.New(handler)); w.rng.IntN(20) == 0 {
		w.note("blocked log")
		for ; backlog < 1000; backlog++ {
			w.log.Info("an earlier line")
		}
	} else {
		unblock()
	}
	w.live()
	unblock()
	require(errors.Is(open.Err(), context.Canceled), "3: nothing waits for the log")
	for tries := 0; handler.written.Load()+queue.Dropped() != backlog+int64(len(w.history)); tries++ {
		require(tries < 20, "each line of the log is written or counted as dropped")
		queue.Flush()
	}
	w.seen["dropped lines"] += int(queue.Dropped())
}

func (w *world) live() {
	var err error
	w.e, err = engine.New(w.settings)
	require(err == nil, "an engine is made")
	for range 2 {
		w.own(nil, engine.SRS, &ledger.Entry{Ledger: w.e.Ledger, Label: "cached", Size: w.mib(1, 40)})
	}
	for range 1 + w.rng.IntN(4) {
		w.addCircuit()
	}
	arrivals := pick(w, time.Second, time.Minute, faultsEnd)
	for range 3 + w.rng.IntN(14) {
		w.soon(arrivals, w.submit)
	}
	for range w.rng.IntN(12) {
		w.soon(pick(w, arrivals, faultsEnd), w.disturb)
	}
	if w.rng.IntN(10) == 0 {
		w.soon(faultsEnd, w.close)
	}
	w.At(faultsEnd, func() {
		w.faultRate = 0
		w.squeeze(math.MaxInt64, math.MaxInt64)
	})
	w.drain()
	require(len(w.waiting()) == 0, "2: every request ends once the faults do")
	w.measureAgain()
	w.checkOutcomes()
	w.At(w.Now(), w.close)
	w.drain()
	require(w.last.Used == 0 && !w.last.InFlux && len(w.pooled) == 0 && len(w.turns) == 0 && w.last.Watched == engine.Watched{}, "everything drains to zero")
}

func (w *world) drain() {
	for steps := 0; w.Step(); steps++ {
		require(steps < mostSteps, "3: nothing spins")
		w.check()
		w.sample()
		for _, t := range w.sleepers {
			if t.ctx.Err() != nil && t.stop != nil {
				t.stop()
				t.stop = nil
				w.soon(time.Second, t.resume)
			}
		}
		if c := w.circuits[steps%len(w.circuits)]; w.asks {
			w.e.Vacancies(c.Circuit, ledger.Priority(steps/4%4-1), 100)
			w.e.Report(ledger.Shown)
			w.e.Fit(c.Circuit)
		}
	}
}

// close is Close without its wait, which is in real time.
func (w *world) close() {
	if len(w.sleepers) > 0 {
		w.note("shut while stuck")
	}
	w.shut = true
	tx := w.e.Lock()
	defer tx.Unlock()
	tx.Shut()
}

func (w *world) own(c *circuit, kind engine.Kind, e *ledger.Entry) *value {
	v := &value{Entry: e, w: w, c: c, kind: kind, lastBusy: -time.Hour}
	e.Owner, w.values = v, append(w.values, v)
	return v
}

func (w *world) squeeze(ceiling, hostLimit int64) {
	w.ceiling, w.hostLimit = ceiling, hostLimit
	w.e.Squeeze(ceiling, hostLimit)
}

// disturb is the operator, the host or the monitor.
func (w *world) disturb() {
	switch c := pick(w, w.circuits...); w.rng.IntN(12) {
	case 0:
		if total := w.mib(20, 250); w.e.Resize(total) == nil {
			w.note("resize")
			w.total = total
		}
	case 1:
		w.note("squeeze")
		ceiling := pick(w, w.between(0, w.total), w.total)
		w.squeeze(ceiling, ceiling+pick(w, 0, 20*size.MiB, w.total))
	case 7, 8:
		w.spike()
	case 2, 4:
		if c.estimate != nil {
			return // The adapter corrects it.
		}
		w.note("pad")
		charged := pick(w, 0, w.rng.Float64())
		c.correction = engine.Correction{Measured: charged * 0.9, Charged: charged, Pad: pick(w, 0, 1, w.rng.Float64())}
		w.e.Correct(c.Circuit, c.correction)
	case 3:
		if !c.files.Fetch[engine.PCE] {
			c.files.PCE = pick(w, engine.File, engine.Extractor)
			w.look(c)
		}
	case 5:
		w.note("added circuit")
		w.addCircuit()
	case 6:
		w.removeCircuit(c)
	default:
		// Evict would wait in real time for a value that is idle.
		if slices.ContainsFunc(w.values, func(v *value) bool { return v.c == c && v.ready && !v.used() && v.Owner != nil }) {
			return
		}
		for _, v := range c.values {
			if v.State() != ledger.Absent && v.outdatedFor == 0 && v.Owner != nil {
				w.note("replaced value")
				v.outdatedFor = len(w.jobs)
			}
		}
		asked, _ := w.e.Evict(c.Circuit)
		require(len(asked) == 0, "3: Evict waits for no value that is in use")
	}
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
		g.Free([2]*engine.Buffers{w.pool(g, engine.Early), w.pool(g, engine.Late)})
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
