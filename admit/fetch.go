package admit

import (
	"fmt"
	"os"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/ledger"
)

// mostFetches bounds the fetches under way, so that a burst of new circuits does not open a download for each.
const mostFetches = 32

// Fetch implements [engine.Driver].
func (cc *served) Fetch(kind engine.Kind) {
	f, c := &cc.files[kind], cc.c
	start := c.engine.Now()
	f.fetching.Store(true)
	ledger.Guard("the loader's Fetch", f.fetch, func(err error) {
		if err == nil {
			err = f.look().err
		} else {
			f.noteRemains()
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

func (f *file) fetch() error {
	cc := f.cc
	if err := cc.c.fetches.Acquire(cc.ctx, 1); err != nil {
		return err
	}
	defer cc.c.fetches.Release(1)
	if !f.fetchable(f.look()) {
		return nil // it has appeared meanwhile
	}
	f.mu.Lock()
	f.remains = nil
	f.mu.Unlock()
	return f.loader.fetch(cc.ctx, File{Circuit: cc.ID, Path: f.path})
}

// noteRemains has whatever a failed fetch left at the path count as missing, so that no job loads half a download.
func (f *file) noteRemains() {
	info, _ := os.Stat(f.path) // nil if there is nothing
	f.mu.Lock()
	defer f.mu.Unlock()
	f.remains = info
}
