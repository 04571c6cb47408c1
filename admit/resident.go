package admit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/atomicfile"
	"github.com/headroom-go/headroom/internal/trace"
	"github.com/headroom-go/headroom/pce"
)

// A resident is a circuit's SRS or PCE: its file, its value while loaded, and the owner of its ledger entry.
type resident struct {
	cc       *served
	kind     trace.Kind
	path     string
	estimate int64 // its size while it has no file
	loader   loader
	entry    *ledger.Entry

	// Written only while the entry is loading or leaving, read only under a pin.
	value closer
	bytes int64

	loaded atomic.Bool
	counts residentCounts
}

func (r *resident) init(cc *served, kind trace.Kind, file string, estimate int64, l loader) {
	r.cc, r.kind, r.path, r.estimate, r.loader = cc, kind, cc.c.cfg.path(file), estimate, l
}

func (r *resident) name() string { return strings.ToUpper(string(r.kind)) }

// probed is one look at a file.
type probed struct {
	done  bool
	info  fs.FileInfo
	file  File
	bytes int64 // what its value would take
	err   error
}

func (r *resident) probe() probed {
	p := probed{done: true, bytes: r.estimate}
	if p.info, p.err = os.Stat(r.path); p.err != nil {
		p.err = fmt.Errorf("%s file %q: %w", r.name(), r.path, errors.Unwrap(p.err))
		return p
	}
	p.file = File{Circuit: r.cc.ID, Path: r.path, Size: p.info.Size()}
	ledger.Guard("the loader's Size", func() error {
		if !p.info.Mode().IsRegular() {
			return errors.New("not a regular file")
		}
		n := r.loader.size(p.file)
		if n < 0 || n > maxSize {
			return fmt.Errorf("its loader gives an impossible size, %d bytes", n)
		}
		p.bytes = n
		return nil
	}, func(err error) {
		if err != nil {
			p.err = fmt.Errorf("%s file %q: %w", r.name(), r.path, err)
		}
	})
	return p
}

func sameFile(a, b fs.FileInfo) bool {
	return a != nil && b != nil && os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// Load implements [ledger.Owner].
func (r *resident) Load(how ledger.Load) {
	c := r.cc.c
	job := load{resident: r, Load: how, start: c.engine.Now()}
	ledger.Guard("loading "+r.entry.Label, func() error { return job.run(c.engine.Context()) }, func(err error) {
		job.report(err)
		if r.kind == trace.PCE {
			job.judgePCE(err)
		}
		c.limitHeap()
		if err != nil {
			err = fmt.Errorf("loading the %s: %w", r.name(), err)
		}
		c.engine.Finish(r.entry, err)
	})
}

// A load is one attempt to bring a resident into memory.
type load struct {
	*resident
	ledger.Load
	start time.Duration
	probed
}

func (l *load) run(ctx context.Context) error {
	c := l.cc.c
	if l.Build {
		if err := l.extract(ctx); err != nil {
			return err
		}
	} else if !l.Urgent {
		if err := c.loads.Acquire(ctx, 1); err != nil {
			return err
		}
		defer c.loads.Release(1)
		l.start = c.engine.Now()
	}
	// The file may have changed since the charge was made, and nothing is allocated uncharged.
	if l.probed = l.probe(); l.err != nil {
		return l.err
	}
	l.cc.update(func(f *engine.Files) {
		if l.kind == trace.SRS {
			f.SRSBytes = l.probed.bytes
		} else {
			f.PCEBytes, f.PCE = l.probed.bytes, engine.File
		}
	})
	if !c.engine.Refit(l.entry, l.probed.bytes) {
		return ledger.ErrOutgrown
	}
	value, err := l.loader.load(ctx, l.file)
	if err != nil {
		return err
	}
	l.value, l.resident.bytes = value, l.probed.bytes
	l.loaded.Store(true)
	return nil
}

func (l *load) extract(ctx context.Context) error {
	c := l.cc.c
	if _, err := os.Stat(l.path); err == nil {
		return nil // a daemon that shares the folder has made it meanwhile
	}
	c.log.Info("extracting PCE in the background", "circuit", l.cc.ID, "path", l.path)
	err := atomicfile.Write(l.path, func(w io.Writer) error {
		return l.cc.extract(ctx, l.cc.ID, cancellableWriter{ctx, w})
	})
	// The same charge now pays for the load, so the extractor's garbage must go first.
	c.heap.Collect(c.total.Load(), c.total.Load())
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

// judgePCE decides when a PCE that failed is tried again. Until the next job at least, none uses it.
func (l *load) judgePCE(err error) {
	cc := l.cc
	// Unwrapping runs the user's code, so it is done outside the lock.
	fine, corrupt := err == nil || errors.Is(err, ledger.ErrOutgrown), errors.Is(err, pce.ErrCorrupt)
	cc.update(func(f *engine.Files) {
		switch {
		case fine:
			cc.failures = 0
			return
		case corrupt && l.info != nil:
			cc.corrupt = l.info
		default:
			cc.failures++
			cc.restUntil = cc.c.engine.Now() + pceRest
		}
		f.PCE = engine.Nowhere
	})
}

func (l *load) report(err error) {
	c := l.cc.c
	if errors.Is(err, ledger.ErrOutgrown) && !l.Build || err != nil && c.engine.Context().Err() != nil {
		return
	}
	took := c.engine.Now() - l.start
	record := trace.Load{Circuit: l.cc.ID, Kind: l.kind, Extraction: l.Build, Bytes: l.probed.bytes, Start: l.start, Duration: took}
	log := c.log.With("circuit", l.cc.ID)
	switch {
	case err != nil && !errors.Is(err, ledger.ErrOutgrown):
		record.Err = errorText(err)
		l.counts.failures.Add(1)
		if l.kind == trace.PCE {
			log.Warn("running without the PCE", "error", err)
		} else {
			log.Error("cannot load the SRS", "error", err)
		}
	case l.Build:
		l.cc.counts.extractions.Add(1)
		log.Info("PCE extracted", "size", size.Format(l.probed.bytes), "took", took.Round(time.Millisecond))
	default:
		l.counts.loads.observe(took)
		log.Info(l.name()+" loaded", "size", size.Format(l.probed.bytes), "took", took.Round(time.Millisecond))
	}
	c.trace.Load().Load(record)
}

// Evict implements [ledger.Owner]. It has no lock to miss: pins alone guard the value.
func (r *resident) Evict() bool {
	c, value := r.cc.c, r.value
	r.value = nil
	r.loaded.Store(false)
	defer c.limitHeap()
	if c.engine.Context().Err() == nil {
		r.counts.evictions.Add(1)
		c.trace.Load().Eviction(trace.Eviction{Circuit: r.cc.ID, Kind: r.kind, Bytes: r.bytes, At: c.engine.Now()})
		defer c.log.Info(r.name()+" evicted", "circuit", r.cc.ID, "size", size.Format(r.bytes))
	}
	value.close()
	return true
}
