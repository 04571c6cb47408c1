//go:build linux

package main

import (
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/headroom-go/headroom/internal/sys/proctree"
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
	// The first run plays the kernel too, and counts its own kill as one for memory.
	defer func(kernels string) { proctree.KillCounter = kernels }(proctree.KillCounter)
	proctree.KillCounter = filepath.Join(t.TempDir(), "vmstat")
	lt.Is(t, os.WriteFile(proctree.KillCounter, []byte("\noom_kill 1"), 0o600), nil)
	t.Setenv("VMSTAT", proctree.KillCounter)
	got := runLines(t, "--jobs 2",
		"head -c 300000 /dev/zero | tr '\\0' a; [ -e killed ] || { touch killed; echo dropped >&2; printf 0 >>$VMSTAT; kill -9 $$; }",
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

func TestRunSaysWhatToDoIfItCannotJoinTheSharedBudget(t *testing.T) {
	got := runLines(t, "--shared /dev/null", "echo ran")
	got.wantFailure(t, 1, "the shared budget cannot be used: mkdir /dev/null", "--shared off")
	lt.Equal(t, "output", got.stdout, "")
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
		`{ "argv": ["a;"], }`:               "not valid JSON",
		`{"argv":["a"],"env":["A=1"]}`:      "object of texts",
		`{"argv":["a"],"env":{"A=":"1"}}`:   `without "="`,
		`{"argv":["a"],"cwd":1}`:            "must be text",
		"# comment\recho a\recho b":         "carriage return",
		`prove \`:                           "next line",
		"prove &&":                          "next line",
		"prove |":                           "next line",
		strings.Repeat("x", 200<<10):        "limit of 128 KiB",
		strings.Repeat("x", 3<<20):          "limit of 1 MiB",
	} {
		runLines(t, "", "touch ran", line).wantFailure(t, 1, "line 2: ", want)
		if _, err := os.Stat("ran"); err == nil {
			t.Errorf("%.80s: the first line ran", line)
		}
	}
	for _, flags := range []string{"--jobs 0", "--working-set 0", "--budget much", "a b", "-j x", "--resume", "--timeout 0", "--timeout soon",
		"--shell ./absent", "--gpus a", "--gpus 0,0", "--joblog a --trace ./a", "--joblog list list"} {
		runLines(t, flags, "true").wantFailure(t, 2)
	}
}

type endless string

func (line endless) Read(p []byte) (int, error) { return copy(p, line), nil }

func TestRunRefusesAnEndlessList(t *testing.T) {
	var stderr strings.Builder
	status := run([]string{"run"}, endless(strings.Repeat("#", 4000)+"\n"), io.Discard, &stderr)
	invocation{status: status, stderr: stderr.String()}.wantFailure(t, 1, "line ", "limit of 256 MiB")
}

func TestRunTakesTheseLinesAsMeant(t *testing.T) {
	got := runLines(t, "-j 1", `{ "/bin/echo" a; }`, `printf '%s\n' b\\`, `echo c\|`, "\ufeffecho d",
		`{"argv":["sh","-c","echo $PWD $A"],"cwd":"/usr","env":{"A":"e"}}`,
		`{"argv":["echo","f"],"cwd":"/usr","env":{"PATH":"bin"}}`,
		`{"argv":["echo"],"env":{"PATH":"/absent"}}`,
		`{"argv":["echo"],"cwd":"absent"}`)
	got.wantFailure(t, 1, "6 of 8 done", "line 7 failed: exec: \"echo\"", "line 8 failed: cwd absent: no such file")
	lt.Equal(t, "output", got.stdout, "a\nb\\\nc|\nd\n/usr e\nf\n")
}

func TestRunUsesTheShellThatItIsGiven(t *testing.T) {
	lt.Equal(t, "output", runLines(t, "--shell echo", "a b").stdout, "-c a b\n")
}

func TestRunTakesNoDefaultForJobsFromGOMAXPROCS(t *testing.T) {
	if runtime.NumCPU() < 2 {
		t.Skip("it needs two CPUs")
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	// Neither end of a named pipe opens without the other.
	const pipe = "mkfifo pipe 2>/dev/null; "
	runLines(t, "--timeout 1m", pipe+"echo >pipe", pipe+"cat pipe").wantFailure(t, 0, "2 of 2 done")
}

func TestRunFailsACommandThatIsLateOrKilledOnceAndWithItsOutput(t *testing.T) {
	got := runLines(t, "--timeout 1s -j 2", "trap 'echo late; exit 0' TERM; sleep 600 & wait", "echo killed; kill -9 $$")
	got.wantFailure(t, 1, "line 1 failed: timed out after 1s", "line 2 failed: signal: killed", "runs stopped: 0")
	lt.Equal(t, "output", len(got.stdout), len("late\nkilled\n"))
}

func TestRunSpeaksOfLinesAndCommands(t *testing.T) {
	const grow = "dd if=/dev/zero bs=64M count=1 2>/dev/null | sleep "
	got := runLines(t, "--budget 32MiB -j 1", grow+"600", "sleep 600 & true",
		`{"argv":["true"],"working_set_bytes":1e9}`, `{"argv":["false"],"partitions":2}`)
	got.wantFailure(t, 1, "line 1 failed: it was stopped when it used", "warning: line 2: stopped what a command left running (processes=sleep)",
		"line 3 failed: 953.7 MiB can never fit", "line 4 failed: exit status 1", "1 of 4 done")
	lt.Equal(t, "partitions are mentioned", strings.Contains(got.stderr+invoke("run", "--help").stdout, "partition"), false)
}

func TestRunWarnsOfACommandThatCannotBeStoppedAndOutgrowsItsSize(t *testing.T) {
	got := runLines(t, "--budget 32MiB",
		`{"argv":["dd","if=/dev/zero","of=/dev/null","bs=64M","count=40"],"preemptible":false,"working_set_bytes":8388608}`)
	got.wantFailure(t, 0, "warning: line 1: memory is short", "working_set=8 MiB, used=64")
}

func TestRunGivesEachCommandAGPUOfItsOwn(t *testing.T) {
	// A second command on a device would find its folder there.
	const line = `mkdir $CUDA_VISIBLE_DEVICES && sleep 0.02 && rmdir $CUDA_VISIBLE_DEVICES && echo $CUDA_VISIBLE_DEVICES`
	got := runLines(t, "-j 4 --working-set 1MiB --gpus 2,5", slices.Repeat([]string{line}, 8)...)
	got.wantFailure(t, 0, "8 of 8 done")
	lt.Equal(t, "other devices", strings.Trim(got.stdout, "25\n"), "")

	// Without the flag, only a circuit with gpu_memory takes a turn, on a device that the run itself was given.
	t.Setenv("CUDA_VISIBLE_DEVICES", "3,4")
	config := filepath.Join(t.TempDir(), "config.toml")
	lt.Is(t, os.WriteFile(config, []byte("[circuits.porep]\nworking_set = '1MiB'\ngpu_memory = '1GiB'"), 0o600), nil)
	got = runLines(t, "-j 1 --config "+config, `{"circuit":"porep","argv":["printenv","CUDA_VISIBLE_DEVICES"]}`, "echo $CUDA_VISIBLE_DEVICES")
	lt.Equal(t, "devices"+got.stderr, got.stdout, "3\n3,4\n")
}

func TestVersionIsPrinted(t *testing.T) {
	lt.Equal(t, "output", invoke("--version").stdout, "headroom version "+version()+"\n")
}
