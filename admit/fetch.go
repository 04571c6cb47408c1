package admit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
)

// fetches is the files that are being made. It goes by path, since circuits may share a file.
type fetches struct {
	ended atomic.Int64 // how many have

	mu       sync.Mutex
	claims   map[string]chan struct{} // closed at the end
	underWay map[string]bool          // among those, the files that were indeed missing
	unusable map[string]fs.FileInfo   // what a failed fetch left, or a load found damaged
}

func newFetches() *fetches {
	return &fetches{
		claims:   map[string]chan struct{}{},
		underWay: map[string]bool{},
		unusable: map[string]fs.FileInfo{},
	}
}

var errIncomplete = fmt.Errorf("it is damaged, or only part of it has been fetched: %w", fs.ErrNotExist)

// stat is os.Stat, except that a file counts as missing while it is fetched or unusable.
// So no job loads half a download.
func (s *fetches) stat(path string) (fs.FileInfo, error) {
	for {
		ended := s.ended.Load()
		info, err := os.Stat(path)
		if err != nil {
			return nil, errors.Unwrap(err) // The caller names the path.
		}
		s.mu.Lock()
		incomplete := s.underWay[path] || sameFile(info, s.unusable[path])
		s.mu.Unlock()
		if incomplete {
			return nil, errIncomplete
		}
		// If a fetch has ended meanwhile, info may have the size of its first part.
		if s.ended.Load() == ended {
			return info, nil
		}
	}
}

// discard makes a damaged file count as missing, unless it has been replaced meanwhile.
// The file stays where it is, since it is the user's.
func (s *fetches) discard(path string, damaged fs.FileInfo) {
	now, _ := os.Stat(path) // nil if there is nothing
	if !sameFile(now, damaged) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unusable[path] = damaged
}

// claim waits until no other fetch of path is under way. The caller must then call end.
func (s *fetches) claim(ctx context.Context, path string) error {
	for {
		s.mu.Lock()
		other, taken := s.claims[path]
		if !taken {
			s.claims[path] = make(chan struct{})
		}
		s.mu.Unlock()
		if !taken {
			return nil
		}
		select {
		case <-other:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// end gives up the claim on path. What a fetch that failed has left there counts as missing.
func (s *fetches) end(path string, failed bool) {
	var left fs.FileInfo
	if failed {
		left, _ = os.Stat(path) // nil if there is nothing
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended.Add(1)
	close(s.claims[path])
	delete(s.claims, path)
	delete(s.underWay, path)
	delete(s.unusable, path)
	if left != nil {
		s.unusable[path] = left
	}
}

// run has fetch make the file at path, unless it has appeared meanwhile.
func (s *fetches) run(ctx context.Context, path string, fetch func() error) error {
	if err := s.claim(ctx, path); err != nil {
		return err
	}
	failed := true // also if fetch panics
	defer func() { s.end(path, failed) }()
	if _, err := s.stat(path); err != nil {
		s.mu.Lock()
		s.underWay[path] = true
		s.mu.Unlock()
		if err := makeFolderOf(path); err != nil {
			return err
		}
		if err := fetch(); err != nil {
			return err
		}
	}
	failed = false
	return nil
}

// makeFolderOf is for a fresh machine, which has no folder of keys yet.
func makeFolderOf(path string) error { return os.MkdirAll(filepath.Dir(path), 0o777) }

// Fetch implements [engine.Driver].
func (cc *served) Fetch(kind engine.Kind) {
	c := cc.c
	f := &cc.files[kind]
	start := c.engine.Now()
	ctx := withValues(cc.ctx, c.engine.FetchContext(cc.Circuit, kind))
	fetch := func() error { return f.loader.fetch(ctx, File{Circuit: cc.ID, Path: f.path}) }
	f.fetching.Store(true)
	ledger.Guard("the loader's Fetch", func() error {
		return c.fetches.run(cc.ctx, f.path, fetch)
	}, func(err error) {
		f.fetched(start, err)
	})
}

// fetched reports how a fetch ended, to the log and to the engine.
func (f *file) fetched(start time.Duration, err error) {
	cc := f.cc
	c := cc.c
	if err == nil {
		err = f.look().err
	}
	if err != nil {
		err = fmt.Errorf("fetching the %s: %w", f.kind, err)
	}
	switch {
	case err == nil:
		took := c.engine.Now() - start
		c.log.Info(f.kind.String()+" fetched", "circuit", cc.ID, "path", f.path, "took", took.Round(time.Millisecond))
	case cc.ctx.Err() == nil:
		f.failed(err)
	}
	f.fetching.Store(false)
	c.engine.Fetched(cc.Circuit, f.kind, err)
}

// errFetchAgain ends a load whose file is to be fetched. Its jobs keep their places, as
// they do after a load that outgrew its charge.
var errFetchAgain = fmt.Errorf("the file is to be fetched again: %w", ledger.ErrOutgrown)

// fetchAgain has the file of a failed load fetched, if it has gone or is damaged, and reports whether it did.
// It does not do so twice in a row: a source that is itself damaged would be downloaded for ever.
func (f *file) fetchAgain(loaded fileInfo, failure error) bool {
	if f.fetchedAgain.Swap(false) || !loaded.canFetch {
		return false
	}
	switch {
	case damaged(failure):
		f.cc.c.fetches.discard(f.path, loaded.info)
	case !errors.Is(failure, fs.ErrNotExist):
		return false
	}
	now := f.look()
	replaced := now.err == nil && !sameFile(now.info, loaded.info) // perhaps for a circuit that shares it
	if !now.fetchable() && !replaced {
		return false
	}
	f.fetchedAgain.Store(true)
	f.counts.failures.Add(1)
	f.cc.c.log.Warn(f.kind.String()+" is to be fetched again", "circuit", f.cc.ID, "error", failure)
	return true
}
