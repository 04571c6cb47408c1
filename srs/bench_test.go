package srs

import (
	"testing"

	"github.com/headroom-go/headroom/internal/testkit/loadbench"
	"github.com/headroom-go/headroom/internal/testkit/synth"
)

func BenchmarkSRSLoad(b *testing.B) {
	loadbench.Compare(b, synth.WriteSRS, func(path string) (*SRS, error) { return Load(b.Context(), path) })
}
