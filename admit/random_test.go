package admit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/bits"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// TestAnyMixOfFeaturesKeepsThePromises plays a daemon that uses every feature at once, at random and with
// ordinary mistakes. It checks only what that daemon can see, and knows no rule of admission.
//
// To add a feature, add a line to randomActions, for what a daemon does at any time; to partitionSteps,
// for what it does with a grant; or to drawConfig. A long run is
//
//	go test ./admit -run AnyMixOfFeatures -rapid.checks 20000 -rapid.seed 2
//
// Actions race until one lets time pass, so a seed may need several runs to fail again.
func TestAnyMixOfFeaturesKeepsThePromises(t *testing.T) {
	var actions []randomAction
	for _, action := range randomActions {
		actions = append(actions, slices.Repeat([]randomAction{action}, action.weight)...)
	}
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		lt.Is(t, err, nil)
		defer os.RemoveAll(dir)
		rapid.SyncTest(t, func(t *rapid.T) {
			d := openRandomDaemon(t, dir)
			defer d.stop()
			t.Repeat(map[string]func(*rapid.T){"act": func(t *rapid.T) {
				pick(t, "the daemon", actions...).do(d, t)
			}})
			d.drain(t)
		})
	})
}

type randomAction struct {
	name   string
	weight int
	do     func(*randomDaemon, *rapid.T)
}

// GoString is how rapid shows the action.
func (a randomAction) GoString() string { return a.name }

var randomActions = []randomAction{
	{"time passes", 6, (*randomDaemon).passTime},
	{"Run", 10, (*randomDaemon).runJob},
	{"Submit", 4, (*randomDaemon).submitJob},
	{"Reserve", 2, (*randomDaemon).reserve},
	{"WaitCapacity", 1, (*randomDaemon).waitCapacity},
	{"Preload", 1, (*randomDaemon).preload},
	{"Evict", 1, (*randomDaemon).evict},
	{"Resize", 1, (*randomDaemon).resize},
	{"add or remove a circuit", 1, (*randomDaemon).toggleCircuit},
	{"the host changes", 1, (*randomDaemon).changeHost},
	{"a callback will go wrong", 2, (*randomDaemon).planMishap},
	{"a file is deleted", 1, (*randomDaemon).deleteFile},
	{"Close", 1, (*randomDaemon).maybeClose},
}

// A randomDaemon is a controller, and its user's own account of what has happened.
type randomDaemon struct {
	*admit.Controller
	cfg      admit.Config
	specs    map[string]admit.Circuit // every circuit that it may have
	srs, pce *admit.Loader[*loadedFile]
	loadTime time.Duration
	ctx      context.Context // ends only when the test does
	cancel   context.CancelFunc
	calls    sync.WaitGroup
	closed   atomic.Bool
	resident atomic.Int64 // what the process really uses
	cotenant atomic.Int64 // what others use of the host
	// A grant that was dropped is released only at the end, when this context ends.
	dropped     context.Context
	findDropped context.CancelFunc
	// mostUsed is the most that may be charged: the total, or what was charged when that was lowered.
	mostUsed int64

	mu      sync.Mutex
	wanted  map[string]int // calls of WaitCapacity that have not returned, by circuit
	faults  []string
	stated  int64                // the part of resident whose size the controller was told
	seen    map[string]*jobsSeen // by circuit, for those that it has now
	open    map[*loadedFile]bool
	buffers int                 // allocated and not freed
	turns   map[int]int         // under way, by device
	mishaps map[string][]mishap // by callback
}

const randomHostBytes = 256 * mib

var randomCircuitIDs = []string{"a", "b", "c", "d"}

// pick draws each value about equally often, and shrinks toward the first. rapid.SampledFrom
// favours the first few so much that a feature at the end of a list would hardly be tried.
func pick[T any](t *rapid.T, label string, values ...T) T {
	return rapid.Custom(func(t *rapid.T) T {
		n := 0
		for range bits.Len(uint(len(values))) + 2 {
			n *= 2
			if rapid.Bool().Draw(t, "bit") {
				n++
			}
		}
		return values[n%len(values)]
	}).Draw(t, label)
}

// oneIn is true about once in n draws, and shrinks to false.
func oneIn(t *rapid.T, n int, label string) bool {
	return pick(t, label, append(make([]bool, n-1), true)...)
}

func drawMiB(t *rapid.T, label string, least, most int64) int64 {
	return rapid.Int64Range(least, most).Draw(t, label+" in MiB") * mib
}

