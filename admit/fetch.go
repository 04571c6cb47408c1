package admit

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
)

const (
	// mostFetches bounds how many begin at once, so that a burst of new circuits does not open a download for each.
	mostFetches = 32
	// fetchSlotTime is how long one counts toward that. Those that hang would otherwise stop all others.
	fetchSlotTime = 30 * time.Second
)

// fetches is the files that are being made. It goes by path, since circuits may share a file.
type fetches struct {
	slots *semaphore.Weighted

	mu       sync.Mutex
	claims   map[string]chan struct{} // closed at the end
	underWay map[string]bool          // among those, the files that were indeed missing
	remains  map[string]fs.FileInfo   // what failed fetches left
}

func newFetches() *fetches {
	return &fetches{
		slots:  semaphore.NewWeighted(mostFetches),
		claims: map[string]chan struct{}{}, underWay: map[string]bool{}, remains: map[string]fs.FileInfo{},
	}
}

// incomplete reports whether what is at path must count as missing, so that no job loads half a download.
func (s *fetches) incomplete(path string, info fs.FileInfo) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.underWay[path] || sameFile(info, s.remains[path])
}

// claim waits until no other fetch of path is under way. It returns what the last one left, and the function that ends this one.
func (s *fetches) claim(ctx context.Context, path string) (left fs.FileInfo, end func(left fs.FileInfo), err error) {
	s.mu.Lock()
	for other := s.claims[path]; other != nil; other = s.claims[path] {
		s.mu.Unlock()
		select {
		case <-other:
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
		s.mu.Lock()
	}
	defer s.mu.Unlock()
	s.claims[path] = make(chan struct{})
	return s.remains[path], func(left fs.FileInfo) {
		s.mu.Lock()
		defer s.mu.Unlock()
		close(s.claims[path])
		delete(s.claims, path)
		delete(s.underWay, path)
		if delete(s.remains, path); left != nil {
			s.remains[path] = left
		}
	}, nil
}

// run has fetch make the file at path, unless it has appeared meanwhile.
func (s *fetches) run(ctx context.Context, path string, fetch func() error) error {
	if err := s.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	freeSlot := sync.OnceFunc(func() { s.slots.Release(1) })
	defer freeSlot()
	defer time.AfterFunc(fetchSlotTime, freeSlot).Stop()

	left, end, err := s.claim(ctx, path)
	if err != nil {
		return err
	}
	whole := false
	defer func() { // also if fetch panics
		if left = nil; !whole {
			left, _ = os.Stat(path) // nil if there is nothing
		}
		end(left)
	}()
	if info, statErr := os.Stat(path); statErr != nil || sameFile(info, left) {
		s.mu.Lock()
		s.underWay[path] = true
		s.mu.Unlock()
		err = fetch()
	}
	whole = err == nil
	return err
}

// Fetch implements [engine.Driver].
func (cc *served) Fetch(kind engine.Kind) {
	f, c := &cc.files[kind], cc.c
	start := c.engine.Now()
	f.fetching.Store(true)
	ledger.Guard("the loader's Fetch", func() error {
		return c.fetches.run(cc.ctx, f.path, func() error { return f.loader.fetch(cc.ctx, File{Circuit: cc.ID, Path: f.path}) })
	}, func(err error) {
		if err == nil {
			err = f.look().err
		}
		if err != nil {
			err = fmt.Errorf("fetching the %s: %w", kind, err)
		}
		if cc.ctx.Err() == nil && err != nil {
			f.failed(err)
		} else if err == nil {
			c.log.Info(kind.String()+" fetched", "circuit", cc.ID, "path", f.path, "took", (c.engine.Now() - start).Round(time.Millisecond))
		}
		f.fetching.Store(false)
		c.engine.Fetched(cc.Circuit, kind, err)
	})
}
