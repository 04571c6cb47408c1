package admit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/evict"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/atomicfile"
	"github.com/headroom-go/headroom/internal/trace"
)

// A resident is one copy of a file in memory. Package evict keeps its value, and calls load and tryClose.
type resident struct {
	ledger.Owner // evict's
	value        func() closer

	file   *file
	entry  *ledger.Entry
	from   sighting // what its value was loaded from
	loaded atomic.Bool
}

var traceKinds = [...]trace.Kind{engine.SRS: trace.SRS, engine.PCE: trace.PCE}

// Bind implements [engine.Driver].
func (cc *served) Bind(kind engine.Kind, e *ledger.Entry) {
	f := &cc.files[kind]
	r := &resident{file: f, entry: e}
	r.value = evict.Bind(e, &evict.Loader[*file, closer]{Load: r.load, Measure: r.charge, TryClose: r.tryClose}, f)
	r.Owner, e.Owner = e.Owner, r
	f.current.Store(r)
}

// An attempt is one load or extraction.
type attempt struct {
	extraction bool
	start      time.Duration
	sighting
}

func (r *resident) load(ctx context.Context, f *file) (value closer, err error) {
	c := f.cc.c
	a := attempt{extraction: f.kind == engine.PCE && c.engine.Extracting(f.cc.Circuit), start: c.engine.Now()}
	ledger.Guard("loading "+r.entry.Label, func() (err error) {
		value, err = r.read(ctx, &a)
		return err
	}, func(failure error) {
		c.filesChanged()
		c.monitor.afterLoad()
		if err = f.report(ctx, &a, failure); err != nil {
			err = fmt.Errorf("loading the %s: %w", f.kind, err)
		}
	})
	return value, err
}

func (r *resident) read(ctx context.Context, a *attempt) (closer, error) {
	f := r.file
	if a.extraction {
		if err := f.extract(ctx); err != nil {
			return nil, err
		}
	}
	// The file may have changed since the charge was made, and nothing is allocated uncharged.
	if a.sighting = f.look(); a.err != nil {
		return nil, a.err
	}
	if err := r.entry.Confirm(a.peak); err != nil {
		return nil, err
	}
	var value closer
	var err error
	if load := func() { value, err = f.loader.load(ctx, a.File) }; !a.measure {
		load()
	} else if grown, ok := f.cc.c.monitor.measureLoad(load); ok && err == nil {
		f.remember(&a.sighting, grown)
	}
	if err != nil {
		return nil, err
	}
	if err := f.measure(value, &a.sighting); err != nil {
		return nil, err
	}
	r.from = a.sighting
	r.loaded.Store(true)
	return value, nil
}

// charge is that of the value that load has just made.
func (r *resident) charge(closer) int64 { return r.from.kept }

// measure asks the loader what a new value takes, if it can say. If that fails or panics, it closes the value.
func (f *file) measure(value closer, s *sighting) error {
	if !f.loader.measures() {
		return nil
	}
	n := int64(-1)
	defer func() {
		for n < 0 && !value.tryClose() {
			time.Sleep(10 * time.Millisecond)
		}
	}()
	if n = value.measure(); n < 0 {
		return fmt.Errorf("its loader's Measure gives a negative size, %d bytes", n)
	}
	f.remember(s, footprint{min(n, maxSize), s.peak})
	return nil
}

func (f *file) extract(ctx context.Context) error {
	cc, c := f.cc, f.cc.c
	if _, err := os.Stat(f.path); err == nil {
		return nil // a daemon that shares the folder has made it meanwhile
	}
	c.log.Info("extracting PCE in the background", "circuit", cc.ID, "path", f.path)
	err := atomicfile.Write(f.path, func(w io.Writer) error { return cc.extract(ctx, cc.ID, cancellableWriter{ctx, w}) })
	// The same charge now pays for the load, so the extractor's garbage must go first.
	c.reclaimAll()
	return err
}

// cancellableWriter stops an extractor that does not watch its context.
type cancellableWriter struct {
	ctx context.Context
	w   io.Writer
}

func (w cancellableWriter) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.w.Write(p)
}

// report counts, logs and records how an attempt ended, and returns the error for its jobs.
func (f *file) report(ctx context.Context, a *attempt, err error) error {
	cc, c := f.cc, f.cc.c
	took, outgrown := c.engine.Now()-a.start, errors.Is(err, ledger.ErrOutgrown)
	record := trace.Load{Circuit: cc.ID, Kind: traceKinds[f.kind], Extraction: a.extraction, Bytes: a.kept, Start: a.start, Duration: took}
	details := []any{"circuit", cc.ID, "size", size.Format(a.kept), "took", took.Round(time.Millisecond)}
	switch {
	case outgrown && !a.extraction, err != nil && c.closed():
		return err
	case err != nil && ctx.Err() != nil:
		c.log.Info(f.kind.String()+" load cancelled, since its memory is needed", details...)
		return err
	case err != nil && !outgrown:
		if f.fetchAgain(a.sighting, err) {
			return errFetchAgain
		}
		if a.err == nil && a.info != nil && damaged(err) {
			err = f.judge(a.info, err)
			f.publish(sighting{info: a.info, err: err})
		}
		if a.err == nil || !damaged(a.err) { // look has reported that
			f.failed(err)
		}
		record.Err = errorText(err)
	case a.extraction:
		cc.counts.extractions.Add(1)
		c.log.Info("PCE extracted", details...)
	default:
		f.fetchedAgain.Store(false)
		f.counts.loads.observe(took)
		c.log.Info(f.kind.String()+" loaded", details...)
	}
	c.trace.Load().Load(record)
	return err
}

func (r *resident) tryClose(value closer) (closed bool) {
	f, c, at := r.file, r.file.cc.c, r.file.cc.c.engine.Now()
	closed = true // as the ledger takes it, if the loader panics
	r.loaded.Store(false)
	defer func() {
		r.loaded.Store(!closed)
		if c.filesChanged(); closed && !c.closed() {
			f.counts.evictions.Add(1)
			c.trace.Load().Eviction(trace.Eviction{Circuit: f.cc.ID, Kind: traceKinds[f.kind], Bytes: r.from.kept, At: at})
			c.log.Info(f.kind.String()+" evicted", "circuit", f.cc.ID, "size", size.Format(r.from.kept))
		}
	}()
	return value.tryClose()
}
