package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// appendTo adds text to the file by an Update, and calls between once it has read the file.
func appendTo(t *testing.T, path, text string, between func()) {
	err := Update(path, func() ([]byte, error) {
		data, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		between()
		return append(data, text...), nil
	})
	if err != nil {
		t.Error(err)
	}
}

func wantOnly(t *testing.T, path, content string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != content {
		t.Errorf("the file holds %q (%v), want %q", got, err, content)
	}
	if entries, err := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("the folder holds %v: %v", entries, err)
	}
}

func TestConcurrentUpdatesLoseNoChangeAndEndHoweverSlowTheyAre(t *testing.T) {
	for _, takes := range []time.Duration{0, time.Millisecond, 5 * longestTurn} {
		synctest.Test(t, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "file")
			var writers sync.WaitGroup
			for range 4 {
				writers.Go(func() { appendTo(t, path, "x", func() { time.Sleep(takes) }) })
			}
			writers.Wait()
			wantOnly(t, path, strings.Repeat("x", 4))
		})
	}
}

func TestAWriterThatHangsInMidUpdateLosesItsTurnAndUndoesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "file")
		resume := make(chan struct{})
		go appendTo(t, path, "hung", func() { <-resume })
		synctest.Wait()

		start := time.Now()
		appendTo(t, path, "first ", func() {})
		appendTo(t, path, "second ", func() {})
		if waited := time.Since(start); waited < longestTurn || waited > longestTurn+2*longestPause {
			t.Errorf("two writers waited %v in all", waited)
		}
		close(resume)
		synctest.Wait()
		wantOnly(t, path, "first second hung")
	})
}

func TestAnUpdateThatFailsOrChangesNothingLeavesTheFileAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	appendTo(t, path, "old", func() {})
	for _, want := range []error{nil, fs.ErrInvalid} {
		if err := Update(path, func() ([]byte, error) { return nil, want }); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		wantOnly(t, path, "old")
	}
}
