package admit_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// This file has the random daemon's jobs, and what their partitions do.

// partitionSteps is what a partition may do with its grant, in any order and any number of times.
var partitionSteps = []partitionStep{
	{"work", (*randomPartition).work},
	{"GPU", (*randomPartition).takeTurn},
	{"Synthesized", (*randomPartition).synthesized},
	{"ProveStarted", (*randomPartition).proveStarted},
	{"TryGrow", (*randomPartition).grow},
	{"Buffer", (*randomPartition).buffer},
	{"Reuse", (*randomPartition).reuse},
	{"use more than was stated", (*randomPartition).overuse},
	{"Release early", (*randomPartition).releaseEarly},
}

type partitionStep struct {
	name string
	do   func(*randomPartition, context.Context) error
}

// GoString is how rapid shows the step.
func (s partitionStep) GoString() string { return s.name }

// An ending is how a partition ends, unless a step has failed.
type ending string

const (
	endsWell      ending = "returns nil"
	endsInError   ending = "returns an error"
	endsInPanic   ending = "panics"
	endsWithFail  ending = "calls Fail"
	endsForgotten ending = "is dropped"
)

// A randomJob is a job, the script of its partitions, and what became of them.
type randomJob struct {
	admit.Job
	d        *randomDaemon
	seen     *jobsSeen // nil if its circuit is not there
	underRun bool
	steps    []partitionStep
	length   time.Duration
	// windDown is how long work goes on after its context has ended. Work that is deaf finishes all the same.
	windDown  time.Duration
	deaf      bool
	odd       int // the partition that has oddEnding
	oddEnding ending

	// The daemon's lock guards these, which are by partition.
	calls, successes []int
	running          []bool
}

// jobsSeen counts a circuit's jobs by what their callers were told. The daemon's lock guards it.
type jobsSeen struct{ done, queueFull, other int64 }

func (d *randomDaemon) drawJob(t *rapid.T, endings ...ending) *randomJob {
	j := &randomJob{d: d, oddEnding: endsWell}
	j.Circuit = drawCircuitID(t)
	j.seen = d.seen[j.Circuit]
	j.Partitions = pick(t, "partitions", 1, 2, 3, 6)
	j.ID = fmt.Sprintf("%d of %s", j.Partitions, j.Circuit)
	if rapid.Bool().Draw(t, "it has a priority") {
		j.Priority = priority(drawPriority(t))
	}
	if oneIn(t, 4, "it has a size") {
		j.WorkingSet = drawMiB(t, "its working set", 1, 50)
	}
	j.Tenant = pick(t, "tenant", "", "", "x", "y")
	if oneIn(t, 3, "it has a Deadline") {
		j.Deadline = time.Now().Add(drawDuration(t, "due in"))
	}
	for range pick(t, "steps", 0, 1, 2, 4) {
		j.steps = append(j.steps, pick(t, "step", partitionSteps...))
	}
	j.length = drawDuration(t, "work takes")
	j.windDown = pick(t, "it winds down in", 0, 7*time.Second)
	j.deaf = oneIn(t, 5, "it ignores its context")
	if oneIn(t, 3, "a partition ends oddly") {
		j.odd = rapid.IntRange(0, j.Partitions-1).Draw(t, "which")
		j.oddEnding = pick(t, "it", endings...)
	}
	j.calls = make([]int, j.Partitions)
	j.successes = make([]int, j.Partitions)
	j.running = make([]bool, j.Partitions)
	return j
}

func (j *randomJob) endingOf(partition int) ending {
	if partition == j.odd {
		return j.oddEnding
	}
	return endsWell
}

func (d *randomDaemon) runJob(t *rapid.T) {
	j := d.drawJob(t, endsInError, endsInPanic, endsWithFail)
	j.underRun = true
	j.Preemptible = rapid.Bool().Draw(t, "preemptible")
	defersRelease := rapid.Bool().Draw(t, "it defers Release")
	prove := func(ctx context.Context, g *admit.Grant) error {
		if defersRelease {
			defer g.Release()
		}
		return j.prove(ctx, g)
	}
	d.call(t, func(ctx context.Context) {
		err := d.Run(ctx, j.Job, prove)
		causes := []error{admit.ErrQueueFull, admit.ErrTooLate}
		if j.Preemptible {
			causes = append(causes, admit.ErrPreempted)
		}
		d.explain(ctx, "Run", err, causes...)
		d.locked(func() {
			d.require(!slices.Contains(j.running, true), "Run of %s returned while partitions run: %v", j.ID, j.running)
			d.require((err == nil) == j.allSucceeded(), "Run of %s returned %v, and its partitions succeeded %v times", j.ID, err, j.successes)
			j.count(err)
		})
	})
}

func (d *randomDaemon) submitJob(t *rapid.T) {
	j := d.drawJob(t, endsInError, endsForgotten)
	var poll time.Duration
	if rapid.Bool().Draw(t, "Next is polled") {
		poll = pick(t, "every", 7*time.Second, 30*time.Second)
	}
	d.call(t, func(ctx context.Context) {
		h, err := d.Submit(j.Job)
		if err == nil {
			err = j.collect(ctx, h, poll)
		}
		d.explain(ctx, "Submit or Next", err, admit.ErrQueueFull, admit.ErrTooLate)
		d.locked(func() { j.count(err) })
	})
}

