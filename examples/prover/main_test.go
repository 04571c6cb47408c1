package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/consensys/gnark/logger"

	"github.com/headroom-go/headroom/budget"
)

// asProver, in the environment, makes the test binary the prover.
const asProver = "PROVER_TEST_MAIN"

// keyDir holds the keys that all tests share.
var keyDir string

func TestMain(m *testing.M) {
	circuits = map[string]circuit{
		"split":  {links: 1, partitions: 2, workingSet: 8 * mib},
		"urgent": {links: 0, partitions: 1, workingSet: 4 * mib, priority: budget.Critical},
	}
	if os.Getenv(asProver) != "" {
		main()
		return
	}
	logger.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	log.SetOutput(os.Stderr)
	var err error
	if keyDir, err = os.MkdirTemp("", "prover-test-"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(keyDir)
	if err := setUp(context.Background(), keyDir); err != nil {
		log.Panic(err)
	}
	m.Run()
}

func command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), asProver+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCompareSetsUpKeysAndVerifiesEveryProofUnderEachAdmission(t *testing.T) {
	dir := t.TempDir()
	trace := filepath.Join(dir, "trace.jsonl")
	cmd := command(t, "compare", "-keys", dir, "-count", "2", "-budget", "64MiB", "-trace", trace, "-json")
	var progress bytes.Buffer
	cmd.Stderr = &progress
	out, err := cmd.Output()
	if err != nil || strings.Count(progress.String(), "keys written") != len(circuits) {
		t.Fatalf("%v\n%s", err, &progress)
	}
	results := json.NewDecoder(bytes.NewReader(out))
	for _, admission := range admissions {
		var r result
		must(t, results.Decode(&r))
		if r.Admission != admission || r.Proofs != 3 || r.BudgetBytes != 64*mib ||
			runtime.GOOS == "linux" && (r.IdleBytes == 0 || r.PeakBytes <= r.IdleBytes) {
			t.Errorf("%s: %+v", admission, r)
		}
	}
	recorded, err := os.ReadFile(trace)
	must(t, err)
	if n := bytes.Count(recorded, []byte(`"type":"partition"`)); n != 3 {
		t.Errorf("the trace has %d partitions, want 3:\n%s", n, recorded)
	}
}

func TestWarmupBuildsThePCEBeforeAnyJob(t *testing.T) {
	trace := filepath.Join(t.TempDir(), "trace.jsonl")
	out, err := command(t, "batch", "-keys", keyDir, "-type", "split", "-count", "1", "-warmup", "-trace", trace).CombinedOutput()
	if err != nil || !strings.Contains(strings.Join(strings.Fields(string(out)), " "), "headroom 1 2 ") {
		t.Fatalf("want one timed job of two proofs: %v\n%s", err, out)
	}
	recorded, err := os.ReadFile(trace)
	must(t, err)
	if n := bytes.Count(recorded, []byte(`"pce":true`)); n != 4 {
		t.Errorf("%d partitions ran with the PCE, want 4:\n%s", n, recorded)
	}
}

func TestSIGTERMFinishesAcceptedRequests(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("no signals")
	}
	cmd := command(t, "serve", "-keys", copyKeys(t), "-listen", "127.0.0.1:0")
	stderr, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	lines := bufio.NewScanner(stderr)
	logged := func(text string) string {
		for lines.Scan() {
			if _, rest, ok := strings.Cut(lines.Text(), text); ok {
				return rest
			}
		}
		t.Fatalf("the daemon ended without logging %q", text)
		return ""
	}
	conn, err := net.Dial("tcp", logged("listening address="))
	must(t, err)
	defer conn.Close()
	answers := bufio.NewReader(conn)
	expect := func(code int) {
		resp, err := http.ReadResponse(answers, nil)
		must(t, err)
		defer resp.Body.Close()
		if resp.StatusCode != code {
			t.Fatalf("status %d, want %d", resp.StatusCode, code)
		}
	}

	// "100 Continue" shows that the handler is running, and it cannot end before the body is sent.
	const body = `{"circuit":"split","secret":"s"}`
	fmt.Fprintf(conn, "POST /prove HTTP/1.1\r\nHost: prover\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", len(body))
	expect(http.StatusContinue)
	must(t, cmd.Process.Signal(syscall.SIGTERM))
	logged("draining")
	fmt.Fprint(conn, body)
	expect(http.StatusOK)
	rest, _ := io.ReadAll(stderr)
	if err := cmd.Wait(); err != nil {
		t.Errorf("%v\n%s", err, rest)
	}
}

func TestWrongUsageIsExplained(t *testing.T) {
	for args, want := range map[string]string{
		"":                        "usage: prover",
		"batch -type huge":        "must be mixed or one of [split urgent]",
		"batch -concurrency 0":    "at least 1",
		"batch -budget 96":        "ambiguous with no unit",
		"batch -admission lucky":  "must be one of",
		"batch 16":                `unexpected argument "16"`,
		"compare -budget auto":    "need a size",
		"compare -admission none": "not defined",
	} {
		var stderr strings.Builder
		if _, err := parseFlags(strings.Fields(args), &stderr); err == nil || !strings.Contains(stderr.String(), want) {
			t.Errorf("%q: %v, printing %q; want %q", args, err, &stderr, want)
		}
	}
}
