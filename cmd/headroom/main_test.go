package main

import (
	"errors"
	"io"
	"log"
	"os"
	"strings"
	"testing"
)

// TestMain gives these tests a default shared folder of their own, apart from the user's and from other runs'.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "headroom-test")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	os.Setenv("TMPDIR", dir)
	m.Run()
}

// An invocation is what one run of the program left behind.
type invocation struct {
	status         int
	stdout, stderr string
}

func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	status, _ := execute(args, stdin, stdout, stderr)
	return status
}

func invoke(args ...string) invocation {
	var stdout, stderr strings.Builder
	status := run(args, strings.NewReader(""), &stdout, &stderr)
	return invocation{status, stdout.String(), stderr.String()}
}

func (i invocation) wantFailure(t *testing.T, status int, parts ...string) {
	t.Helper()
	if i.status != status {
		t.Errorf("exit status %d, want %d: %s", i.status, status, i.stderr)
	}
	for _, part := range parts {
		if !strings.Contains(i.stderr, part) {
			t.Errorf("%q lacks %q", i.stderr, part)
		}
	}
}

func TestWrongUsageExitsWith2AndPrintsNoResult(t *testing.T) {
	for args, want := range map[string]string{
		"":                      "a command is needed",
		"inspcet":               "inspect",
		"--nope":                "--nope",
		"inspect":               "headroom inspect --help",
		"inspect a b":           "received 2",
		"inspect a --nope":      "--nope",
		"inspect a --manifest":  "--manifest",
		"inspect a --manifest=": "--manifest needs",
	} {
		got := invoke(strings.Fields(args)...)
		got.wantFailure(t, 2, want)
		if got.stdout != "" {
			t.Errorf("%q printed %q", args, got.stdout)
		}
	}
}

func TestHelpExitsWith0(t *testing.T) {
	for _, args := range []string{"help", "--help", "inspect -h"} {
		if got := invoke(strings.Fields(args)...); got.status != 0 || !strings.Contains(got.stdout, "inspect") || got.stderr != "" {
			t.Errorf("%q: %+v", args, got)
		}
	}
}

func TestAnErrorCannotControlTheTerminal(t *testing.T) {
	var out strings.Builder
	printError(&out, errors.New("bad \x1b[2J\nheadroom: forged"))
	if want := "headroom: \"bad \\x1b[2J\"\n  headroom: forged\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
