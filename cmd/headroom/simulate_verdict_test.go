package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/sim/report"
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

func TestTheCircuitsTableDescribesTheRunAndNotItsStart(t *testing.T) {
	// Five partitions of the stated size would fit without the PCE. Once they are measured, three run with it.
	args := strings.Fields("simulate --workload porep-32g:20 --budget 123GiB")
	if c := resultOf[simulationJSON](t, args...).Circuits["porep-32g"]; !c.UsesPCE || c.WithPCE < 190 || c.MostAtOnce != 3 || c.RoomFor != 3 {
		t.Errorf("got %+v", c)
	}
	invoke(args...).wantOutput(t, " of 200  3 partitions")
}

func TestLateJobsAndLongWaitsAreListedWorstFirst(t *testing.T) {
	// One fits at a time, and takes 31.5 s. The last job is refused.
	trace := scratchFile(t, strings.Repeat(`{"type":"job","circuit":"wpost-32g","at_ms":0}`+"\n", 12)+`{"type":"job","id":"証明","circuit":"wpost-32g","at_ms":100000,"deadline_ms":100001}`)
	args := []string{"simulate", trace, "--warm", "--budget", "100GiB", "--pce", "always", "--deadline", "wpost-32g=100s"}
	got := resultOf[simulationJSON](t, args...)
	worst := jobJSON{Number: 12, Circuit: "wpost-32g", Wait: 11 * 31.5, Latency: 12 * 31.5, Deadline: 100}
	if late := got.LateJobs; len(late) != 10 || got.Missed != 10 || late[0] != worst || late[8].Number != 4 || late[9].ID != "証明" || late[9].Refusal == "" {
		t.Errorf("the late jobs are %+v", late)
	}
	if waits := got.LongestWaits; len(waits) != 10 || waits[0] != worst || waits[9].Number != 3 {
		t.Errorf("the longest waits are %+v", waits)
	}
	invoke(args...).wantOutput(t, "job 12", "278.0 s late", "These are 5 of 10")
}

func TestWideLettersKeepATablesColumnsInLine(t *testing.T) {
	var out sheet
	out.table(report.Table{Head: []string{"Job", "n"}, Rows: [][]string{{"証明", "1"}, {"e\u0301", "2"}}})
	if got, want := out.String(), "\nJob   n\n証明  1\ne\u0301     2\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAReplayThatDisagreesWithItsRecordingSaysSo(t *testing.T) {
	lines := `{"type":"header","version":1,"budget_bytes":1000}` + "\n" + `{"type":"circuit","id":"c","srs_bytes":100,"working_set_bytes":200,"partitions":1}` + "\n"
	for seq := range 6 { // the daemon evicted the SRS after each job
		lines += fmt.Sprintf(`{"type":"job","circuit":"c","at_ms":%[2]d,"seq":%[1]d}
{"type":"load","circuit":"c","kind":"srs","start_ms":%[2]d,"duration_ms":1}
{"type":"partition","seq":%[1]d,"index":0,"admitted_ms":%[2]d,"started_ms":%[2]d,"ended_ms":%[3]d}
`, seq, seq*1000, seq*1000+100)
		if disagrees := resultOf[simulationJSON](t, "simulate", scratchFile(t, lines)).Disagrees; disagrees != (seq >= 2) {
			t.Errorf("1 load against %d: disagrees is %v", seq+1, disagrees)
		}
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
		run := resultOf[simulationJSON](t, args...)
		c, simulated := circuits[id], run.Circuits[id]
		if c.WithoutPCE != fit || c.UsesPCE != (id == "elsewhere") || c.UsesPCE != simulated.UsesPCE || fit == 0 != (simulated.Rejected == 1) {
			t.Errorf("%s: want %d to fit; doctor says %+v, and simulate %+v", id, fit, c, simulated)
		}
		room := simulated.RoomFor
		if id == "measured" || id == "replaced" {
			room = 1 + (run.Budget-run.Peak)/1000 // The run measures them anew, so this goes by what its one partition was charged.
		}
		if room != fit {
			t.Errorf("%s: simulate has room for %d, want %d", id, room, fit)
		}
	}
	if c := circuits["unknown"]; c.WorkingSetBytes != 0 || c.WithoutPCE != 1 || circuits["folder"].SRS.State != stateUnchecked {
		t.Errorf("got %+v", circuits)
	}
	invoke("simulate", "--config", config, "--workload", "unknown:1").wantFailure(t, 1, `"auto"`, "give a size")
	invoke("doctor", "--config", scratchFile(t, "scheduler.builtin_circuits = false")).wantOutput(t, "no circuits")
}
