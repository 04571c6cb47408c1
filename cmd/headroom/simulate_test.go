package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// resultOf runs a command with --json.
func resultOf[T any](t *testing.T, args ...string) (result T) {
	t.Helper()
	got := invoke(append(args, "--json")...)
	if err := json.Unmarshal([]byte(got.stdout), &result); err != nil {
		t.Fatalf("%v: %+v", err, got)
	}
	return result
}

func (i invocation) wantOutput(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(i.stdout, part) {
			t.Errorf("%+v lacks %q", i, part)
		}
	}
}

func scratchFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

const oneJob = `{"type":"job","id":"a","circuit":"porep-32g","at_ms":0}` + "\n"

func TestSimulateShowsPreemptionsBesideTheRecordedOnes(t *testing.T) {
	path := scratchFile(t, `{"type":"header","version":1,"budget_bytes":1000,"reserve_bytes":0}
{"type":"circuit","id":"c","srs_bytes":0,"working_set_bytes":1000,"partitions":1}
{"type":"job","circuit":"c","at_ms":0,"seq":1,"preemptible":true}
{"type":"job","circuit":"c","at_ms":4000,"priority":"critical"}
{"type":"preemption","seq":1,"index":0,"started_ms":0,"ended_ms":4500,"cause":"urgent"}
{"type":"partition","seq":1,"index":0,"admitted_ms":14500,"started_ms":14500,"ended_ms":24500}`)
	invoke("simulate", path).wantOutput(t, "1 (1 in the trace)", "4.00 s (4.50 s in the trace)")
	got := resultOf[map[string]json.RawMessage](t, "simulate", path)
	for key, want := range map[string]string{"preemptions": "1", "lost_s": "4", "recorded_preemptions": "1", "recorded_lost_s": "4.5"} {
		if string(got[key]) != want {
			t.Errorf("%s is %s, want %s", key, got[key], want)
		}
	}
}

func TestSimulateHasThePromisedKeys(t *testing.T) {
	got := resultOf[map[string]json.RawMessage](t, "simulate", "--workload", "wpost-32g:1", "--budget", "100GiB", "--warm", "--pce", "Always")
	for key, want := range map[string]string{
		"jobs": "1", "completed": "1", "rejected": "0", "partitions": "1", "makespan_s": "31.5", "s_per_proof": "31.5",
		"budget_bytes": "107374182400", "peak_bytes": "104152956928", "gpu_busy": "0.1111", "srs_loads": "0", "pce_loads": "0", "evictions": "0",
	} {
		if string(got[key]) != want {
			t.Errorf("%s is %s, want %s", key, got[key], want)
		}
	}
	for _, want := range []string{`"wpost-32g": {`, `"jobs": 1`, `"max_wait_s": 0`, `"max_latency_s": 31.5`} {
		if !bytes.Contains(got["circuits"], []byte(want)) {
			t.Errorf("%s lacks %s", got["circuits"], want)
		}
	}
}

func TestSimulateSaysWhatItUnderstoodAndWhatLimitsTheRun(t *testing.T) {
	for args, want := range map[string][]string{
		"porep-32g:20":                          {"20 jobs, 200 partitions", "256 GiB (default)", "The GPU limits"},
		"porep-32g:20 --budget 123GiB":          {"123 GiB (flag)", "Memory limits", "with ample memory"},
		"porep-32g:20 --slots 2":                {"raise max_parallel_synthesis"},
		"porep-32g:2 --budget 1GiB":             {"no job fits"},
		"porep-32g:2 --extract":                 {"1 extraction"},
		"porep-32g:2,snap-32g:1 --budget 50GiB": {"1 of 3", "Rejected 2 jobs of porep-32g", "58GiB"},
		"porep-32g:2 --workload snap-32g:1":     {"3 of 3"},
	} {
		got := invoke(strings.Fields("simulate --workload " + args)...)
		if got.wantOutput(t, want...); got.status != 0 || got.stderr != "" {
			t.Errorf("%s: %+v", args, got)
		}
	}
}

