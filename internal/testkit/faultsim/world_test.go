package faultsim

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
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
