//go:build unix

package atomicfile

import (
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAFullDiskLeavesOnlyTheOldFile(t *testing.T) {
	path := os.Getenv(childPathVar)
	if path == "" {
		path = oldFile(t)
		if out, err := child(t, path).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		expect(t, path, "old", 0)
		return
	}
	var limit unix.Rlimit
	if err := errors.Join(unix.Getrlimit(unix.RLIMIT_FSIZE, &limit),
		unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 100, Max: limit.Max})); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Setrlimit(unix.RLIMIT_FSIZE, &limit) }() // for the coverage files
	for name, fill := range map[string]func(io.Writer) error{
		"while filling":     content(large),
		"at the last flush": content(large[:101]),
		"ignored by fill":   func(w io.Writer) error { _ = content(large)(w); return nil },
	} {
		if err := Write(path, fill); !errors.Is(err, unix.EFBIG) {
			t.Errorf("%s: %v", name, err)
		}
		expect(t, path, "old", 0)
	}
}

func TestRacingWritersAndCleanersAllSucceed(t *testing.T) {
	path := oldFile(t)
	done := make(chan struct{})
	var writers, cleaner sync.WaitGroup
	cleaner.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				if err := Clean(path); err != nil {
					t.Error(err)
				}
			}
		}
	})
	for _, letter := range []string{"a", "b", "c", "d"} {
		writers.Go(func() {
			for range 20 {
				if err := Write(path, content(strings.Repeat(letter, 5000))); err != nil {
					t.Error(err)
				}
				if got, err := os.ReadFile(path); err != nil || len(got) == 0 || string(got) != strings.Repeat(string(got[:1]), 5000) {
					t.Errorf("read %d bytes that no one writer wrote: %v", len(got), err)
				}
			}
		})
	}
	writers.Wait()
	close(done)
	cleaner.Wait()
	if err := Write(path, content("last")); err != nil {
		t.Fatal(err)
	}
	expect(t, path, "last", 0)
}
