//go:build unix

package srs

import (
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAPipeThatNobodyWritesIsAnErrorAsManifestOrParameters(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := unix.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadManifest(pipe); err == nil || !strings.Contains(err.Error(), pipe) {
		t.Errorf("ReadManifest: %v", err)
	}
	if _, err := Inspect(pipe); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("Inspect: %v", err)
	}
}
