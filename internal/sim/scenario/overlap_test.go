package scenario

import (
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
)

func TestGPUsAreCountedByOverlapButNotByHandovers(t *testing.T) {
	for want, step := range map[int]time.Duration{1: 98, 2: 50, 4: 25} {
		var spans []span
		for i := range time.Duration(50) {
			spans = append(spans, span{i * step, i*step + 100})
		}
		if got := devices(spans, nil); got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	}
}

func TestStalledReleasesAreNoSecondGPUWhilePartitionsQueue(t *testing.T) {
	var proofs, waits []span
	for i := range time.Duration(50) {
		proofs, waits = append(proofs, span{i * 100, i*100 + 100}), append(waits, span{0, i * 100})
		if i%10 == 0 {
			proofs[i].to += 90
		}
	}
	if queued, free := devices(proofs, waits), devices(proofs, nil); queued != 1 || free != 2 {
		t.Errorf("got %d with a queue and %d without, want 1 and 2", queued, free)
	}
}

func TestContentionIsNotFittedToNoise(t *testing.T) {
	// Pairs and single ones take the same time on average, but vary far more than any contention would explain.
	var spans []span
	for i := range time.Duration(30) {
		from, length := i*1000, 100+i*37%200
		if spans = append(spans, span{from, from + length}); i%2 == 0 {
			spans = append(spans, span{from, from + 400 - length})
		}
	}
	if got, ok := fitContention(spans, make([]int, len(spans)), engine.Contention); ok || got != engine.Contention {
		t.Errorf("got %v", got)
	}
}
