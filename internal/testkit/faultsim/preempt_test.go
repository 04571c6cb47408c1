package faultsim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/vtime"
)

// Promise 9 has a world of its own, since its partitions break the first promise: they use what they like.
// Each is a child process that grows a step between readings, and is killed as soon as it is asked to stop.
type nursery struct {
	vtime.Clock
	rng          *rand.Rand
	seen         map[string]int
	e            *engine.Engine
	total, limit int64 // the second is the host's
	faults       bool
	jobs         []*childJob
	children     []*child // oldest first
}

const (
	readEvery = 50 * time.Millisecond
	growSteps = 10
)

type childJob struct {
	engine.Job
	n                *nursery
	needs, seen      []int64 // by partition: its real size, and the most of it that has been read
	successes        []int
	kills            int
	cancelled, ended bool
}

type child struct {
	*engine.Partition
	job          *childJob
	resident     int64
	steps, lasts int
}

// key is an SRS that loads and goes at once.
type key struct{ entry *ledger.Entry }

func (k key) Load(context.Context)              { k.entry.Finish(nil) }
func (key) Evict() bool                         { return true }
func (key) Bind(_ engine.Kind, e *ledger.Entry) { e.Owner = key{e} }
func (key) Fetch(engine.Kind)                   {}

func (n *nursery) fault(what string, oneIn int) bool {
	if !n.faults || n.rng.IntN(oneIn) > 0 {
		return false
	}
	n.seen[what]++
	return true
}

func (n *nursery) live() {
	n.total, n.limit, n.faults = 500+n.rng.Int64N(1500), math.MaxInt64, true
	var err error
	n.e, err = engine.New(engine.Settings{Total: n.total, Slots: 1 + n.rng.IntN(12), PreemptAfter: time.Second, Runtime: n})
	require(err == nil, "an engine is made")
	for range 1 + n.rng.IntN(3) {
		estimate := 10 + n.rng.Int64N(n.total/6)
		spec := engine.Spec{WorkingSet: estimate, Keyless: n.rng.IntN(2) == 0}
		if n.fault("unsized", 4) {
			spec.WorkingSet = engine.Unsized
		}
		c := n.e.Add(spec, engine.Files{HasSRS: true, SRSBytes: n.rng.Int64N(n.total / 10)}, key{})
		for range 2 + n.rng.IntN(6) {
			n.After(time.Duration(n.rng.Int64N(int64(8*time.Second))), func() { n.submit(c, estimate) })
		}
	}
	n.After(10*time.Second, func() {
		n.faults = false
		n.squeeze(math.MaxInt64)
	})
	n.Go(n.read)
	for steps := 0; n.Step(); steps++ {
		require(steps < mostSteps, "9: nothing is retried without bound")
	}
	require(!slices.ContainsFunc(n.jobs, func(j *childJob) bool { return !j.ended }), "2: every job ends")
	s := n.e.Stats()
	require(s.PartitionBytes == 0 && s.Jobs == 0 && s.Watched == engine.Watched{}, "everything drains to zero")
}

func (n *nursery) squeeze(limit int64) {
	n.limit = limit
	n.e.Squeeze(limit, limit)
}

func (n *nursery) submit(c *engine.Circuit, estimate int64) {
	j := &childJob{n: n}
	j.Job = engine.Job{Circuit: c, Partitions: 1 + n.rng.IntN(4), Priority: ledger.Priority(n.rng.IntN(4) - 1), Waker: j, Preemptible: !n.fault("firm job", 5)}
	if !j.Preemptible {
		j.WorkingSet = estimate // and it is right
	}
	j.seen, j.successes = make([]int64, j.Partitions), make([]int, j.Partitions)
	for range j.Partitions {
		need := estimate
		if j.Preemptible {
			need = estimate/2 + n.rng.Int64N(estimate*15/2)
		}
		j.needs = append(j.needs, need)
	}
	require(n.e.Submit(&j.Job) == nil, "a job that fits is queued")
	if n.jobs = append(n.jobs, j); n.fault("cancel", 10) {
		n.After(time.Duration(n.rng.Int64N(int64(3*time.Second))), func() {
			j.cancelled = true
			j.end(n.e.Stop(&j.Job, errCancelled))
		})
	}
}

func (j *childJob) Wake() { j.n.Go(j.collect) }

func (j *childJob) collect() {
	for n := j.n; ; {
		p, err := n.e.Take(&j.Job)
		if p == nil {
			if err != nil {
				j.end(n.e.Stop(&j.Job, err))
			}
			return
		}
		again := slices.ContainsFunc(n.children, func(c *child) bool { return c.job == j && c.Index == p.Index })
		require(!j.ended && !again && j.successes[p.Index] == 0, "9: no partition runs twice at once, or after it has succeeded")
		c := &child{Partition: p, job: j, lasts: growSteps + n.rng.IntN(20)}
		n.children = append(n.children, c)
		p.OnStop(func() { n.stopped(c) })
		n.e.Measured(engine.Reading{Partition: p})
	}
}