// collect proves each of h's grants on a goroutine of its own, and waits for them.
func (j *randomJob) collect(ctx context.Context, h *admit.Handle, poll time.Duration) error {
	var partitions sync.WaitGroup
	defer partitions.Wait()
	for taken := 0; ; taken++ {
		g, err := pollNext(ctx, h, poll)
		if errors.Is(err, io.EOF) {
			j.d.locked(func() { j.d.require(taken == j.Partitions, "Next gave %d partitions of %s", taken, j.ID) })
			return nil
		}
		if err != nil {
			if ctx.Err() != nil {
				h.Cancel()
			}
			return err
		}
		partitions.Go(func() {
			if err := j.prove(ctx, g); err != nil {
				g.Fail(errMishap)
			}
			g.Release()
		})
	}
}

// pollNext is Next, called anew at every interval if that is not zero.
func pollNext(ctx context.Context, h *admit.Handle, interval time.Duration) (*admit.Grant, error) {
	if interval == 0 {
		return h.Next(ctx)
	}
	for {
		short, cancel := context.WithTimeout(ctx, interval)
		g, err := h.Next(short)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return g, err
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

// allSucceeded and count need the daemon's lock.
func (j *randomJob) allSucceeded() bool { return !slices.Contains(j.successes, 0) }

func (j *randomJob) count(err error) {
	after, ok := admit.RetryAfter(err)
	mendable := errors.Is(err, admit.ErrQueueFull) || errors.Is(err, admit.ErrTooLate)
	j.d.require(ok == mendable && (after > 0) == mendable, "RetryAfter is %v, %v for %v", after, ok, err)
	switch {
	case j.seen == nil:
		j.d.require(errors.Is(err, admit.ErrUnknownCircuit), "a job of a removed circuit ended with %v", err)
	case j.allSucceeded():
		j.seen.done++
	case errors.Is(err, admit.ErrQueueFull):
		j.seen.queueFull++
	case errors.Is(err, admit.ErrTooLate):
		j.d.require(j.refusable() && slices.Max(j.calls) == 0, "%s was too late, with partitions called %v times: %v", j.ID, j.calls, err)
		j.seen.other++
	default:
		j.seen.other++
	}
}

// refusable reports whether j may be refused for its deadline.
func (j *randomJob) refusable() bool {
	spec := j.d.specs[j.Circuit]
	return !j.Deadline.IsZero() && *cmp.Or(j.Priority, &spec.Priority) != budget.Critical
}

// checkListedJobs requires that the status accounts for its jobs. The account must be locked.
func (d *randomDaemon) checkListedJobs(s admit.Status) {
	var held int64
	for _, j := range s.Jobs {
		held += j.HeldBytes
		d.require(j.ID == "preload" || len(d.FindJobs(j.ID)) > 0, "%s is listed, and not found", j.ID)
		d.require(j.State == "running" || j.Why != "", "%s waits, and the status does not say why", j.ID)
	}
	d.require(held == s.Memory.WorkingSetBytes, "the listed jobs hold %d bytes of %d", held, s.Memory.WorkingSetBytes)
}

func (d *randomDaemon) checkJobCounts(t *rapid.T, s admit.Status) {
	lt.Equal(t, "the circuits in the status", len(s.Circuits), len(d.seen))
	for _, c := range s.Circuits {
		counted := jobsSeen{done: c.Jobs.Done, queueFull: c.Jobs.QueueFull, other: c.Jobs.Failed + c.Jobs.Cancelled + c.Jobs.TooLarge + c.Jobs.TooLate}
		lt.Equal(t, "the status's jobs of "+c.Circuit+" (done, queue full, other)", counted, *d.seen[c.Circuit])
	}
}

// A randomPartition is one call for one partition.
type randomPartition struct {
	*randomJob
	g        *admit.Grant
	files    []*loadedFile
	released bool
	// What it uses now, what part of that the controller was told of, and what part of both ProveStarted frees.
	bytes, stated, early int64
}

// prove runs the job's script on a grant.
func (j *randomJob) prove(ctx context.Context, g *admit.Grant) error {
	d := j.d
	i := g.Partition()
	d.locked(func() {
		d.require(!j.running[i], "partition %d of %s runs twice at once", i, j.ID)
		d.require(j.successes[i] == 0, "partition %d of %s runs again after it succeeded", i, j.ID)
		d.require(j.calls[i] == 0 || j.Preemptible, "partition %d of %s runs again, and is not preemptible", i, j.ID)
		d.require(!j.refusable() || slices.Max(j.calls) > 0 || !time.Now().After(j.Deadline), "%s starts after its deadline", j.ID)
		j.running[i] = true
		j.calls[i]++
	})
	defer d.locked(func() { j.running[i] = false })
	p := &randomPartition{randomJob: j, g: g}
	p.begin()
	defer p.stopUsing()

	for _, step := range j.steps {
		if err := step.do(p, ctx); err != nil {
			return err
		}
	}
	if err := p.work(ctx); err != nil {
		return err
	}
	switch j.endingOf(i) {
	case endsInError:
		return errMishap
	case endsInPanic:
		panic(errMishap)
	case endsWithFail:
		p.stopUsing()
		g.Fail(errMishap)
		return nil
	case endsForgotten:
		<-d.dropped.Done()
	case endsWell:
	}
	d.locked(func() { j.successes[i]++ })
	return nil
}

// begin takes the partition's files and its working set.
func (p *randomPartition) begin() {
	d := p.d
	spec := d.specs[p.Circuit]
	key, hasKey := d.srs.From(p.g)
	if hasKey {
		p.files = append(p.files, key)
	}
	if matrices, ok := d.pce.From(p.g); ok {
		p.files = append(p.files, matrices)
	}
	d.locked(func() {
		d.require(hasKey == (spec.SRSFile != ""), "a partition of %s has a key: %v", p.ID, hasKey)
		for _, v := range p.files {
			d.require(d.open[v] && v.circuit == p.Circuit, "a partition of %s has a closed value, or another circuit's", p.ID)
			v.users++
		}
	})
	workingSet := cmp.Or(p.WorkingSet, spec.WorkingSet)
	if workingSet == admit.Auto {
		p.use(20*mib, 0)
		return
	}
	p.use(workingSet, workingSet)
	p.early = spec.EarlyRelease
}

func (p *randomPartition) use(n, stated int64) {
	p.bytes += n
	p.stated += stated
	p.d.use(n, stated)
}

// stopUsing frees all that the partition has, as it must before its grant is released.
func (p *randomPartition) stopUsing() {
	p.use(-p.bytes, -p.stated)
	p.early = 0
	p.d.locked(func() {
		for _, v := range p.files {
			v.users--
		}
	})
	p.files = nil
}

func (p *randomPartition) work(ctx context.Context) error {
	if p.deaf {
		time.Sleep(p.length)
		return nil
	}
	err := sleep(ctx, p.length)
	if err != nil {
		time.Sleep(p.windDown)
	}
	return err
}

func (p *randomPartition) takeTurn(ctx context.Context) error {
	d := p.d
	turn, err := p.g.GPU(ctx)
	if p.released {
		d.locked(func() { d.require(err != nil, "a released grant got a GPU") })
		return nil
	}
	if err != nil {
		return err
	}
	defer turn.Release()
	device := turn.Device()
	d.locked(func() {
		d.turns[device]++
		d.require(slices.Contains(d.cfg.GPUDevices, device), "there is no GPU %d", device)
		d.require(d.turns[device] <= d.cfg.GPUWorkers, "GPU %d has %d turns at once", device, d.turns[device])
	})
	defer d.locked(func() { d.turns[device]-- })
	return p.work(ctx)
}

func (p *randomPartition) synthesized(context.Context) error {
	p.g.Synthesized()
	return nil
}

func (p *randomPartition) proveStarted(context.Context) error {
	if p.WorkingSet > 0 || p.hasEarlyBuffers() {
		p.early = p.stated // The early part now depends on a rule, so free all that it could be.
	}
	p.use(-p.early, -p.early)
	p.early = 0
	p.g.ProveStarted()
	return nil
}

func (p *randomPartition) grow(context.Context) error {
	const more = 10 * mib
	if p.g.TryGrow(more) {
		p.d.locked(func() { p.d.require(!p.released, "a released grant grew") })
		p.use(more, more)
	}
	return nil
}

func (p *randomPartition) buffer(context.Context) error {
	const n = 64
	get := p.g.Buffer
	if p.hasEarlyBuffers() {
		get = p.g.EarlyBuffer
	}
	// An error is no fault: the budget may have no room, or the grant be past that phase.
	data, err := get(n)
	if err == nil {
		p.d.locked(func() { p.d.require(!p.released && data[0] == 0, "a buffer is not zeroed, or its grant is released") })
		data[0] = 1
	}
	return nil
}

func (p *randomPartition) reuse(context.Context) error {
	const n = 8 * mib
	allocate := func(int64) (struct{}, func(), error) { return struct{}{}, p.d.countBuffer(), nil }
	_, _ = admit.Reuse(p.g, n, p.hasEarlyBuffers(), allocate) // As in buffer, an error is no fault.
	return nil
}

// hasEarlyBuffers is true for half of the circuits. The others' buffers last until Release.
func (p *randomPartition) hasEarlyBuffers() bool { return p.Circuit == "b" || p.Circuit == "d" }

func (p *randomPartition) overuse(context.Context) error {
	p.use(15*mib, 0)
	return nil
}

// releaseEarly is for Run alone. A grant from Submit is done once it is released, and has no later steps.
func (p *randomPartition) releaseEarly(context.Context) error {
	if p.underRun {
		p.stopUsing()
		p.released = true
		p.g.Release()
	}
	return nil
}
