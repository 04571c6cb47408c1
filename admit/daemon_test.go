package admit_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// A daemon is a rig on an empty host, whose jobs and hung callbacks all end with the test.
type daemon struct {
	*rig
	pipeline bool // its jobs go through Submit and Next
	limit    atomic.Int64
}

// everyWay calls f with adaptive off and on, and with jobs that go through Run and through Submit.
func everyWay(t *testing.T, total int64, f func(*testing.T, *daemon)) {
	for _, adaptive := range []bool{false, true} {
		for _, pipeline := range []bool{false, true} {
			t.Run(fmt.Sprintf("adaptive=%v,submit=%v", adaptive, pipeline), func(t *testing.T) {
				bubble(t, total, func(t *testing.T, r *rig) {
					d := &daemon{rig: r, pipeline: pipeline}
					d.limit.Store(4096 * gib)
					r.cfg.Adaptive = adaptive
					f(t, d)
				})
			})
		}
	}
}

// define adds a circuit and its files. Sizes are in GiB, and a PCE of 0 is none.
func (d *daemon) define(id string, srs, pce, workingSet int64) {
	c := admit.Circuit{SRSFile: id + ".params", SRSSize: srs * gib, WorkingSet: workingSet * gib, Partitions: 1}
	if pce > 0 {
		c.PCEFile, c.PCESize = id+".pce", pce*gib
	}
	if d.cfg.Circuits[id] = c; pce > 0 {
		d.withBoth(id)
	}
	d.withSRS(id)
}

func (d *daemon) boot(opts ...admit.Option) {
	d.t.Helper()
	d.open(append(opts, admit.OnEmptyHost(d.limit.Load))...)
	d.t.Cleanup(func() { lt.Pass(time.Second) }) // before the rig's own, so that what hung has ended
}

// hang ignores every context but the test's.
func (d *daemon) hang() { <-d.t.Context().Done() }

// hangLoads has the loads of the given names hang.
func (d *daemon) hangLoads(names ...string) {
	d.onLoad = func(_ context.Context, name string) error {
		if slices.Contains(names, name) {
			d.hang()
		}
		return nil
	}
}

// slowLoads has the loads of the given names take so long, unless they are cancelled.
func (d *daemon) slowLoads(length time.Duration, names ...string) {
	d.onLoad = func(ctx context.Context, name string) error {
		if !slices.Contains(names, name) {
			return nil
		}
		err := pause(ctx, length)
		if err != nil {
			d.note("cancelled " + name)
		}
		return err
	}
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

const forever = 1000 * time.Hour

// An order is a job, how long each partition runs, and its deadline if it has one.
type order struct {
	id, circuit      string
	partitions       int
	workingSet       int64
	priority         *budget.Priority
	length, deadline time.Duration
	tenant           string
	due              time.Duration // gives its Job.Deadline, where deadline gives its context's
}

var low, high, critical = priority(budget.Low), priority(budget.High), priority(budget.Critical)

func priority(p budget.Priority) *budget.Priority { return &p }

// A proof is an order under way.
type proof struct {
	*lt.Call[struct{}]
	t                *testing.T
	cancel           context.CancelFunc
	started, withPCE atomic.Int64
}

func (d *daemon) prove(o order) *proof {
	ctx, cancel := context.WithCancel(d.t.Context())
	if o.deadline > 0 {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, o.deadline)
		d.t.Cleanup(stop)
	}
	p := &proof{t: d.t, cancel: cancel}
	job := admit.Job{ID: cmp.Or(o.id, "j"), Circuit: o.circuit, Partitions: o.partitions, WorkingSet: o.workingSet, Priority: o.priority, Tenant: o.tenant}
	if o.due != 0 {
		job.Deadline = time.Now().Add(o.due)
	}
	work := func(ctx context.Context, g *admit.Grant) error {
		if p.started.Add(1); d.hasPCE(g) {
			p.withPCE.Add(1)
		}
		if o.length == 0 {
			return nil
		}
		return pause(ctx, o.length)
	}
	run := d.Run
	if d.pipeline {
		run = d.runAsPipeline
	}
	p.Call = lt.Start(d.t, func() (struct{}, error) { return struct{}{}, run(ctx, job, work) })
	return p
}

func (d *daemon) runAsPipeline(ctx context.Context, job admit.Job, work proveFunc) error {
	h, err := d.Submit(job)
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	defer h.Cancel()
	for {
		g, err := h.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		wg.Go(func() {
			defer g.Release()
			_ = work(ctx, g) // it fails only with ctx
		})
	}
}

// startsWithin lets time pass until the first partition has started.
func (p *proof) startsWithin(most time.Duration) *proof {
	p.t.Helper()
	synctest.Wait()
	for i := 0; i < 20 && most > 0 && p.started.Load() == 0; i++ {
		lt.Pass(most / 20)
	}
	if p.started.Load() == 0 {
		if p.Done() {
			p.t.Fatalf("the job never started: %v", p.Err())
		}
		p.t.Fatalf("the job has not started within %v", most)
	}
	return p
}

func (p *proof) hasNotStarted() {
	p.t.Helper()
	p.Waits()
	lt.Equal(p.t, "partitions started", p.started.Load(), 0)
}

// warm runs a short job of each circuit, which leaves its files resident.
func (d *daemon) warm(circuits ...string) {
	d.t.Helper()
	for _, id := range circuits {
		p := d.prove(order{circuit: id, length: time.Second})
		lt.Pass(5 * time.Second)
		p.Value()
	}
}

func (d *daemon) do(f func() error) *lt.Call[struct{}] {
	return lt.Start(d.t, func() (struct{}, error) { return struct{}{}, f() })
}

// warned requires a stall warning that has each of the parts.
func (d *daemon) warned(parts ...string) {
	d.t.Helper()
	for line := range strings.Lines(d.logged()) {
		if strings.Contains(line, "unusually long") && !slices.ContainsFunc(parts, func(p string) bool { return !strings.Contains(line, p) }) {
			return
		}
	}
	d.t.Fatalf("no stall warning has %q:\n%s", parts, d.logged())
}

// eachFile calls f, in every way, for the SRS and for the PCE of a circuit "a" of 10 GiB each.
func eachFile(t *testing.T, total int64, f func(t *testing.T, d *daemon, name string, loader *admit.Loader[string])) {
	for _, kind := range []string{"SRS", "PCE"} {
		t.Run(kind, func(t *testing.T) {
			everyWay(t, total, func(t *testing.T, d *daemon) {
				d.cfg.PCE = admit.PCEAlways
				d.define("a", 10, 10, 10)
				f(t, d, "a "+kind, map[string]*admit.Loader[string]{"SRS": d.srs, "PCE": d.pce}[kind])
			})
		})
	}
}
