//go:build unix

package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAWriteGoesThroughSymbolicLinks(t *testing.T) {
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	if err := errors.Join(os.MkdirAll(at("volume/data"), 0o755), os.Mkdir(at("volume/etc"), 0o755),
		os.Symlink("volume/etc", at("etc")), os.Symlink("../data/file", at("etc/second")), os.Symlink(at("etc/second"), at("first"))); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"created", "replaced"} {
		if err := Write(at("first"), content(want)); err != nil {
			t.Fatal(err)
		}
		expect(t, at("volume/data/file"), want, 0)
	}
}

func TestAPipeOrALoopOfLinksIsRefusedAndKept(t *testing.T) {
	pipe, loop := filepath.Join(t.TempDir(), "pipe"), filepath.Join(t.TempDir(), "loop")
	if err := errors.Join(unix.Mkfifo(pipe, 0o600), os.Symlink("loop", loop)); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{pipe: "not a regular file", loop: "symbolic links"} {
		if err := Write(path, content("x")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if info, err := os.Lstat(path); err != nil || info.Mode()&fs.ModeType == 0 {
			t.Errorf("%s was replaced: %v", path, err)
		}
	}
}
