package faultsim

import (
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
)

// Some circuits run their partitions as child processes. Those of a preemptible job use what they like.

const (
	readEvery = 50 * time.Millisecond
	growSteps = 10
)

// A child is the process of one grant. It grows a step between readings.
type child struct {
	needs, resident int64
	steps           int
}

// drawChildren decides what each of j's partitions really needs.
func (w *world) drawChildren(j *job) {
	estimate := max(j.size(), j.c.uses)
	if !j.Preemptible {
		j.WorkingSet = estimate // Nothing could stop it, so it is right.
	}
	for range j.Partitions {
		needs := estimate
		if j.Preemptible {
			needs = w.between(estimate/2, estimate*8)
		}
		j.needs = append(j.needs, needs)
	}
}

func (w *world) spawn(g *grant) {
	w.note("child")
	g.child = &child{needs: g.job.needs[g.Index]}
	w.e.Measured(engine.Reading{Partition: g.Partition})
	if !w.reading {
		w.reading = true
		w.After(readEvery, w.readChildren)
	}
}

// readChildren lets the children grow, and gives the engine their sizes.
func (w *world) readChildren() {
	var readings []engine.Reading
	w.reading = false
	for _, g := range w.grants {
		c := g.child
		if c == nil || g.Stopped() != "" {
			continue
		}
		if g.job.Preemptible && c.steps < growSteps && w.rng.IntN(10) == 0 && w.fault("kill") {
			g.job.kills++
			g.Killed()
			continue
		}
		c.steps++
		resident := c.needs * int64(min(c.steps, growSteps)) / growSteps
		w.grown += resident - c.resident
		c.resident = resident
		g.job.mostSeen = max(g.job.mostSeen, resident)
		readings = append(readings, engine.Reading{Partition: g.Partition, Resident: resident})
		w.reading = w.reading || c.steps <= growSteps
	}
	w.e.Measured(readings...)
	if w.reading {
		w.After(readEvery, w.readChildren)
	}
}

// stop ends a partition that the engine has asked to stop, unless it has just finished.
func (w *world) stop(g *grant) {
	w.keep(g.job.Preemptible, "9: work that is not preemptible is never stopped")
	if g.released {
		return
	}
	w.noteOf("stop for "+string(g.Stopped()), g.job.ID)
	g.job.stops++
	takes := readEvery
	if w.fault("hung stop") {
		takes = 3 * time.Minute
	}
	w.soon(takes, func() {
		g.interrupted = !g.released && !w.fault("done all the same")
		w.release(g)
	})
}

// checkPreemption looks at the children that have not been asked to stop.
func (w *world) checkPreemption() {
	var resident, left int64
	var running []*grant
	for _, g := range w.grants {
		if g.child == nil {
			continue
		}
		resident += g.child.resident
		if g.Stopped() == "" {
			left += g.child.resident
			running = append(running, g)
		}
	}
	require(w.last.PartitionBytes >= resident, "9: what a child uses is charged at once")
	if w.shut {
		return
	}
	if slices.ContainsFunc(running, func(g *grant) bool { return g.job.Preemptible }) {
		require(left <= w.total, "9: preemptible work does not stay beyond the budget")
	}
	if slices.ContainsFunc(running, func(g *grant) bool { return g.job.Preemptible && g.job.rank < ledger.Critical }) {
		require(left <= w.hostLimit || len(running) == 1, "9: nor beyond what the host allows, unless it is critical or alone")
	}
}

// checkOutcomes is for when everything has drained.
func (w *world) checkOutcomes() {
	for _, j := range w.jobs {
		if j.c == nil || !j.accepted {
			continue
		}
		_, err := w.e.Result(&j.Job)
		require(err != nil || !slices.Contains(j.succeeded, false), "10: a job is done only if every partition has ended well")
		require(err == nil || j.failed, "9: a job that fits finishes, however often it is stopped")
	}
}
