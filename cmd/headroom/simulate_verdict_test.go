package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/testkit/fixture"
)

func TestRatesGiveJobsAndDeadlinesMisses(t *testing.T) {
	got := resultOf[simulationJSON](t, strings.Fields("simulate --warm --workload wpost-32g:8/h,wpost-32g:1/30m --for 3h --deadline WPOST-32g=33s")...)
	// Every half hour two arrive together, and the second waits for the GPU.
	if c := got.Circuits["wpost-32g"]; c.Jobs != 30 || c.Missed != 6 || c.Median != 31.5 || c.P99 != c.MaxLatency || !strings.Contains(got.Verdict, "6 of 30 jobs") {
		t.Errorf("got %+v", got)
	}
	hour := scratchFile(t, oneJob+strings.Replace(oneJob, ":0}", ":3600000}", 1))
	if got := resultOf[simulationJSON](t, "simulate", hour, "--workload", "winning-32g:1/min"); got.Jobs != 62 || got.Circuits["winning-32g"].Deadline != 30 {
		t.Errorf("on top of a trace: %+v", got)
	}
}

func TestTheVerdictDoesNotPromiseWhatTheRunDidNotShow(t *testing.T) {
	for args, want := range map[string]string{
		"porep-32g:18/h,winning-32g:1/h --for 24h --budget 50GiB": "Memory limits this run: 432 of 456 jobs can never fit",
		"porep-32g:20 --gpus 2 --budget 507GiB":                   "outside the model's range",
		"porep-32g:20 --slots 30":                                 "30 slots are outside the model's range",
		"porep-32g:4/h --for 4h --budget 80GiB":                   "jobs wait for memory",
	} {
		got := resultOf[simulationJSON](t, strings.Fields("simulate --workload "+args)...)
		if !strings.Contains(got.Verdict, want) || strings.Contains(got.Verdict, "a proof would take") || got.Rejected > 0 && got.Limit != "memory" {
			t.Errorf("%s: limit %s: %s", args, got.Limit, got.Verdict)
		}
	}
}

func TestAReplayThatDisagreesWithItsRecordingSaysSo(t *testing.T) {
	lines := `{"type":"header","version":1,"budget_bytes":1000}` + "\n" + `{"type":"circuit","id":"c","srs_bytes":100,"working_set_bytes":200,"partitions":1}` + "\n"
	for seq := range 6 { // the daemon evicted the SRS after each job
		lines += fmt.Sprintf(`{"type":"job","circuit":"c","at_ms":%[2]d,"seq":%[1]d}
{"type":"load","circuit":"c","kind":"srs","start_ms":%[2]d,"duration_ms":1}
{"type":"partition","seq":%[1]d,"index":0,"admitted_ms":%[2]d,"started_ms":%[2]d,"ended_ms":%[3]d}
`, seq, seq*1000, seq*1000+100)
	}
	for _, command := range []string{"simulate", "plan"} {
		got := invoke(command, scratchFile(t, lines))
		if got.wantOutput(t, "disagrees with its recording", "1 load,", "6 loads"); strings.Contains(got.stdout, "keeps up") {
			t.Errorf("got %+v", got)
		}
	}
}

func TestAColumnOfTimesKeepsOneUnit(t *testing.T) {
	var table timeTable
	for _, d := range []string{"0s", "90s", "3h"} {
		took, _ := time.ParseDuration(d)
		table.row()
		table.addTimes(true, took)
	}
	if got := fmt.Sprint(table.table().Rows); got != "[[0.0 s] [90.0 s] [10800.0 s]]" {
		t.Errorf("got %s", got)
	}
}

func TestDoctorAndSimulateAgree(t *testing.T) {
	dir := fixture.Folder(t, map[string]string{"key": strings.Repeat("k", 1000), "state": `{"version":1,"circuits":{
		"measured":{"working_set_bytes":1000,"measured_bytes":1000,"settled":true,"auto":true,"srs_file_bytes":1000,"srs_bytes":3000},
		"peak":{"working_set_bytes":1000,"measured_bytes":1000,"settled":true,"auto":true,"srs_file_bytes":1000,"srs_bytes":3000,"srs_peak_bytes":2000000},
		"replaced":{"working_set_bytes":1000,"measured_bytes":1000,"settled":true,"auto":true,"srs_file_bytes":7,"srs_bytes":3000000},
		"more":{"working_set_bytes":102400,"measured_bytes":204800,"settled":true}}}`})
	if err := os.Mkdir(filepath.Join(dir, "folder"), 0o700); err != nil || os.WriteFile(filepath.Join(dir, "folder", "a"), make([]byte, 500<<10), 0o600) != nil {
		t.Fatal(err)
	}
	config := scratchFile(t, fmt.Sprintf(`
scheduler.builtin_circuits = false
srs.param_cache = %q
memory = {total_budget = "1MiB", state_file = %q}
[circuits]
keyless = {working_set = "100KiB"}
folder = {working_set = "100KiB", srs_file = "folder"}
stated = {working_set = "100KiB", srs_file = "key", srs_memory = "1MiB"}
lacking = {working_set = "100KiB", srs_file = "key", pce_file = "none", pce_size = "1KiB"}
elsewhere = {working_set = "100KiB", srs_file = "none", srs_size = "1KiB", pce_file = "none", pce_size = "1KiB"}
more = {working_set = "100KiB"}
measured = {working_set = "auto", srs_file = "key"}
peak = {working_set = "auto", srs_file = "key"}
replaced = {working_set = "auto", srs_file = "key"}
unknown = {working_set = "auto"}
`, dir, filepath.Join(dir, "state")))
	_, circuits, _ := runDoctor(t, "--config", config)
	for id, fit := range map[string]int64{
		"keyless": 10, "folder": 5, "stated": 0, "lacking": 10, "elsewhere": 10, "more": 4, "measured": 1045, "peak": 0, "replaced": 1047,
	} {
		args := []string{"simulate", "--config", config, "--workload", id + ":1"}
		c, simulated := circuits[id], resultOf[simulationJSON](t, args...).Circuits[id]
		if c.WithoutPCE != fit || c.UsesPCE != (id == "elsewhere") || c.UsesPCE != simulated.UsesPCE || fit == 0 != (simulated.Rejected == 1) {
			t.Errorf("%s: want %d to fit; doctor says %+v, and simulate %+v", id, fit, c, simulated)
		}
		if fit > 0 {
			invoke(args...).wantOutput(t, fmt.Sprintf(" %d partitions", fit))
		}
	}
	if c := circuits["unknown"]; c.WorkingSetBytes != 0 || c.WithoutPCE != 1 || circuits["folder"].SRS.State != stateUnchecked {
		t.Errorf("got %+v", circuits)
	}
	invoke("simulate", "--config", config, "--workload", "unknown:1").wantFailure(t, 1, `"auto"`, "give a size")
	invoke("doctor", "--config", scratchFile(t, "scheduler.builtin_circuits = false")).wantOutput(t, "no circuits")
}
