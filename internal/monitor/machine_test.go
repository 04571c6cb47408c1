package monitor

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/vtime"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/goheap"
	"github.com/headroom-go/headroom/internal/sys/highwater"
)

const (
	gib    = size.GiB
	idle   = gib // the process before any work
	srs    = 10 * gib
	ws     = 10 * gib
	total  = 110 * gib
	margin = 5 * gib
)

// A machine is a process on a host, in virtual time.
type machine struct {
	t     *testing.T
	clock vtime.Clock
	s     *engine.Engine
	m     *Monitor

	stopTick func()
	stopped  bool       // as by a log handler that blocks
	uneven   *rand.Rand // if set, partitions take from half to one and a half times as long

	resident, peak, garbage int64
	stacks, free            int64
	limit, cotenant         int64
	hostErr                 error
	onHeap                  bool
	learned                 map[string]Use
}

// A shape says when a partition reaches each tenth of its real size, and when it ends.
type shape func(tenth int) (reached, ends time.Duration)

// held takes a second, and has all its memory after a tenth of that.
func held(int) (_, _ time.Duration) { return 100 * time.Millisecond, time.Second }

type kind struct {
	*engine.Circuit
	*machine
	estimate      *Estimate
	entry         *ledger.Entry // its SRS
	real          int64
	shape         shape
	early         int64 // given back at once
	fails         bool
	running, most int
	done          int
}

func newMachine(t *testing.T) *machine {
	w := &machine{t: t, resident: idle, limit: 1000 * gib, learned: map[string]Use{}}
	var err error
	w.s, err = engine.New(engine.Settings{
		Total: total, Reserve: engine.AutoReserve, Slots: 100, Mode: engine.Never, Runtime: &w.clock,
		Reclaim: func(_, _ int64) { w.resident, w.garbage = w.resident-w.garbage, 0 },
	})
	if err != nil {
		t.Fatal(err)
	}
	w.m, err = New(Config{
		Engine: w.s, Margin: margin, Learned: func(id string, use Use) { w.learned[id] = use },
		Probes: Probes{
			Resident: func() (int64, error) { return w.resident, nil },
			Heap:     func() goheap.Sizes { return goheap.Sizes{Heap: w.garbage + w.free, Free: w.free, Stacks: w.stacks} },
			Mark:     func() highwater.Mark { return highwater.Mark{Peak: w.peak, Now: w.resident} },
			Host: func() (host.Memory, error) {
				return host.Memory{Limit: w.limit, Room: max(w.limit-w.cotenant-w.resident, 0)}, w.hostErr
			},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	w.stopTick = w.clock.After(0, w.tick)
	t.Cleanup(func() {
		if err := w.s.Audit(); err != nil {
			t.Error(err)
		}
	})
	return w
}

// tick does what a controller's watcher does.
func (w *machine) tick() {
	if w.stopTick(); w.stopped {
		return
	}
	next, _ := w.m.Tick()
	w.stopTick = w.clock.After(min(next, hostInterval/2), w.tick)
}

// until runs the machine until done, and returns how long that took.
func (w *machine) until(done func() bool) time.Duration {
	w.t.Helper()
	start := w.clock.Now()
	for !done() {
		if w.clock.Step(); w.clock.Now() > start+time.Hour {
			w.t.Fatal("still waiting after an hour")
		}
	}
	return w.clock.Now() - start
}

// pace is a new partition's times, in hundredths of its shape's.
func (w *machine) pace() time.Duration {
	if w.uneven == nil {
		return 100
	}
	return time.Duration(50 + w.uneven.IntN(101))
}

func (w *machine) use(n int64) {
	w.resident += n
	w.peak = max(w.peak, w.resident)
}

func (w *machine) circuit(id string, factor float64, p ledger.Priority, remembered Use) *kind {
	return w.sized(id, ws, factor, p, remembered)
}

func (w *machine) sized(id string, workingSet int64, factor float64, p ledger.Priority, remembered Use) *kind {
	k := &kind{machine: w, real: int64(factor * float64(workingSet)), shape: held}
	k.Circuit = w.s.Add(engine.Spec{ID: id, WorkingSet: workingSet, Priority: p}, engine.Files{SRSBytes: srs, HasSRS: true},
		func(kind engine.Kind, e *ledger.Entry) {
			if e.Owner = k; kind == engine.SRS {
				k.entry = e
			}
		})
	k.estimate = w.m.Watch(k.Circuit, remembered)
	return k
}

func (w *machine) plain(factor float64) *kind { return w.circuit("a", factor, ledger.Normal, Use{}) }

func (k *kind) Load(context.Context) {
	k.use(srs)
	k.entry.Finish(nil)
}

func (k *kind) Evict() bool {
	k.use(-srs)
	return true
}

// preload loads the circuits' SRSs, so that their first jobs start in their order.
func (w *machine) preload(kinds ...*kind) {
	for _, k := range kinds {
		k.submit(0)
		w.clock.Advance(0)
	}
}

type wakerFunc func()

func (f wakerFunc) Wake() { f() }

func (k *kind) submit(partitions int) {
	w := &engine.Job{Circuit: k.Circuit, Partitions: partitions, Priority: k.Priority}
	w.Waker = wakerFunc(func() {
		k.clock.Go(func() {
			for g, _ := k.s.Take(w); g != nil; g, _ = k.s.Take(w) {
				k.run(g)
			}
		})
	})
	if err := k.s.Submit(w); err != nil {
		k.t.Fatal(err)
	}
}

func (k *kind) run(g *engine.Partition) {
	k.running++
	k.most = max(k.most, k.running)
	if k.early > 0 {
		k.EarlyRelease = k.early
		g.ProveStarted(nil, 0)
	}
	n, pace := k.real, k.pace()
	var ends time.Duration
	for tenth := range 10 {
		var reached time.Duration
		reached, ends = k.shape(tenth)
		k.clock.After(reached*pace/100, func() {
			part := n*int64(tenth+1)/10 - n*int64(tenth)/10
			reused := min(k.free, part)
			k.free -= reused
			k.use(part - reused)
		})
	}
	if k.estimate.Cautious() {
		k.clock.Go(k.tick)
	}
	k.clock.After(ends*pace/100, func() {
		k.estimate.Observe()
		if k.onHeap {
			k.garbage += n
		} else {
			k.use(-n)
		}
		k.running--
		k.done++
		if !k.fails {
			k.estimate.Ended(g.Started, k.clock.Now())
		}
		if g.Release([2]*engine.Buffers{}); k.m.Trying() {
			k.clock.Go(k.tick)
		}
	})
}

func (w *machine) wantWithinBudget() {
	w.t.Helper()
	if w.peak > idle+total {
		w.t.Errorf("peak of %s in a budget of %s", size.Format(w.peak-idle), size.Format(total))
	}
}

func (k *kind) wantDone(n int) {
	k.t.Helper()
	if k.done != n {
		k.t.Errorf("%d partitions of %s are done, want %d", k.done, k.ID, n)
	}
}

func (k *kind) wantMeasured(want int64) {
	k.t.Helper()
	if got := k.WorkingSet + k.s.Fit(k.Circuit).Measured; got != want || k.learned[k.ID].Measured != want {
		k.t.Errorf("%s is measured at %s and remembered as %+v, want %s", k.ID, size.Format(got), k.learned[k.ID], size.Format(want))
	}
}

func onAndOffHeap(t *testing.T, test func(*machine)) {
	for name, onHeap := range map[string]bool{"off the heap": false, "on the heap": true} {
		t.Run(name, func(t *testing.T) {
			w := newMachine(t)
			w.onHeap = onHeap
			test(w)
		})
	}
}
