package admit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sys/binfile"
	"github.com/headroom-go/headroom/pce"
	"github.com/headroom-go/headroom/srs"
)

// A file is a circuit's SRS or PCE on disk.
type file struct {
	cc      *served
	kind    engine.Kind
	path    string
	loader  loader
	stated  int64 // its size in memory, if the config gives one
	looks   boundedCall
	current atomic.Pointer[resident] // the copy that the next job gets
	counts  fileCounts

	fetching     atomic.Bool
	fetchedAgain atomic.Bool // its last load failed, and that had it fetched

	mu       sync.Mutex
	checked  fs.FileInfo // the file as it was when its content was last judged
	damage   error       // what was wrong with it then
	reported adapt.Key   // by the loader's Measure
	problem  error       // why it could not be loaded when last looked at
}

func (f *file) init(cc *served, kind engine.Kind, name string, stated int64, l loader) {
	f.stated = stated
	f.cc = cc
	f.kind = kind
	f.path = cc.c.cfg.path(name)
	f.loader = l
	f.looks.ask = func() error {
		s := f.look()
		if !s.fetchable() {
			return s.err
		}
		return nil
	}
}

func (f *file) isSRS() bool { return f.kind == engine.SRS }

// toLookAt returns the boundedCall that looks at f, or nil if a job would not load it.
func (f *file) toLookAt() *boundedCall {
	if f.path == "" || f.fetching.Load() || f.current.Load().loaded.Load() {
		return nil
	}
	return &f.looks
}

// A fileInfo is one look at a file.
type fileInfo struct {
	File
	info fs.FileInfo
	adapt.Footprint
	measurable bool // nothing states its size, and its circuit is Auto
	canFetch   bool // the loader's answer, kept so that CanFetch is never called under a lock
	err        error
}

func (s *fileInfo) missing() bool { return s.info == nil && errors.Is(s.err, fs.ErrNotExist) }

func (s *fileInfo) fetchable() bool { return s.missing() && s.canFetch }

// look finds whether f could be loaded, and at what size, and tells the engine. It may hang.
func (f *file) look() fileInfo {
	var s fileInfo
	ledger.Guard("the loader's Size", func() error { return f.examine(&s) }, func(err error) {
		s.err = err
		f.mu.Lock()
		f.problem = err
		f.mu.Unlock()
		f.publish(s)
	})
	return s
}

func (f *file) examine(s *fileInfo) (err error) {
	named := func(err error) error { return fmt.Errorf("%s file %q: %w", f.kind, f.path, err) }
	s.canFetch = f.loader.fetches(File{Circuit: f.cc.ID, Path: f.path})
	s.info, err = f.cc.c.fetches.stat(f.path)
	if err != nil {
		return named(err)
	}
	s.File = File{Circuit: f.cc.ID, Path: f.path, Size: s.info.Size()}
	switch {
	case s.info.IsDir():
		s.Size, err = binfile.FolderSize(f.path)
		if err != nil {
			return named(err)
		}
	case !s.info.Mode().IsRegular():
		return named(errors.New("not a regular file"))
	}
	if err := f.check(s.info); err != nil {
		return err
	}
	s.Footprint, s.measurable = f.footprint(s.File)
	if s.Peak < 0 || s.Peak > maxSize {
		return named(fmt.Errorf("its loader gives an impossible size, %d bytes", s.Peak))
	}
	return nil
}

// check reads a file's structure once for each time that it changes. Otherwise a cut download
// would have a good SRS evicted for it at every retry.
func (f *file) check(info fs.FileInfo) error {
	f.mu.Lock()
	known, damage := sameFile(info, f.checked), f.damage
	f.mu.Unlock()
	if known {
		return damage
	}
	err := f.loader.inspect(f.path, info.IsDir())
	if err == nil || damaged(err) {
		err = f.judge(info, err)
		if err != nil {
			f.failed(err)
		}
	}
	return err
}

func damaged(err error) bool { return errors.Is(err, srs.ErrCorrupt) || errors.Is(err, pce.ErrCorrupt) }

// judge remembers what is wrong with the file's content, if anything, and returns the error for its jobs.
func (f *file) judge(info fs.FileInfo, err error) error {
	if err != nil {
		err = fmt.Errorf("the %s file is damaged, and is not tried again until it changes: %w", f.kind, err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.checked = info
	f.damage = err
	f.problem = err
	return err
}

func sameFile(a, b fs.FileInfo) bool {
	return a != nil && b != nil && os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

func (f *file) failed(err error) {
	f.counts.failures.Add(1)
	if log := f.cc.c.log; f.kind == engine.PCE {
		log.Warn("running without the PCE", "circuit", f.cc.ID, "error", err)
	} else {
		log.Error("cannot load the SRS", "circuit", f.cc.ID, "error", err)
	}
}

func (f *file) publish(s fileInfo) {
	source := engine.Nowhere
	if s.err == nil {
		source = engine.File
	} else if s.missing() && f.cc.extract != nil && !s.canFetch {
		source = engine.Extractor
	}
	f.cc.update(func(files *engine.Files) {
		bytes := &files.PCEBytes
		if f.kind == engine.SRS {
			bytes = &files.SRSBytes
			files.HasSRS = s.err == nil
		} else {
			files.PCE = source
		}
		// A file that has failed keeps its last size, so that its jobs are told of the failure and not of a size.
		if s.err == nil {
			*bytes = s.Kept
			files.Scratch[f.kind] = s.Peak - s.Kept
		}
		files.Fetch[f.kind] = s.fetchable()
		if f.isMeasured() && s.err == nil {
			files.MeasureSRS = s.measurable && s.Guessed
			files.MeasuredSRS = s.measurable
			files.KeyFileBytes = s.Size
		}
	})
}
