package faultsim

import (
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
)

// A value is an SRS or a PCE as it really is, whatever the ledger believes.
type value struct {
	w     *world
	c     *circuit
	entry *ledger.Entry

	bytes                    int64 // allocated
	loading, building, ready bool
	lockedUntil              time.Duration
	lastBusy                 time.Duration
}

// Load does as package admit does: extract if asked, look at the file again, refit, read.
func (v *value) Load(how ledger.Load) {
	w := v.w
	require(w.inTask, "3: owners are called only from background work")
	require(!v.loading && !v.ready, "6: a value is loaded once")
	require(v == v.c.srs || w.settings.Mode != engine.Never, "7: a PCE that is turned off is not loaded")
	require(slices.ContainsFunc(w.jobs, func(j *job) bool { return j.c == v.c }), "6: a value is loaded only for a job")
	v.loading, v.building = true, how.Build
	if !how.Build {
		w.soon(time.Second, v.read)
		return
	}
	w.note("extraction")
	v.bytes = v.c.ExtractionSet
	w.soon(time.Minute, func() {
		if v.bytes = 0; w.fault("failed extraction") {
			v.end(errPCE)
			return
		}
		v.c.files.PCE = engine.File
		v.read()
	})
}

func (v *value) read() {
	w, size, failure := v.w, &v.c.files.SRSBytes, errSRS
	if v == v.c.pce {
		size, failure = &v.c.files.PCEBytes, errPCE
	}
	if w.fault("changed file") {
		*size = max(*size+w.between(-5, 20), 1)
	}
	w.l.SetFiles(v.c.Circuit, v.c.files)
	w.check()
	charged := w.last.Entries[slices.Index(w.values, v)].Bytes
	if !w.l.Refit(v.entry, *size) {
		require(*size > charged, "1: a smaller size always fits")
		w.note("outgrown load")
		v.end(ledger.ErrOutgrown)
		return
	}
	v.bytes = *size
	w.soon(15*time.Second, func() {
		ledger.Guard("the load", func() error {
			if w.fault("failed load") {
				if w.fault("panic") {
					panic(failure)
				}
				return failure
			}
			return nil
		}, v.end)
	})
}

func (v *value) end(err error) {
	if v == v.c.pce && err != nil && err != ledger.ErrOutgrown { //nolint:errorlint // it is never wrapped here
		v.c.files.PCE = engine.Nowhere
		v.w.l.SetFiles(v.c.Circuit, v.c.files)
		v.w.check()
	}
	v.loading, v.building, v.ready = false, false, err == nil
	if err != nil {
		v.bytes = 0
	}
	v.w.l.Finish(v.entry, err)
}

func (v *value) Evict() bool {
	w := v.w
	defer w.keepFailure()
	require(w.inTask, "3: owners are called only from background work")
	require(v.ready, "5: only what is loaded is evicted")
	for _, g := range w.grants {
		require(g.job.c != v.c || v == v.c.pce && !g.Want, "5: an entry in use is never evicted")
	}
	if w.Now() >= v.lockedUntil && w.fault("miss") {
		v.lockedUntil = w.Now() + w.upTo(pick(w, 5*time.Millisecond, time.Second))
	}
	if w.Now() < v.lockedUntil {
		w.lastMiss = w.Now()
		return false
	}
	w.note("eviction")
	v.ready, v.bytes = false, 0
	if w.fault("panic") {
		panic("in Close")
	}
	return true
}

// buffers are part of a grant's working set, or else pooled.
type buffers struct {
	w     *world
	c     *circuit
	bytes int64
	entry *ledger.Entry // while pooled
}

func (*buffers) Load(ledger.Load) { require(false, "buffers are never loaded") }

func (b *buffers) Evict() bool {
	defer b.w.keepFailure()
	require(b.w.unpool(b), "5: buffers in use are never evicted")
	return true
}

func (w *world) pool(g *grant, which int) {
	if b := g.buffers[which]; b != nil {
		b.entry = &ledger.Entry{Label: "buffers", Owner: b, Size: b.bytes, Urgent: b.c.SRS.Urgent}
		g.buffers[which], g.bytes, w.pooled = nil, g.bytes-b.bytes, append(w.pooled, b)
		g.Pool(b.entry, which)
	}
}

func (w *world) unpool(b *buffers) bool {
	i := slices.Index(w.pooled, b)
	if i >= 0 {
		w.pooled = slices.Delete(w.pooled, i, i+1)
	}
	return i >= 0
}

// keepFailure saves a broken promise for the next check, and lets the panic go on.
func (w *world) keepFailure() {
	if v := recover(); v != nil {
		w.failure, _ = v.(broken)
		panic(v)
	}
}
