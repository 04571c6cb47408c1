//go:build unix

package recovery

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/headroom-go/headroom/internal/sys/timeout"
)

func TestAStateFileIsKeptWhereItsLinkPoints(t *testing.T) {
	link, file := filepath.Join(t.TempDir(), "state.json"), filepath.Join(t.TempDir(), "new folder", "real.json")
	if err := os.Symlink(file, link); err != nil {
		t.Fatal(err)
	}
	restart := func(want string) {
		t.Helper()
		k, err := Open(link, quiet)
		if err != nil {
			t.Fatal(err)
		}
		k.Close()
		data, err := os.ReadFile(file)
		if _, linkErr := os.Readlink(link); errors.Join(err, linkErr) != nil || !strings.Contains(string(data), want) {
			t.Fatalf("the file holds %q (%v, %v), want %s", data, err, linkErr, want)
		}
	}
	restart(`"deaths":0`)
	for _, step := range [][2]string{{`{"version":1,"working":true}`, `"deaths":1`}, {"junk", `"deaths":0`}} {
		if err := os.WriteFile(file, []byte(step[0]), 0o600); err != nil {
			t.Fatal(err)
		}
		restart(step[1])
	}
	if kept, err := os.ReadFile(file + ".damaged"); string(kept) != "junk" {
		t.Errorf("the damaged file is kept as %q: %v", kept, err)
	}
}

func TestAStateFileThatIsNoRegularFileIsAnError(t *testing.T) {
	dir := t.TempDir()
	pipe, link := filepath.Join(dir, "pipe"), filepath.Join(dir, "link")
	if err := errors.Join(unix.Mkfifo(pipe, 0o600), os.Symlink(pipe, link)); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{pipe, link, dir} {
		if _, err := Open(path, quiet); err == nil || !strings.Contains(err.Error(), "not a regular file") {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestAStateFileOnAStuckMountIsAWarning(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.json")
	// Leave a call behind on the path, as a read of a dead mount does.
	_, _ = timeout.File(path, 0, func() (int, error) {
		<-t.Context().Done()
		return 0, nil
	})
	var log strings.Builder
	if k, err := Open(path, slog.New(slog.NewTextHandler(&log, nil))); k != nil || err != nil || !strings.Contains(log.String(), "does not answer") {
		t.Errorf("got %v, %v, and the log %q", k, err, &log)
	}
}
