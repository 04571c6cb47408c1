package srs

import (
	"testing"

	"github.com/headroom-go/headroom/internal/loadbench"
	"github.com/headroom-go/headroom/internal/synth"
)

func BenchmarkSRSLoad(b *testing.B) {
	loadbench.Compare(b, synth.WriteSRS, func(path string) (*SRS, error) { return Load(b.Context(), path) })
}
