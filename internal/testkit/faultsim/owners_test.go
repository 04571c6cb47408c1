package faultsim

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
)

// A value is an SRS, a PCE or a cache's entry as it really is, whatever the ledger believes.
type value struct {
	*ledger.Entry
	w    *world
	c    *circuit // nil in a cache
	kind engine.Kind

	bytes                              int64 // allocated
	loading, extracting, ready         bool
	outdatedFor                        int           // if positive, jobs from this index on must not get it
	was                                ledger.State  // at the last check
	since                              time.Duration // its load began
	lockedUntil, lastBusy, cancelledAt time.Duration
}

func (v *value) Load(ctx context.Context) {
	w := v.w
	require(w.task != nil, "3: owners are called only from background work")
	require(!v.loading && !v.ready, "6: a value is loaded once")
	require(v.kind == engine.SRS || w.settings.Mode != engine.Never, "7: a PCE that is turned off is not loaded")
	require(v.c == nil || !v.c.files.Fetch[v.kind], "6: a file is not loaded before it is fetched")
	w.noteOf("load", v.Label)
	v.loading, v.extracting = true, v.kind == engine.PCE && w.e.Extracting(v.c.Circuit)
	if w.task.ctx = ctx; w.fault("ignored cancellation") {
		w.task.ctx = context.Background()
	}
	err := v.read()
	if v.loading, v.extracting, v.ready = false, false, err == nil; err != nil {
		v.bytes, v.outdatedFor = 0, 0
	}
	var failing []*job
	if errors.Is(err, errLoad) && v.kind == engine.SRS && v.State() == ledger.Loading {
		failing = slices.DeleteFunc(w.waiting(), func(j *job) bool { return j.key() != v })
	}
	for _, j := range failing {
		j.mayFail = true
	}
	v.Finish(err)
	if w.check(); err == nil && v.c != nil && v.kind == engine.SRS && v.c.files.MeasureSRS && !w.fault("spoiled measurement") {
		w.note("measured load")
		v.c.files.MeasureSRS = false
		w.e.UpdateFiles(v.c.Circuit, func(f *engine.Files) { f.MeasureSRS = false })
		w.check()
	}
	require(!slices.ContainsFunc(failing, func(j *job) bool { return !j.ended }), "6: one failed load fails all who wait for it")
}

// read does as package admit does: extract if asked, look at the file again, confirm the charge, read.
func (v *value) read() error {
	w, size, refit := v.w, v.Size, v.Refit
	if v.extracting {
		w.note("extraction")
		if err := v.work("extraction", v.c.ExtractionSet, time.Minute); err != nil {
			return err
		}
		v.bytes, v.c.files.PCE = 0, engine.File
	}
	if v.c != nil {
		w.look(v.c)
		w.check()
		size, refit = [...]int64{v.c.files.SRSBytes, v.c.files.PCEBytes}[v.kind], v.Confirm
	} else if w.fault("changed file") {
		size = w.mib(1, 40)
	}
	charged := v.Charged()
	if err := refit(size); err != nil {
		require(size > charged, "1: a smaller size always fits")
		w.note("outgrown load")
		return err
	}
	return v.work("load", size, 15*time.Second)
}

func (v *value) work(what string, bytes int64, d time.Duration) error {
	w := v.w
	if v.bytes, d = bytes, w.upTo(d); w.fault("hung " + what) {
		d = faultsEnd
	}
	if err := w.sleep(d); err != nil {
		w.note("cancelled load")
		return err
	}
	if w.fault("failed " + what) {
		return errLoad
	}
	return nil
}

func (v *value) Evict() bool {
	w := v.w
	w.keep(w.task != nil && v.ready, "5: only what is loaded is evicted, and only from background work")
	w.keep(!v.used(), "5: an entry in use is never evicted")
	if w.fault("hung evictor") {
		_ = w.sleep(pick(w, time.Minute, faultsEnd)) // nothing cancels it
	}
	if w.Now() >= v.lockedUntil && w.fault("miss") {
		v.lockedUntil = w.Now() + w.upTo(pick(w, 5*time.Millisecond, time.Second))
	}
	if w.Now() < v.lockedUntil {
		w.lastMiss = w.Now()
		return false
	}
	w.noteOf("eviction", v.Label)
	v.ready, v.bytes, v.outdatedFor = false, 0, 0
	if w.fault("panic") {
		panic("in Close")
	}
	return true
}

func (v *value) used() bool {
	return slices.ContainsFunc(v.w.grants, func(g *grant) bool { return slices.Contains(g.values, v) })
}

func (v *value) underWay() bool { return v.State().InLoad() }

// buffers are part of a partition's working set, or else pooled.
type buffers struct {
	engine.Buffers
	w *world
	c *circuit
}

func (*buffers) Load(context.Context) { require(false, "buffers are never loaded") }

func (b *buffers) Evict() bool {
	b.w.keep(remove(&b.w.pooled, b), "5: buffers in use are never evicted")
	return true
}

func (w *world) pool(g *grant, phase engine.Phase) *engine.Buffers {
	b := g.buffers[phase]
	if b == nil {
		return nil
	}
	g.buffers[phase], g.bytes, w.pooled = nil, g.bytes-b.Bytes, append(w.pooled, b)
	return &b.Buffers
}

// A logHandler is the daemon's, and blocks until open ends.
type logHandler struct {
	slog.Handler
	open    context.Context
	written atomic.Int64
}

func (*logHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h *logHandler) Handle(context.Context, slog.Record) error {
	<-h.open.Done()
	h.written.Add(1)
	return nil
}
