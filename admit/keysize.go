package admit

import (
	"sync"
	"time"

	"github.com/headroom-go/headroom/internal/adapt"
	"github.com/headroom-go/headroom/internal/recovery"
)

// A footprint is what a file's value takes in memory, once loaded and at the most while it loads.
type footprint struct{ kept, peak int64 }

// footprint returns what is known of the file's, and whether that is only a guess that a load should replace.
func (f *file) footprint(on File) (_ footprint, measure bool) {
	stated, sized := f.loader.size(on)
	if !sized && f.stated > 0 {
		stated, sized = f.stated, true
	}
	f.mu.Lock()
	seen := f.measured
	f.mu.Unlock()
	switch {
	case seen.FileBytes != on.Size || seen == recovery.Key{}:
		return footprint{stated, stated}, !sized && f.measuresLoads()
	case sized && f.loader.measures():
		return footprint{seen.Bytes, max(stated, seen.Bytes)}, false
	case sized:
		return footprint{stated, stated}, false
	}
	return footprint{seen.Bytes, max(seen.Peak, seen.Bytes)}, false
}

// remember notes what a load was measured at.
func (f *file) remember(s *sighting, m footprint) {
	s.footprint, s.measure = footprint{m.kept, max(m.kept, m.peak)}, false
	key := recovery.Key{FileBytes: s.Size, Bytes: s.kept, Peak: s.peak}
	f.mu.Lock()
	f.measured = key
	f.mu.Unlock()
	if f.isSRS() {
		f.cc.c.keeper.RememberKey(f.cc.ID, key)
	}
	f.publish(*s)
}

// measureLoad runs load, and returns how far the process grew. It returns false if other work ran meanwhile.
func (m *monitor) measureLoad(load func()) (grown footprint, ok bool) {
	c := m.c
	c.reclaimAll() // or the load would reuse the garbage of a fetch or of earlier work, and seem to take nothing
	before := c.engine.Stats()
	base, err := m.resident()
	peak := base
	read := func() int64 {
		n, _ := m.resident() // a failure reads as no growth
		peak = max(peak, n)
		return n
	}
	var sampler sync.WaitGroup
	loaded := make(chan struct{})
	sampler.Go(func() {
		for start := time.Now(); ; read() {
			select {
			case <-loaded:
				return
			case <-time.After(min(max(time.Since(start)/32, adapt.Fastest), adapt.Busy)):
			}
		}
	})
	func() {
		defer sampler.Wait()
		defer close(loaded)
		load()
	}()
	read()
	c.reclaimAll()
	kept, after := read(), c.engine.Stats()
	alone := before.Partitions+after.Partitions == 0 && before.Loading+after.Loading == 2 && after.Credits == before.Credits
	return footprint{max(kept-base, 0), peak - base}, alone && err == nil
}

// A guess is how much to make room for before a circuit has been measured: what the one with the largest key
// needed, in proportion. A tiny circuit's need is mostly overhead, and scaled up it would evict every other key.
type guess struct {
	mu         sync.Mutex
	largestKey int64
	perKeyByte float64
	workingSet int64 // the largest of a circuit with no key
}

func (g *guess) note(keyFileBytes, needed int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if keyFileBytes == 0 {
		g.workingSet = max(g.workingSet, needed)
	} else if keyFileBytes >= g.largestKey {
		g.largestKey, g.perKeyByte = keyFileBytes, float64(needed)/float64(keyFileBytes)
	}
}

// needed is for the key and one partition.
func (g *guess) needed(keyFileBytes int64) int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	if keyFileBytes > 0 {
		return int64(min(g.perKeyByte*float64(keyFileBytes), maxSize))
	}
	return g.workingSet
}
