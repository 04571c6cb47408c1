package pce

import (
	"testing"

	"github.com/headroom-go/headroom/internal/testkit/loadbench"
	"github.com/headroom-go/headroom/internal/testkit/synth"
)

func BenchmarkPCELoad(b *testing.B) {
	loadbench.Compare(b, synth.WritePCEFile, func(path string) (*PCE, error) { return Load(b.Context(), path) })
}