// drawDuration has few values, so that things often happen at the same instant.
func drawDuration(t *rapid.T, label string) time.Duration {
	return pick(t, label, time.Second, 7*time.Second, 30*time.Second, time.Millisecond, 70*time.Second)
}

func drawPriority(t *rapid.T) budget.Priority {
	return pick(t, "priority", budget.Normal, budget.Low, budget.High, budget.Critical)
}

func drawCircuitID(t *rapid.T) string { return pick(t, "circuit", randomCircuitIDs...) }

func drawConfig(t *rapid.T, dir string) admit.Config {
	cfg := admit.EmptyConfig()
	cfg.ParamCache = dir
	cfg.TotalBudget = drawMiB(t, "the budget", 60, 160)
	cfg.Adaptive = rapid.Bool().Draw(t, "adaptive")
	cfg.PCE = pick(t, "PCE", admit.PCEAlways, admit.PCEAuto, admit.PCENever)
	cfg.EvictionMinIdle = pick(t, "eviction_min_idle", 0, 5*time.Minute)
	cfg.UnloadAfter = pick(t, "unload_after", 0, 0, 20*time.Second)
	cfg.MaxBypass = pick(t, "max_bypass", 0, 10*time.Minute)
	cfg.PreemptAfter = pick(t, "preempt_after", 0, 5*time.Second)
	cfg.SynthesisSlots = pick(t, "slots", 18, 1, 3)
	cfg.MaxConcurrentLoads = pick(t, "loads", 2, 1)
	cfg.MaxQueuedJobs = pick(t, "max_queued_jobs", 1000, 100, 4)
	cfg.GPUDevices = pick(t, "GPUs", []int{0}, []int{1, 3})
	cfg.GPUWorkers = pick(t, "GPU workers", 1, 2)
	cfg.MaxGPUQueueDepth = pick(t, "max_gpu_queue_depth", 0, 1)
	for _, id := range randomCircuitIDs {
		cfg.Circuits[id] = drawCircuit(t, id, cfg.Adaptive)
	}
	return cfg
}

func drawCircuit(t *rapid.T, id string, adaptive bool) admit.Circuit {
	c := admit.Circuit{Partitions: 1, Priority: budget.Normal, WorkingSet: drawMiB(t, "the working set", 4, 40)}
	if oneIn(t, 3, "it has a priority") {
		c.Priority = drawPriority(t)
	}
	c.EarlyRelease = c.WorkingSet / 4 * pick[int64](t, "quarters released early", 0, 2, 4)
	if adaptive && oneIn(t, 3, "auto") {
		c.WorkingSet = admit.Auto
		c.EarlyRelease = 0
	}
	if oneIn(t, 5, "keyless") {
		return c
	}
	// Circuits whose keys are of one size share the file.
	c.SRSSize = pick[int64](t, "the key in MiB", 10, 25, 50) * mib
	c.SRSFile = fmt.Sprint(c.SRSSize, ".key")
	c.KeepLoaded = oneIn(t, 5, "its key is kept")
	if rapid.Bool().Draw(t, "it has a PCE") {
		c.PCESize = drawMiB(t, "the PCE", 1, 20)
		c.PCEFile = id + ".pce"
	}
	return c
}

func openRandomDaemon(t *rapid.T, dir string) *randomDaemon {
	d := &randomDaemon{
		cfg: drawConfig(t, dir), loadTime: pick(t, "the time of a load", 0, time.Second, time.Minute),
		seen: map[string]*jobsSeen{}, open: map[*loadedFile]bool{}, turns: map[int]int{}, mishaps: map[string][]mishap{},
		wanted: map[string]int{},
	}
	d.specs = d.cfg.Circuits
	d.mostUsed = d.cfg.TotalBudget
	for id := range d.specs {
		d.seen[id] = new(jobsSeen)
	}
	options := append(d.drawLoaders(t),
		admit.WithLogger(slog.New(slog.DiscardHandler)),
		admit.WithAllocator(d.allocate),
		admit.OnSharedHost(randomHostBytes, d.resident.Load, d.cotenant.Load))
	if rapid.Bool().Draw(t, "it is recorded") {
		options = append(options, admit.WithTrace(io.Discard))
	}
	var err error
	d.Controller, err = admit.Open(d.cfg, options...)
	lt.Is(t, err, nil)
	d.ctx, d.cancel = context.WithCancel(context.Background())
	d.dropped, d.findDropped = context.WithCancel(d.ctx)
	return d
}

