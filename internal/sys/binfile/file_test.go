package binfile

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func accept(int64, []byte) error { return nil }

func TestScanChecksEachElementOnceAndKeepsItAtItsOffset(t *testing.T) {
	// The width divides neither a step nor a part.
	a := Array{Offset: 5, Len: partBytes/96 + 3000, Width: 96}
	data := make([]byte, a.End())
	_, _ = rand.NewChaCha8([32]byte{}).Read(a.In(data))
	for _, image := range [][]byte{nil, make([]byte, len(data))} {
		var checked atomic.Int64
		tasks := a.InParts(func(first int64, b []byte) error {
			checked.Add(int64(len(b)) / a.Width)
			if !bytes.HasPrefix(a.In(data)[first*a.Width:], b) {
				t.Errorf("wrong bytes from element %d", first)
			}
			return nil
		})
		if err := Scan(t.Context(), bytes.NewReader(data), image, tasks...); err != nil {
			t.Fatal(err)
		}
		if len(tasks) != 2 || checked.Load() != a.Len || image != nil && !bytes.Equal(image, data) {
			t.Errorf("%d tasks checked %d of %d elements, or the copy differs", len(tasks), checked.Load(), a.Len)
		}
	}
}

func TestScanStopsAtTheNextStepWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	a, steps := Array{Len: 4 * stepBytes, Width: 1}, 0
	err := Scan(ctx, bytes.NewReader(make([]byte, a.End())), nil, a.InOrder(func(int64, []byte) error {
		steps++
		cancel()
		return nil
	}))
	if !errors.Is(err, context.Canceled) || steps != 1 {
		t.Errorf("%v after %d steps", err, steps)
	}
}

func TestAFailedCheckIsNotMaskedByTheCancellationItCauses(t *testing.T) {
	a := Array{Len: 4 * stepBytes, Width: 1}
	fail := a.InOrder(func(int64, []byte) error { return io.ErrNoProgress })
	err := Scan(t.Context(), bytes.NewReader(make([]byte, a.End())), nil, a.InOrder(accept), fail, a.InOrder(accept))
	if !errors.Is(err, io.ErrNoProgress) {
		t.Error(err)
	}
}

func TestAFileWrittenToDuringTheReadIsReported(t *testing.T) {
	for name, change := range map[string]func(path string) error{
		"cut":         func(path string) error { return os.Truncate(path, 2) },
		"extended":    func(path string) error { return os.Truncate(path, 20) },
		"overwritten": func(path string) error { return os.WriteFile(path, []byte("other"), 0o600) },
	} {
		path := filepath.Join(t.TempDir(), "file")
		if err := errors.Join(os.WriteFile(path, []byte("first"), 0o600), os.Chtimes(path, time.Time{}, time.Unix(1e9, 0))); err != nil {
			t.Fatal(err)
		}
		err := Use(path, func(f File) error {
			if err := change(path); err != nil {
				t.Fatal(err)
			}
			return Scan(t.Context(), f, nil, Array{Len: f.Size, Width: 1}.InOrder(accept))
		})
		if !errors.Is(err, errChanged) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOnlyRegularFilesAreOpened(t *testing.T) {
	if err := Use(t.TempDir(), nil); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Error(err)
	}
}

func TestAnErrorNamesThePathOnceAndEscaped(t *testing.T) {
	err := Use(filepath.Join(t.TempDir(), "no\u202esuch"), nil)
	if !errors.Is(err, fs.ErrNotExist) || strings.Count(err.Error(), `no\u202esuch`) != 1 || strings.Contains(err.Error(), "\u202e") {
		t.Errorf("%q", err)
	}
}
