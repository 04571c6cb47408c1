package faultsim

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/vtime"
)

const (
	faultsEnd = 10 * time.Minute
	mostSteps = 200_000 // far beyond any seed's; more means spinning
)

var (
	errCancelled = errors.New("cancelled")
	errSRS       = errors.New("the SRS failed to load")
	errPCE       = errors.New("the PCE failed to load")
)

// A world is one seed's daemon, files and host. It is also the ledger's runtime.
type world struct {
	vtime.Clock
	rng      *rand.Rand
	seen     map[string]int
	logf     func(string, ...any)
	settings engine.Settings
	l        *engine.Engine

	faultRate            int // one chance in this many, or none if 0
	total, ceiling, lone int64
	ration               int
	rationEnds           time.Duration
	tasks                int  // started by the ledger and not yet run
	inTask               bool // one of them is running
	lastMiss             time.Duration
	failure              broken // from within an evictor, whose panics the ledger swallows

	circuits []*circuit
	values   []*value
	entries  []*ledger.Entry // of values
	jobs     []*job          // in order of arrival; a label is an index
	grants   []*grant
	pooled   []*buffers
	last     ledger.Snapshot
}

type circuit struct {
	*engine.Circuit
	files            engine.Files
	srs, pce         *value
	extra, mostExtra int64
}

// A job has no circuit if it is the daemon's own request.
type job struct {
	ledger.Waiter
	c               *circuit
	taken, admitted int
	pending         int
	ended           bool
	passedAt        time.Duration // or -1
}

type grant struct {
	ledger.Grant
	job     *job
	bytes   int64
	slot    bool
	buffers [2]*buffers
}

func newWorld(seed uint64, seen map[string]int, logf func(string, ...any)) *world {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0)), seen: seen, logf: logf, ceiling: math.MaxInt64, lone: math.MaxInt64, lastMiss: -time.Hour}
	w.faultRate, w.total = pick(w, 3, 10, 50), w.between(40, 250)
	w.settings = engine.Settings{
		Total: w.total, Reserve: pick(w, engine.AutoReserve, engine.AutoReserve, 0, w.between(1, 20)),
		Mode: pick(w, engine.Auto, engine.Always, engine.Never), Slots: 1 + w.rng.IntN(8),
		MinIdle: pick(w, 0, 20*time.Second, 5*time.Minute), MaxBypass: pick(w, 0, 30*time.Second, 10*time.Minute),
		Runtime: w,
	}
	if w.rng.IntN(2) == 0 {
		w.settings.Collect = func(int64, int64) { w.note("collection") }
	}
	return w
}

func pick[T any](w *world, from ...T) T { return from[w.rng.IntN(len(from))] }

func (w *world) between(least, most int64) int64 { return least + w.rng.Int64N(most-least+1) }

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.between(0, int64(d))) }

func (w *world) soon(d time.Duration, f func()) { w.At(w.Now()+w.upTo(d), f) }