func TestSimulateAndPlanRefuseWrongUsage(t *testing.T) {
	for args, want := range map[string]string{
		"--workload porep-32g":                       "such as porep-32g:20",
		"--workload porep-32g:0":                     "at least 1",
		"--workload porep-32g:1,":                    `""`,
		"--workload porep-32g:1000001":               "the limit",
		"--workload porep32g:1":                      `did you mean "porep-32g"`,
		"--workload porep-32g:1 trace":               "not both",
		"--workload porep-32g:1 --budget 128":        "--budget",
		"--workload porep-32g:1 --slots 0":           "--slots",
		"--workload porep-32g:1 --gpus two":          "--gpus",
		"--workload porep-32g:1 --pce maybe":         "always",
		"--workload porep-32g:1 --config=":           "--config",
		"--workload porep-32g:1 --target 0":          "--target",
		"--workload porep-32g:1 --warm --extract":    "one of them",
		"--workload porep-32g:8/h":                   "--for 24h",
		"--workload porep-32g:8 --for 1h":            "needs a rate",
		"--workload porep-32g:8/x --for 1h":          "8/h",
		"--workload porep-32g:NaN/h --for 1h":        "8/h",
		"--workload porep-32g:1e9/s --for 1h":        "the limit",
		"--workload porep-32g:1 --deadline 5m":       "wpost-32g=20m",
		"--workload porep-32g:1 --deadline wpost=5m": "--deadline: unknown circuit",
	} {
		for _, command := range []string{"simulate ", "plan "} {
			invoke(strings.Fields(command+args)...).wantFailure(t, 2, want)
		}
	}
}

func TestSimulateRefusesBadInput(t *testing.T) {
	good := scratchFile(t, oneJob)
	invoke("simulate", scratchFile(t, "")).wantFailure(t, 1, "no jobs")
	invoke("simulate", scratchFile(t, oneJob+"{oops}\n"+oneJob)).wantFailure(t, 1, "line 2")
	invoke("simulate", scratchFile(t, oneJob+strings.Replace(oneJob, "porep", "prep", 1))).wantFailure(t, 1, "line 2", "did you mean")
	invoke("simulate", good+".missing").wantFailure(t, 1, ".missing")
	invoke("simulate", good, "--config", good+".missing").wantFailure(t, 1, "config")
	invoke("simulate", good, "--html", filepath.Join(good, "page")).wantFailure(t, 1, "--html")
	invoke("simulate", good, "--html", good).wantFailure(t, 2, "overwrite")
}

func TestSimulateReadsGzipOnStandardInputAndWarnsOfACutLine(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := w.Write([]byte(oneJob + oneJob[:20])); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{{"simulate"}, {"simulate", "-"}} {
		var stdout, stderr strings.Builder
		got := invocation{run(args, bytes.NewReader(packed.Bytes()), &stdout, &stderr), stdout.String(), stderr.String()}
		got.wantOutput(t, "1 of 1")
		got.wantFailure(t, 0, "warning", "cut short")
	}
}

func TestTheSameInputGivesTheSameBytes(t *testing.T) {
	input := scratchFile(t, strings.Replace(oneJob, `"a"`, `"</script><b>"`, 1)+strings.Replace(oneJob, "porep", "snap", 1))
	for _, command := range []string{"simulate", "plan"} {
		var outputs [2]string
		for i := range outputs {
			path := filepath.Join(t.TempDir(), "page.html")
			got := invoke(command, input, "--html", path)
			page, err := os.ReadFile(path)
			if err != nil || !bytes.Contains(page, []byte("Time per proof")) || bytes.Contains(page, []byte("</script><b>")) {
				t.Fatalf("%s: %v, %+v", command, err, got)
			}
			outputs[i] = got.stdout + string(page)
		}
		if outputs[0] != outputs[1] {
			t.Errorf("two runs of %s differ", command)
		}
	}
}

func TestTheExampleTracesReplay(t *testing.T) {
	paths, _ := filepath.Glob("../../examples/traces/*.jsonl")
	if len(paths) < 3 {
		t.Fatalf("found only %q", paths)
	}
	for _, path := range paths {
		got := resultOf[simulationJSON](t, "simulate", path)
		if got.Completed != got.Jobs {
			t.Errorf("%s: %+v", path, got)
		}
		if off := got.Makespan / got.Recorded; got.Recorded > 0 && (off < 0.9 || off > 1.1 || got.Disagrees) {
			t.Errorf("%s replays in %v s, and took %v s", path, got.Makespan, got.Recorded)
		}
	}
}