func (j *childJob) end(ended bool) {
	if !ended {
		return
	}
	require(!j.ended, "a job ends once")
	j.ended = true
	switch _, err := j.n.e.Result(&j.Job); {
	case err == nil:
		require(!slices.Contains(j.successes, 0), "9: every partition of a job that is done has succeeded")
	case errors.Is(err, ledger.ErrTooLarge):
		j.n.seen["too large"]++
		require(j.kills > 3 || slices.Max(j.seen)+j.n.e.Fit(j.Circuit).SRSBytes > j.n.total, "9: only what cannot fit alone is too large")
	default:
		require(j.cancelled, fmt.Sprint("9: a job that fits finishes, and does not fail with: ", err))
	}
}

// stopped kills c, unless it has just finished.
func (n *nursery) stopped(c *child) {
	require(c.job.Preemptible, "9: work that is not preemptible is never stopped")
	if !slices.Contains(n.children, c) {
		return
	}
	n.seen["stop for "+string(c.Stopped())]++
	c.resident = 0
	n.After(time.Duration(n.rng.Int64N(int64(readEvery))), func() { n.exit(c, n.fault("done all the same", 20)) })
}

func (n *nursery) exit(c *child, succeeded bool) {
	remove(&n.children, c)
	switch {
	case succeeded:
		c.job.successes[c.Index]++
		c.End(engine.Done, nil)
	case c.job.cancelled:
		c.End(engine.Abandoned, errCancelled)
	default:
		c.End(engine.Preempted, nil)
	}
	c.job.end(c.Free([2]*engine.Buffers{}))
}

// read lets the children grow, gives the engine their sizes, and checks whom it stops for that.
func (n *nursery) read() {
	if n.fault("squeeze", 60) {
		n.squeeze(n.total/4 + n.rng.Int64N(n.total))
	}
	var readings []engine.Reading
	var running []*child
	for _, c := range slices.Clone(n.children) {
		switch c.steps++; {
		case c.Stopped() != "":
		case c.steps >= c.lasts:
			n.exit(c, true)
		case c.job.Preemptible && n.fault("kill", 300):
			c.job.kills++
			c.Killed()
		default:
			c.resident = c.job.needs[c.Index] * int64(min(c.steps, growSteps)) / growSteps
			c.job.seen[c.Index] = max(c.job.seen[c.Index], c.resident)
			readings, running = append(readings, engine.Reading{Partition: c.Partition, Resident: c.resident}), append(running, c)
		}
	}
	n.e.Measured(readings...)
	n.check(running)
	if n.faults || slices.ContainsFunc(n.jobs, func(j *childJob) bool { return !j.ended }) {
		n.After(readEvery, n.read)
	}
}

func (n *nursery) check(read []*child) {
	require(n.e.Audit() == nil, "the engine's sums are right")
	var before, used int64
	var left, victims []*child
	for _, c := range read {
		if before += c.resident; c.Stopped() == "" {
			used, left = used+c.resident, append(left, c)
		} else if c.Stopped() == engine.Pressure {
			victims = append(victims, c)
		}
	}
	require(n.e.Stats().PartitionBytes >= before, "9: what a child uses is charged at once")
	if slices.ContainsFunc(left, func(c *child) bool { return c.job.Preemptible }) {
		require(used <= n.total, "9: preemptible work does not stay beyond the budget")
	}
	if slices.ContainsFunc(left, func(c *child) bool { return c.job.Preemptible && c.job.Priority < ledger.Critical }) {
		require(used <= n.limit || len(left) == 1, "9: nor beyond what the host allows, unless it is critical or alone")
	}
	// Stopping the last would only let it start again.
	if len(victims) > 0 && len(left) == 0 && n.e.Stats().Partitions == len(victims) {
		require(slices.ContainsFunc(victims, func(c *child) bool { return c.resident+n.e.Stats().FileBytes[engine.SRS] > n.total }), "9: the oldest always finishes")
	}
}

func TestPreemptibleWorkCannotKillTheDaemon(t *testing.T) {
	seen, first, last := map[string]int{}, uint64(1), *seeds
	if *onlySeed != 0 {
		first, last = *onlySeed, *onlySeed
	}
	for seed := first; seed <= last; seed++ {
		n := &nursery{rng: rand.New(rand.NewPCG(seed, 9)), seen: seen}
		func() {
			defer func() {
				if v := recover(); v != nil {
					t.Fatalf("at %v: %v\nreplay: go test ./internal/testkit/faultsim -run Preemptible -seed %d", n.Now(), v, seed)
				}
			}()
			n.live()
		}()
	}
	t.Logf("%d seeds: %v", last-first+1, seen)
	for _, what := range []string{"stop for memory", "stop for urgent", "stop for killed", "too large", "done all the same", "squeeze", "cancel", "unsized", "firm job"} {
		if seen[what] == 0 && last-first >= 499 {
			t.Errorf("no seed had: %s", what)
		}
	}
}