// locked calls f with the daemon's account locked.
func (d *randomDaemon) locked(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// require notes a broken promise, for the test's goroutine to report. The account must be locked.
func (d *randomDaemon) require(kept bool, format string, args ...any) {
	if !kept {
		d.faults = append(d.faults, fmt.Sprintf(format, args...))
	}
}

// use allocates n bytes, of which the controller was told of stated, or frees them if they are negative.
func (d *randomDaemon) use(n, stated int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.resident.Add(n)
	d.stated += stated
	charged := d.Budget().Stats().Used
	d.require(d.stated <= charged, "%d bytes are in use, and only %d are charged", d.stated, charged)
}

// explain requires that err, from a call with ctx, is nil or has a cause that the daemon knows of.
func (d *randomDaemon) explain(ctx context.Context, call string, err error, causes ...error) {
	causes = append(causes, ctx.Err(), budget.ErrTooLarge, admit.ErrUnknownCircuit, errMishap, os.ErrNotExist)
	if d.closed.Load() {
		causes = append(causes, budget.ErrClosed)
	}
	known := err == nil || strings.Contains(err.Error(), errMishap.Error()) // A panic keeps only the text.
	for _, cause := range causes {
		known = known || errors.Is(err, cause)
	}
	d.locked(func() { d.require(known, "%s failed for no known cause: %v", call, err) })
}

// call calls f in the background, with a context that may be cancelled or have a deadline.
func (d *randomDaemon) call(t *rapid.T, f func(ctx context.Context)) {
	end := pick(t, "its context", "stays", "stays", "stays", "has a deadline", "is cancelled")
	var after time.Duration
	if end != "stays" {
		after = drawDuration(t, "after")
	}
	d.calls.Go(func() {
		ctx, cancel := context.WithCancel(d.ctx)
		defer cancel()
		switch end {
		case "has a deadline":
			ctx, cancel = context.WithTimeout(ctx, after)
			defer cancel()
		case "is cancelled":
			defer time.AfterFunc(after, cancel).Stop()
		}
		f(ctx)
	})
}

func (d *randomDaemon) passTime(t *rapid.T) {
	d.check(t)
	time.Sleep(drawDuration(t, "for"))
	d.check(t)
}

// check lets everything settle, and reports what has gone wrong so far.
func (d *randomDaemon) check(t *rapid.T) {
	synctest.Wait()
	d.use(0, 0)
	d.checkWaitCapacity()
	s := d.Status()
	d.mu.Lock()
	defer d.mu.Unlock()
	m := s.Memory
	d.require(m.UsedBytes <= d.mostUsed, "%d bytes are charged, of %d", m.UsedBytes, d.mostUsed)
	d.mostUsed = max(m.TotalBytes, m.UsedBytes)
	d.require(min(m.SRSBytes, m.PCEBytes, m.WorkingSetBytes, m.PooledBytes, m.OtherBytes) >= 0, "a charge is negative: %+v", m)
	waiting := s.Queue.Jobs + s.Queue.Requests
	d.require(waiting == 0 || s.Queue.Head != nil && s.Queue.Head.Why != "", "%d wait, and the status does not say why", waiting)
	d.checkListedJobs(s)
	if len(d.faults) > 0 {
		t.Fatalf("at %v s:\n%s\nthe queue: %+v\nits heads: %+v\nthe holders: %+v\nthe memory: %+v",
			s.UptimeSecs, strings.Join(d.faults, "\n"), s.Queue, s.Heads, s.Holders, m)
	}
}

func (d *randomDaemon) reserve(t *rapid.T) {
	request := budget.Request{Bytes: drawMiB(t, "a reservation", 1, 70), Priority: drawPriority(t), Label: "daemon"}
	held := drawDuration(t, "held for")
	d.call(t, func(ctx context.Context) {
		r, err := d.Budget().Reserve(ctx, request)
		d.explain(ctx, "Reserve", err)
		if err != nil {
			return
		}
		d.use(request.Bytes, request.Bytes)
		time.Sleep(held)
		d.use(-request.Bytes, -request.Bytes)
		r.Release()
	})
}

func (d *randomDaemon) waitCapacity(t *rapid.T) {
	id := drawCircuitID(t)
	d.call(t, func(ctx context.Context) {
		d.locked(func() { d.wanted[id]++ })
		capacity, err := d.WaitCapacity(ctx, id)
		d.locked(func() { d.wanted[id]-- })
		d.explain(ctx, "WaitCapacity", err)
		d.locked(func() { d.require(err != nil || capacity.Jobs > 0, "WaitCapacity returned %+v", capacity) })
	})
}

// checkWaitCapacity requires that no call of WaitCapacity sleeps on while Capacity reports room.
func (d *randomDaemon) checkWaitCapacity() {
	for _, id := range randomCircuitIDs {
		overslept := func() bool {
			var waiting int
			d.locked(func() { waiting = d.wanted[id] })
			if waiting == 0 {
				return false
			}
			capacity, _ := d.Capacity(id) // It is zero after an error.
			synctest.Wait()
			return capacity.Jobs > 0
		}
		// The first look may itself find that a file has come, and wake the callers.
		if overslept() {
			still := overslept()
			d.locked(func() { d.require(!still, "WaitCapacity of %s sleeps while there is room", id) })
		}
	}
}

func (d *randomDaemon) preload(t *rapid.T) {
	id := drawCircuitID(t)
	d.call(t, func(ctx context.Context) { d.explain(ctx, "Preload", d.Preload(ctx, id), admit.ErrQueueFull) })
}

func (d *randomDaemon) evict(t *rapid.T) {
	id := drawCircuitID(t)
	d.calls.Go(func() { d.explain(d.ctx, "Evict", d.Evict(id), admit.ErrInUse) })
}

func (d *randomDaemon) resize(t *rapid.T) {
	total := drawMiB(t, "the budget", 30, 160)
	d.mostUsed = max(d.mostUsed, total)
	d.explain(d.ctx, "Resize", d.Budget().Resize(total))
}

func (d *randomDaemon) changeHost(t *rapid.T) {
	d.cotenant.Store(pick[int64](t, "others use, in MiB", 0, 180, 250) * mib)
}

// toggleCircuit removes a circuit, or adds it again.
func (d *randomDaemon) toggleCircuit(t *rapid.T) {
	id := drawCircuitID(t)
	synctest.Wait() // The jobs so far must be known to belong to the old circuit.
	if d.seen[id] != nil {
		lt.Is(t, d.RemoveCircuit(id), nil)
		delete(d.seen, id)
		return
	}
	err := d.AddCircuit(id, d.specs[id])
	d.explain(d.ctx, "AddCircuit", err)
	if err == nil {
		d.seen[id] = new(jobsSeen)
	}
}

func (d *randomDaemon) maybeClose(t *rapid.T) {
	if !oneIn(t, 5, "really") {
		return
	}
	d.closed.Store(true)
	began := time.Now()
	_ = d.Close() // Its error names what still runs.
	lt.Equal(t, "Close returns within three seconds", time.Since(began) <= 3*time.Second, true)
}

// calm ends all that stands in the way of the calls that are left.
func (d *randomDaemon) calm() {
	d.cotenant.Store(0)
	d.findDropped()
}

// drain requires that every call returns, and that nothing is left once the controller is closed.
func (d *randomDaemon) drain(t *rapid.T) {
	d.calm()
	returned := make(chan struct{})
	go func() {
		d.calls.Wait()
		close(returned)
	}()
	select {
	case <-returned:
	case <-time.After(24 * time.Hour):
		d.locked(func() { d.require(false, "calls still wait after a day") })
	}
	// The load for a job that was too late may have outlasted every call.
	for range 60 {
		if d.Status().Queue.Jobs > 0 {
			time.Sleep(time.Minute)
		}
	}
	d.check(t)
	s := d.Status()
	lt.Equal(t, "the queue at the end", s.Queue, admit.QueueStatus{})
	lt.Equal(t, "working sets and reservations at the end", s.Memory.WorkingSetBytes+s.Memory.OtherBytes, 0)
	lt.Equal(t, "jobs listed at the end", len(s.Jobs), 0)
	d.checkJobCounts(t, s)

	d.stop()
	d.locked(func() {
		d.require(len(d.open) == 0, "%d loaded values were never closed", len(d.open))
		d.require(d.buffers == 0, "%d buffers were never freed", d.buffers)
	})
	d.check(t)
	lt.Equal(t, "the charges after Close", d.Budget().Stats().Used, 0)
}

// stop closes the controller, and outlasts the slowest callback.
func (d *randomDaemon) stop() {
	d.calm()
	d.closed.Store(true)
	d.cancel()
	_ = d.Close() // A slow load may still be under way.
	time.Sleep(time.Hour)
}
