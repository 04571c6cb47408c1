package atomicfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const childPathVar = "ATOMICFILE_TEST_PATH"

// child returns a command that runs the calling test again, with childPathVar set.
func child(t *testing.T, path string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childPathVar+"="+path, "GORACE=atexit_sleep_ms=0")
	return cmd
}

func content(s string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, s)
		return err
	}
}

func oldFile(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "pce[1].bin")
	if err := Write(path, content("old")); err != nil {
		t.Fatal(err)
	}
	return path
}

// expect checks path's content and how many other files lie beside it.
func expect(t *testing.T, path, want string, others int) {
	t.Helper()
	got, err := os.ReadFile(path)
	if err != nil || string(got) != want {
		t.Errorf("the file holds %d bytes %.20q (%v), want %.20q", len(got), got, err, want)
	}
	if entries, err := os.ReadDir(filepath.Dir(path)); err != nil || len(entries) != 1+others {
		t.Errorf("the folder holds %v (%v), want %d other files", entries, err, others)
	}
}

var large = strings.Repeat("x", 4*bufferSize)

func TestTheNewContentAppearsOnlyWhenComplete(t *testing.T) {
	path := oldFile(t)
	err := Write(path, func(w io.Writer) error {
		err := errors.Join(content(large)(w), Clean(path))
		expect(t, path, "old", 1)
		return errors.Join(err, content("end")(w))
	})
	if err != nil {
		t.Fatal(err)
	}
	expect(t, path, large+"end", 0)
}

func TestAnErrorOrPanicLeavesOnlyTheOldFile(t *testing.T) {
	path := oldFile(t)
	err := Write(path, func(w io.Writer) error { return errors.Join(content(large)(w), io.ErrNoProgress) })
	if !errors.Is(err, io.ErrNoProgress) || !strings.Contains(err.Error(), path) {
		t.Error(err)
	}
	expect(t, path, "old", 0)

	defer func() {
		if recover() == nil {
			t.Error("the panic was swallowed")
		}
		expect(t, path, "old", 0)
	}()
	_ = Write(path, func(w io.Writer) error { panic(content(large)(w) == nil) })
}

func TestAMissingFolderIsAnError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "none", "file")
	if err := Write(path, content("x")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("Write: %v", err)
	}
	if err := Clean(path); err != nil {
		t.Errorf("Clean: %v", err)
	}
}

func TestCleanRemovesOnlyThisFilesLeftovers(t *testing.T) {
	path := oldFile(t)
	const id = ".0123456789abcdef.tmp"
	kept := []string{path + ".tmp", path + ".mine.tmp", path + "2" + id, path + ".x" + id, strings.TrimSuffix(path, ".bin") + ".tmp"}
	for _, name := range append(kept, path+id) {
		if err := os.WriteFile(name, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := Clean(path); err != nil {
		t.Fatal(err)
	}
	expect(t, path, "old", len(kept))
	if _, err := os.Stat(path + id); err == nil {
		t.Error("the leftover is still there")
	}
}

// writeInHalves is a child that stops halfway until its input is closed.
func writeInHalves(t *testing.T, path string) {
	err := Write(path, func(w io.Writer) error {
		err := content(large)(w)
		fmt.Println("halfway")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return errors.Join(err, content("end")(w))
	})
	if err != nil {
		t.Fatal(err)
	}
}

func startHalfway(t *testing.T, path string) (cmd *exec.Cmd, resume io.Closer) {
	t.Helper()
	cmd = child(t, path)
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "halfway\n" {
		t.Fatalf("the child said %q: %v", line, err)
	}
	return cmd, stdin
}

func TestAKilledWriterLeavesTheOldFileAndTheNextWriteCleansUp(t *testing.T) {
	if path := os.Getenv(childPathVar); path != "" {
		writeInHalves(t, path)
		return
	}
	path := oldFile(t)
	cmd, _ := startHalfway(t, path)
	if err := cmd.Process.Kill(); err != nil || cmd.Wait() == nil {
		t.Fatalf("the child was not killed: %v", err)
	}
	expect(t, path, "old", 1)
	if err := Write(path, content("new")); err != nil {
		t.Fatal(err)
	}
	expect(t, path, "new", 0)
}

func TestTwoProcessesWriteOnePathWithoutHarm(t *testing.T) {
	if path := os.Getenv(childPathVar); path != "" {
		writeInHalves(t, path)
		return
	}
	path := oldFile(t)
	cmd, resume := startHalfway(t, path)
	if err := Write(path, content("parent")); err != nil {
		t.Fatal(err)
	}
	expect(t, path, "parent", 1)
	if err := errors.Join(resume.Close(), cmd.Wait()); err != nil {
		t.Fatal(err)
	}
	expect(t, path, large+"end", 0)
}
