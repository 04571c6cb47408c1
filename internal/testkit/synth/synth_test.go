package synth_test

import (
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/headroom-go/headroom/internal/testkit/synth"
	"github.com/headroom-go/headroom/pce"
	"github.com/headroom-go/headroom/srs"
)

func TestFilesAreValidAndJustUnderTheSizeAskedFor(t *testing.T) {
	dir := t.TempDir()
	for size := int64(1080); size < 8<<20; size += size/5 + 1 {
		path := filepath.Join(dir, "file.params")
		if err := synth.WriteSRS(path, size); err != nil {
			t.Fatal(err)
		}
		key, err := srs.Verify(t.Context(), path)
		if err != nil || key.Size > size || key.Size <= size-96 || key.BG1 != key.BG2 || key.H&(key.H+1) != 0 {
			t.Errorf("SRS of %d: %+v, %v", size, key, err)
		}
		path = filepath.Join(dir, "pce.bin")
		if err := synth.WritePCEFile(path, size); err != nil {
			t.Fatal(err)
		}
		if info, err := pce.Verify(t.Context(), path); err != nil || info.Size > size || info.Size <= size-36 {
			t.Errorf("PCE of %d: %+v, %v", size, info, err)
		}
	}
}

func TestAnImpossibleSizeIsAnErrorAndLeavesNoFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for _, size := range []int64{-1, 0, 300, math.MaxInt64} {
		if synth.WriteSRS(path, size) == nil || synth.WritePCEFile(path, size) == nil {
			t.Errorf("size %d was accepted", size)
		}
		if _, err := os.Stat(path); err == nil {
			t.Errorf("size %d left a file", size)
		}
	}
}

func TestALargePCEIsStreamed(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	if err := synth.WritePCE(io.Discard, 64<<20); err != nil {
		t.Fatal(err)
	}
	runtime.ReadMemStats(&after)
	if n := after.TotalAlloc - before.TotalAlloc; n > 512<<10 {
		t.Errorf("%d bytes were allocated", n)
	}
}
