package main

import (
	"context"
	"hash/crc32"
	"sync"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/srs"
)

const (
	guardedCircuit = porep
	verifyTime     = 300 * time.Millisecond
)

// A guardedSRS is the daemon's own lock on an SRS that it goes on reading after a grant
// is released. The controller sees that SRS as idle, and may want its room at any moment.
type guardedSRS struct{ mu sync.RWMutex }

// loader frees the SRS only while no one reads it.
func (s *guardedSRS) loader() *admit.Loader[*srs.SRS] {
	return &admit.Loader[*srs.SRS]{
		Load: func(ctx context.Context, f admit.File) (*srs.SRS, error) { return srs.Load(ctx, f.Path) },
		TryClose: func(key *srs.SRS) bool {
			if !s.mu.TryLock() {
				return false // a miss: the SRS stays usable and charged, and the controller asks again
			}
			defer s.mu.Unlock()
			_ = key.Close() // it fails only for memory that was never mapped
			return true
		},
	}
}

// verifyLater checks a proof in the background, so that its working set can go to the next partition.
// Call it while the grant still pins key: the lock then takes over with no gap.
func (s *guardedSRS) verifyLater(key *srs.SRS) {
	s.mu.RLock()
	time.AfterFunc(verifyTime, func() {
		defer s.mu.RUnlock()
		crc32.ChecksumIEEE(key.Bytes()[:64]) // stands in for a verifier, which reads the start of the SRS
	})
}
