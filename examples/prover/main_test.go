package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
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
		"split":  {links: 1, partitions: 2},
		"urgent": {links: 0, partitions: 1, priority: budget.Critical},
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
	all, _ := findCircuits(mixed)
	if err := setUp(context.Background(), keyDir, all); err != nil {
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
	for _, admission := range append(slices.Clone(admissions), warm) {
		var r result
		must(t, results.Decode(&r))
		if r.Admission != admission || r.Proofs != 3 || r.KeyLoads != 2 || r.BudgetBytes != 64*mib ||
			runtime.GOOS == "linux" && (r.IdleBytes == 0 || r.PeakBytes <= r.IdleBytes) {
			t.Errorf("%s: %+v", admission, r)
		}
	}
	if n := strings.Count(progress.String(), "working set measured"); n != len(circuits) {
		t.Errorf("%d measurements, want each circuit's once, and none with the state file:\n%s", n, &progress)
	}
	recorded, err := os.ReadFile(trace)
	must(t, err)
	if n := bytes.Count(recorded, []byte(`"type":"partition"`)); n != 3 {
		t.Errorf("the trace has %d partitions, want 3:\n%s", n, recorded)
	}
}

func TestWarmupRunsOneUntimedJob(t *testing.T) {
	trace := filepath.Join(t.TempDir(), "trace.jsonl")
	out, err := command(t, "batch", "-keys", keyDir, "-type", "split", "-count", "1", "-warmup", "-trace", trace).CombinedOutput()
	if err != nil || !strings.Contains(strings.Join(strings.Fields(string(out)), " "), "headroom 1 2 ") {
		t.Fatalf("want one timed job of two proofs: %v\n%s", err, out)
	}
	recorded, err := os.ReadFile(trace)
	must(t, err)
	if n := bytes.Count(recorded, []byte(`"type":"partition"`)); n != 4 {
		t.Errorf("%d partitions ran, want 4:\n%s", n, recorded)
	}
}

func TestASemaphoreByItselfMeasuresItsWeights(t *testing.T) {
	out, err := command(t, "batch", "-keys", keyDir, "-count", "2", "-admission", "semaphore", "-json").CombinedOutput()
	if text := string(out); err != nil || !strings.Contains(text, "working set measured") || !strings.Contains(text, `"semaphore","jobs":2,"proofs":3`) {
		t.Fatalf("%v\n%s", err, out)
	}
}

// start runs the prover. logged reads its log up to a text, and returns the rest of that line.
func start(t *testing.T, args ...string) (cmd *exec.Cmd, logged func(text string) string) {
	t.Helper()
	cmd = command(t, args...)
	stderr, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	lines := bufio.NewScanner(stderr)
	return cmd, func(text string) string {
		t.Helper()
		var log strings.Builder
		for lines.Scan() {
			if _, rest, ok := strings.Cut(lines.Text(), text); ok {
				return rest
			}
			fmt.Fprintln(&log, lines.Text())
		}
		t.Fatalf("%q ended without logging %q:\n%s", args, text, &log)
		return ""
	}
}

func TestSIGTERMFinishesAcceptedRequestsAndCanBeWatchedMeanwhile(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("no signals")
	}
	cmd, logged := start(t, "serve", "-keys", keyDir, "-listen", "127.0.0.1:0")
	address := logged("listening address=")
	conn, err := net.Dial("tcp", address)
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
	d := daemon{t: t, url: "http://" + address}
	for _, route := range []string{"GET /headroom/", "GET /status", "GET /metrics"} {
		d.expect(route, "", http.StatusOK, "")
	}
	d.expect("GET /readyz", "", http.StatusServiceUnavailable, "shutting down")
	d.expect("POST /prove", body, http.StatusServiceUnavailable, "shutting down")
	fmt.Fprint(conn, body)
	expect(http.StatusOK)
	must(t, cmd.Wait())
}

func TestWrongUsageIsExplained(t *testing.T) {
	for args, want := range map[string]string{
		"":                        "usage: prover",
		"batch -type huge":        "use one of [split urgent]",
		"batch -type chain-9..5":  "not a range",
		"batch -type split..5":    "not a range",
		"batch -weights {}":       "each circuit needs one",
		"serve -key-url /keys":    "http or https",
		"worker":                  "-nats is required",
		"fleet -nats x -store y":  "which -nats replaces",
		"fleet -claim 1ms":        "at least 1s",
		"fleet -budget auto":      "the whole machine",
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
