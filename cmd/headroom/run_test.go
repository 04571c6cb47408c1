//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// runLines runs the lines in a new folder.
func runLines(t *testing.T, flags string, lines ...string) invocation {
	t.Chdir(t.TempDir())
	var stdout, stderr strings.Builder
	status := run(strings.Fields("run --budget 256MiB "+flags), strings.NewReader(strings.Join(lines, "\r\n")), &stdout, &stderr)
	return invocation{status, stdout.String(), stderr.String()}
}

func TestRunGoesOnAfterAFailureAndStartsByPriorityThenLine(t *testing.T) {
	got := runLines(t, "--jobs 1",
		"# a comment", "", "echo one; printf oops >&2; exit 3", "{ echo two; }",
		`{"argv":["no such program\u001b"]}`,
		`{"type":"job","circuit":"a","at_ms":0,"priority":"high","argv":["echo","$HOME; *"]}`,
		`{"argv":["sh","-c","echo p$HEADROOM_PARTITION"],"partitions":2}`)
	got.wantFailure(t, 1, "oops\nheadroom: line 3 failed: exit status 3", "line 5 failed", "3 of 5 done and 2 failed")
	lt.Equal(t, "output", got.stdout, "$HOME; *\none\ntwo\np0\np1\n")
	lt.Equal(t, "an escape reached the terminal", strings.Contains(got.stderr, "\x1b"), false)
}

func TestRunPrintsOnlyTheLastAttemptsOutputAndWhole(t *testing.T) {
	const size = 300_000
	got := runLines(t, "--jobs 2",
		"head -c 300000 /dev/zero | tr '\\0' a; [ -e killed ] || { touch killed; echo dropped >&2; kill -9 $$; }",
		"head -c 300000 /dev/zero | tr '\\0' b")
	got.wantFailure(t, 0, "2 of 2 done", "runs stopped: 1")
	a, b := strings.Repeat("a", size), strings.Repeat("b", size)
	if got.stdout != a+b && got.stdout != b+a || strings.Contains(got.stderr, "dropped") {
		t.Errorf("printed %d bytes, and %q", len(got.stdout), got.stderr)
	}
}

func TestRunFailsACommandWhoseOutputCannotBeKept(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	runLines(t, "", "head -c 300000 /dev/zero").wantFailure(t, 1, "cannot keep its output")
}

func TestRunRefusesABadLineBeforeAnythingRuns(t *testing.T) {
	for line, want := range map[string]string{
		`{"argv":"ls"}`:                     "list of texts",
		`{"argv":[]}`:                       "list of texts",
		`{"argv":["a",null]}`:               "list of texts",
		`{"argv":["a\u0000"]}`:              "NUL",
		`{"circuit":"a"}`:                   `needs "argv"`,
		`{"argv":["a"],"priorty":"high"}`:   `did you mean "priority"`,
		`{"argv":["a"],"priority":"first"}`: "use one of low",
		`{"argv":["a"],"partitions":0}`:     "at least 1",
		`{ argv: ["a"] }`:                   "not valid JSON",
		`{"argv":["a"]`:                     "middle of a record",
	} {
		runLines(t, "", "touch ran", line).wantFailure(t, 1, "line 2: ", want)
		if _, err := os.Stat("ran"); err == nil {
			t.Errorf("%s: the first line ran", line)
		}
	}
	for _, flags := range []string{"--jobs 0", "--working-set 0", "--budget much", "a b"} {
		runLines(t, flags, "true").wantFailure(t, 2)
	}
}
