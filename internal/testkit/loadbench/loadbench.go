// Package loadbench times a loader against os.ReadFile, for the benchmarks of
// srs and pce.
package loadbench

import (
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"testing"
)

const fileBytes = 1 << 30

// Compare runs the sub-benchmarks impl=peer and impl=headroom on a 1 GiB file in
// the page cache.
//
// A daemon loads a file into memory that it does not hold yet. So each side gives
// its memory back to the kernel between loads, outside the timing, and both pay
// for fresh pages. Otherwise os.ReadFile would refill the last iteration's buffer.
func Compare[T io.Closer](b *testing.B, write func(path string, bytes int64) error, load func(path string) (T, error)) {
	path := filepath.Join(b.TempDir(), "file")
	if err := write(path, fileBytes); err != nil {
		b.Fatal(err)
	}
	// Otherwise the kernel would write the file out during whichever side runs then.
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		b.Fatal(err)
	}
	defer f.Close()
	if err := f.Sync(); err != nil {
		b.Fatal(err)
	}

	b.Run("impl=peer", func(b *testing.B) {
		measure(b, func() ([]byte, error) { return os.ReadFile(path) }, func([]byte) error { return nil })
	})
	b.Run("impl=headroom", func(b *testing.B) {
		measure(b, func() (T, error) { return load(path) }, T.Close)
	})
}

func measure[T any](b *testing.B, load func() (T, error), free func(T) error) {
	once := func() error {
		v, err := load()
		b.StopTimer()
		if err != nil {
			return err
		}
		return free(v)
	}
	b.SetBytes(fileBytes)
	for b.Loop() {
		if err := once(); err != nil {
			b.Fatal(err)
		}
		debug.FreeOSMemory()
		b.StartTimer()
	}
}
