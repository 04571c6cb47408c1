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

// A resident is one copy of a file in memory. Package evict keeps its value, and calls load, measure and tryClose.
type resident struct {
	ledger.Owner // evict's
	value        func() closer

	file   *file
	entry  *ledger.Entry
	last   attempt // the load that made its value
	loaded atomic.Bool
}

var traceKinds = [...]trace.Kind{engine.SRS: trace.SRS, engine.PCE: trace.PCE}

// Bind implements [engine.Driver].
func (cc *served) Bind(kind engine.Kind, e *ledger.Entry) {
	f := &cc.files[kind]
	r := &resident{file: f, entry: e}
	r.value = evict.Bind(e, &evict.Loader[*file, closer]{Load: r.load, Measure: r.measure, TryClose: r.tryClose}, f)
	r.Owner = e.Owner
	e.Owner = r
	f.current.Store(r)
}

// An attempt is one load or extraction.
type attempt struct {
	ctx        context.Context
	extraction bool
	start      time.Duration
	fileInfo
}

func (r *resident) load(ctx context.Context, f *file) (value closer, err error) {
	c := f.cc.c
	r.last = attempt{ctx: ctx, extraction: f.kind == engine.PCE && c.engine.Extracting(f.cc.Circuit), start: c.engine.Now()}
	read := func() (err error) {
		value, err = r.read(ctx, &r.last)
		return err
	}
	ledger.Guard("loading "+r.entry.Label, read, func(failure error) {
		if failure != nil {
			err = fmt.Errorf("loading the %s: %w", f.kind, f.report(&r.last, failure))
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
	a.fileInfo = f.look()
	if a.err != nil {
		return nil, a.err
	}
	if err := r.entry.Confirm(a.Peak); err != nil {
		return nil, err
	}
	var value closer
	load := func() (err error) {
		value, err = f.loader.load(ctx, a.File)
		return err
	}
	// Beside running work, a later load would only give a bound that is far above what is known.
	var err error
	if a.measurable && (a.Guessed || f.cc.c.engine.Stats().Started == 0) {
		err = f.loadMeasured(&a.fileInfo, load)
	} else {
		err = load()
	}
	return value, err
}

// measure ends a load that has made a value, and returns what to charge for that. If the loader's
// Measure panics or gives a negative size, package evict fails the load and has the value closed.
func (r *resident) measure(value closer) int64 {
	f, a := r.file, &r.last
	if f.loader.measures() {
		defer func() {
			if v := recover(); v != nil {
				_ = f.report(a, &ledger.PanicError{What: "the loader's Measure", Value: v})
				panic(v)
			}
		}()
		n := value.measure()
		if n < 0 {
			_ = f.report(a, fmt.Errorf("its loader's Measure gives a negative size, %d bytes", n))
			return n
		}
		f.noteReport(&a.fileInfo, min(n, maxSize))
	}
	r.loaded.Store(true)
	_ = f.report(a, nil)
	return a.Kept
}

func (f *file) extract(ctx context.Context) error {
	cc, c := f.cc, f.cc.c
	if _, err := os.Stat(f.path); err == nil {
		return nil // a daemon that shares the folder has made it meanwhile
	}
	if err := makeFolderOf(f.path); err != nil {
		return err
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
func (f *file) report(a *attempt, err error) error {
	cc, c := f.cc, f.cc.c
	c.filesChanged()
	c.monitor.afterLoad()
	took, outgrown := c.engine.Now()-a.start, errors.Is(err, ledger.ErrOutgrown)
	record := trace.Load{Circuit: cc.ID, Kind: traceKinds[f.kind], Extraction: a.extraction, Bytes: a.Kept, Start: a.start, Duration: took}
	details := []any{"circuit", cc.ID, "size", size.Format(a.Kept), "took", took.Round(time.Millisecond)}
	switch {
	case outgrown && !a.extraction, err != nil && c.closed():
		return err
	case err != nil && a.ctx.Err() != nil:
		c.log.Info(f.kind.String()+" load cancelled, since its memory is needed", details...)
		return err
	case err != nil && !outgrown:
		if f.fetchAgain(a.fileInfo, err) {
			return errFetchAgain
		}
		if a.err == nil && a.info != nil && damaged(err) {
			err = f.judge(a.info, err)
			f.publish(fileInfo{info: a.info, err: err})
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
	f, c := r.file, r.file.cc.c
	at := c.engine.Now()
	wasLoaded := r.loaded.Swap(false)
	closed = true // The ledger takes it so if the loader panics.
	defer func() {
		r.loaded.Store(wasLoaded && !closed)
		c.filesChanged()
		if wasLoaded && closed && !c.closed() {
			f.counts.evictions.Add(1)
			c.trace.Load().Eviction(trace.Eviction{Circuit: f.cc.ID, Kind: traceKinds[f.kind], Bytes: r.last.Kept, At: at})
			c.log.Info(f.kind.String()+" evicted", "circuit", f.cc.ID, "size", size.Format(r.last.Kept))
		}
	}()
	return value.tryClose()
}