func (w *world) note(what string) {
	w.seen[what]++
	if w.logf != nil {
		w.logf("%v %s", w.Now(), what)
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

// Go runs the ledger's background work, sometimes late.
func (w *world) Go(f func()) {
	var delay time.Duration
	if w.fault("slow task") {
		delay = 5 * time.Second
	}
	w.tasks++
	w.soon(delay, func() {
		w.tasks--
		w.inTask = true
		f()
		w.inTask = false
	})
}

func (w *world) run() {
	var err error
	w.l, err = engine.New(w.settings)
	require(err == nil, "a scheduler is made")
	for i := range 1 + w.rng.IntN(4) {
		w.addCircuit("c" + strconv.Itoa(i))
	}
	w.last = w.l.Snapshot(w.entries...)
	require(w.last.Used == 0 && w.tasks == 0, "6: nothing is loaded at the start")

	arrivals := pick(w, time.Second, faultsEnd)
	for range 3 + w.rng.IntN(14) {
		w.soon(arrivals, w.submit)
	}
	for range w.rng.IntN(12) {
		w.soon(faultsEnd, w.disturb)
	}
	w.At(faultsEnd, func() {
		w.faultRate = 0
		w.squeeze(math.MaxInt64, math.MaxInt64)
	})
	w.drain()
	for _, j := range w.jobs {
		require(j.ended, "2: every request ends once the faults do")
	}

	// Close would wait for the evictions on this goroutine, so ask for them another way.
	for _, v := range w.values {
		w.l.Doom(v.entry)
	}
	for _, b := range w.pooled {
		w.l.Doom(b.entry)
	}
	w.last = w.l.Snapshot(w.entries...)
	w.drain()
	require(w.last.Used == 0 && len(w.pooled) == 0 && w.l.Audit() == nil, "everything drains to zero")
}

func (w *world) drain() {
	for steps := 0; w.Step(); steps++ {
		require(steps < mostSteps, "3: nothing spins")
		w.check()
	}
}

func (w *world) addCircuit(id string) {
	spec := engine.Spec{
		ID: id, WorkingSet: w.between(2, 20), ExtractionSet: w.between(1, 20),
		Priority: pick(w, ledger.Low, ledger.Normal, ledger.Normal, ledger.Normal, ledger.High, ledger.Critical),
	}
	c := &circuit{files: engine.Files{
		HasSRS: true, SRSBytes: w.between(1, 60), PCEBytes: w.between(1, 30), PCE: pick(w, engine.Nowhere, engine.File, engine.Extractor),
	}}
	if spec.Priority == ledger.Critical {
		spec.WorkingSet, c.files.SRSBytes, c.files.PCEBytes = w.between(2, 4), w.between(1, 4), w.between(1, 4)
	}
	c.srs, c.pce = &value{w: w, c: c}, &value{w: w, c: c}
	c.Circuit = w.l.Add(spec, c.srs, c.pce)
	c.srs.entry, c.pce.entry = &c.SRS, &c.PCE
	w.l.SetFiles(c.Circuit, c.files)
	w.circuits, w.values, w.entries = append(w.circuits, c), append(w.values, c.srs, c.pce), append(w.entries, &c.SRS, &c.PCE)
}

func (w *world) squeeze(ceiling, lone int64) {
	w.ceiling, w.lone = ceiling, lone
	w.l.Squeeze(ceiling, lone)
}

// disturb is the operator, the host or the monitor.
func (w *world) disturb() {
	c := pick(w, w.circuits...)
	switch w.rng.IntN(6) {
	case 0:
		w.note("resize")
		w.total = w.between(20, 250)
		require(w.l.Resize(w.total) == nil, "a resize is accepted")
	case 1:
		w.note("squeeze")
		ceiling := w.between(0, w.total)
		w.squeeze(ceiling, ceiling+pick(w, 0, 20, w.total))
	case 2:
		w.note("extra")
		c.extra = w.between(0, 2*c.WorkingSet)
		c.mostExtra = max(c.mostExtra, c.extra)
		w.l.SetExtra(c.Circuit, w.between(0, c.extra), c.extra)
	case 3:
		w.note("new PCE source")
		c.files.PCE = pick(w, engine.File, engine.Extractor)
		w.l.SetFiles(c.Circuit, c.files)
	case 4:
		w.squeeze(math.MaxInt64, math.MaxInt64)
	case 5:
		w.note("ration")
		w.ration, w.rationEnds = w.rng.IntN(2), w.Now()+w.upTo(time.Minute)
		w.l.Ration(w.ration, w.rationEnds)
	}
}

func (w *world) submit() {
	j := &job{passedAt: -1}
	j.Label, j.Priority, j.Count = strconv.Itoa(len(w.jobs)), ledger.Priority(w.between(-1, 2)), 1
	if w.rng.IntN(6) == 0 {
		j.Bytes = w.between(0, w.total+5)
	} else {
		j.c = pick(w, w.circuits...)
		j.Class, j.Count = &j.c.Class, 1+w.rng.IntN(5)
		if w.rng.IntN(5) > 0 {
			j.Priority = j.c.Priority
		}
	}
	j.Notify = func() { w.At(w.Now(), func() { w.collect(j) }) }
	w.jobs = append(w.jobs, j)
	w.note("job")
	if err := w.l.Submit(&j.Waiter); err != nil {
		j.ended = true
		require(errors.Is(err, ledger.ErrTooLarge) && !w.couldFit(j), "2: only what can never fit is refused")
		w.note("refusal")
	} else if w.fault("cancel") {
		w.soon(2*time.Minute, func() { w.cancel(j) })
	}
}

func (w *world) cancel(j *job) {
	j.ended = true
	require(w.l.Cancel(&j.Waiter, errCancelled) == j.taken, "Cancel counts the grants that were taken")
}

// collect takes whatever j has been granted. Refusals are noticed by check, in the step that makes them.
func (w *world) collect(j *job) {
	for {
		granted, ok, _ := w.l.Take(&j.Waiter)
		if !ok {
			return
		}
		require(!j.ended && granted.Index == j.taken, "4: partitions start in order, and none after their job has ended")
		j.taken++
		j.ended = j.taken == j.Count
		w.start(&grant{Grant: granted, job: j, bytes: granted.Bytes()})
	}
}

func (w *world) start(g *grant) {
	w.grants = append(w.grants, g)
	c, lasts := g.job.c, 40*time.Second
	if w.fault("leak") {
		lasts = time.Hour
	}
	if c == nil {
		require(g.bytes == g.job.Bytes, "1: a request is charged what it asked for")
		w.soon(lasts, func() { w.release(g) })
		return
	}
	require(c.WorkingSet <= g.bytes && g.bytes <= c.WorkingSet+c.mostExtra, "1: a partition is charged its working set")
	require(c.srs.ready && (!g.Want || c.pce.ready), "6: a grant's values are loaded")
	g.slot = g.job.Priority != ledger.Critical
	var adopted int64
	for i, e := range g.Buffers {
		if e != nil {
			w.note("reused buffers")
			g.buffers[i] = e.Owner.(*buffers)
			adopted += g.buffers[i].bytes
			require(g.buffers[i].c == c && w.unpool(g.buffers[i]) && adopted <= g.bytes, "1: pooled buffers go to one grant, which pays for them")
		}
	}
	for i, b := range g.buffers {
		if b == nil && adopted < g.bytes && w.rng.IntN(3) == 0 {
			g.buffers[i] = &buffers{w: w, c: c, bytes: w.between(1, g.bytes-adopted)}
			adopted += g.buffers[i].bytes
		}
	}
	w.soon(30*time.Second, func() { w.synthesized(g, lasts) })
}

func (w *world) synthesized(g *grant, lasts time.Duration) {
	if w.fault("failed partition") {
		w.cancel(g.job)
		w.check()
		w.release(g)
		return
	}
	if n := w.between(1, 5); w.fault("growth") && g.TryGrow(n) {
		s, charged := w.l.Snapshot(w.entries...), g.Bytes()-g.bytes
		g.bytes += charged
		// A lone partition may pay from what it was charged beyond its working set.
		require(charged == n || 0 <= charged && charged < n && s.Partitions == 1 && g.bytes >= g.job.c.WorkingSet+n, "1: growth is charged")
		if charged > 0 {
			w.checkRoom(&s, g.job.Priority == ledger.Critical, w.ceiling)
		}
		w.check()
	}
	w.pool(g, 0)
	kept := int64(0)
	if g.buffers[1] != nil {
		kept = g.buffers[1].bytes
	}
	early := w.between(0, g.bytes-kept)
	g.bytes, g.slot = g.bytes-early, false
	g.EndSynthesis(early)
	w.soon(lasts, func() { w.release(g) })
}

func (w *world) release(g *grant) {
	w.pool(g, 0)
	w.pool(g, 1)
	w.grants = slices.DeleteFunc(w.grants, func(other *grant) bool { return other == g })
	g.Release()
	if w.fault("second release") {
		w.soon(time.Minute, g.Release)
	}
}
