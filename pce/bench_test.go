package pce

import (
	"testing"

	"github.com/headroom-go/headroom/internal/loadbench"
	"github.com/headroom-go/headroom/internal/synth"
)

func BenchmarkPCELoad(b *testing.B) {
	loadbench.Compare(b, synth.WritePCEFile, func(path string) (*PCE, error) { return Load(b.Context(), path) })
}
