package admit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/pce"
	"github.com/headroom-go/headroom/srs"
)

// A file is a circuit's SRS or PCE on disk.
type file struct {
	cc      *served
	kind    engine.Kind
	path    string
	loader  loader
	looks   inquiry
	current atomic.Pointer[resident] // the copy that the next job gets
	counts  fileCounts

	mu      sync.Mutex
	checked fs.FileInfo // the file as it was when its content was last judged
	damage  error       // what was wrong with it then
	problem error       // why it could not be loaded when last looked at
}

func (f *file) init(cc *served, kind engine.Kind, name string, l loader) {
	f.cc, f.kind, f.path, f.loader = cc, kind, cc.c.cfg.path(name), l
	f.looks.ask = func() error { return f.look().err }
}

// toLookAt returns the inquiry that looks at f, or nil if a job would not load it.
func (f *file) toLookAt() *inquiry {
	if f.path == "" || f.current.Load().loaded.Load() {
		return nil
	}
	return &f.looks
}

// A sighting is one look at a file.
type sighting struct {
	File
	info  fs.FileInfo
	bytes int64 // what its value would take
	err   error
}

// look finds whether f could be loaded, and at what size, and tells the engine. It may hang.
func (f *file) look() sighting {
	var s sighting
	ledger.Guard("the loader's Size", func() error { return f.examine(&s) }, func(err error) {
		s.err = err
		f.mu.Lock()
		f.problem = err
		f.mu.Unlock()
		f.publish(s)
	})
	return s
}

func (f *file) examine(s *sighting) (err error) {
	named := func(err error) error { return fmt.Errorf("%s file %q: %w", f.kind, f.path, err) }
	if s.info, err = os.Stat(f.path); err != nil {
		return named(errors.Unwrap(err))
	}
	if !s.info.Mode().IsRegular() {
		return named(errors.New("not a regular file"))
	}
	if err := f.check(s.info); err != nil {
		return err
	}
	s.File = File{Circuit: f.cc.ID, Path: f.path, Size: s.info.Size()}
	n := f.loader.size(s.File)
	if n < 0 || n > maxSize {
		return named(fmt.Errorf("its loader gives an impossible size, %d bytes", n))
	}
	s.bytes = n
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
	err := f.loader.inspect(f.path)
	if err == nil || damaged(err) {
		if err = f.judge(info, err); err != nil {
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
	f.checked, f.damage, f.problem = info, err, err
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

func (f *file) publish(s sighting) {
	source := engine.Nowhere
	if s.err == nil {
		source = engine.File
	} else if s.info == nil && errors.Is(s.err, fs.ErrNotExist) && f.cc.extract != nil {
		source = engine.Extractor
	}
	f.cc.update(func(files *engine.Files) {
		bytes := &files.PCEBytes
		if f.kind == engine.SRS {
			bytes, files.HasSRS = &files.SRSBytes, s.err == nil
		} else {
			files.PCE = source
		}
		// A file that has failed keeps its last size, so that its jobs are told of the failure and not of a size.
		if s.err == nil {
			*bytes = s.bytes
		}
	})
}
