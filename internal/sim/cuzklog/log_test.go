package cuzklog

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

const ms = time.Millisecond

func parse(t testing.TB, lines ...string) Log {
	t.Helper()
	var p Parser
	for i, line := range lines {
		if _, err := p.Line(i+1, []byte(line)); err != nil {
			t.Fatal(err)
		}
	}
	log, err := p.Finish(len(lines))
	if err != nil {
		t.Fatal(err)
	}
	return log
}

func sample(t testing.TB, name string) []string {
	t.Helper()
	data, err := os.ReadFile("testdata/daemon-synthetic-" + name + ".log")
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(data)), "\n")
}

func onStdout(line string) bool { return strings.Contains(line, "2026-01-15T") }
func onStderr(line string) bool { return !onStdout(line) }

func without(lines []string, drop func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(lines), drop)
}

func containing(parts ...string) func(string) bool {
	return func(line string) bool {
		return slices.ContainsFunc(parts, func(p string) bool { return strings.Contains(line, p) })
	}
}

// say is a tracing line at so many milliseconds of wall time.
func say(at int, message string) string {
	stamp := time.Date(2026, 1, 15, 10, 0, 0, 0, time.UTC).Add(time.Duration(at) * ms)
	return stamp.Format("2006-01-02T15:04:05.000000Z") + "  INFO cuzk_core::engine: " + message
}

func enqueue(at int, id, kind string) string {
	return say(at, "job enqueued job_id="+id+" proof_kind="+kind+" priority=Normal queue_position=0")
}

// partition is a whole partition on stderr: a second of synthesis, then one on the GPU.
func partition(at int, id string, index, worker int) []string {
	return []string{
		fmt.Sprintf("TIMELINE,%d,SYNTH_START,%s,partition=%d", at, id, index),
		fmt.Sprintf("TIMELINE,%d,SYNTH_END,%s,partition=%d,synth_ms=1000", at+1000, id, index),
		fmt.Sprintf("TIMELINE,%d,GPU_START,%s,worker=%d,partition=%d", at+1000, id, worker, index),
		fmt.Sprintf("TIMELINE,%d,GPU_END,%s,worker=%d,partition=%d,gpu_ms=1000", at+2000, id, worker, index),
	}
}

var started = []string{say(0, "cuzk-daemon starting"), say(0, "starting cuzk engine pipeline_enabled=true")}

// outline gives each job as ID/circuit/partitions/ended partitions, with | between runs.
func outline(log Log) string {
	var runs []string
	for _, r := range log.Runs {
		var jobs []string
		for _, j := range r.Jobs {
			ended := slices.DeleteFunc(slices.Clone(j.Work), func(w Work) bool { return w.Ended == Unknown })
			jobs = append(jobs, fmt.Sprintf("%s/%s/%d/%d", j.ID, j.Circuit, j.Partitions, len(ended)))
		}
		runs = append(runs, strings.Join(jobs, " "))
	}
	return strings.Join(runs, " | ")
}

func wantOutline(t *testing.T, log Log, want string) {
	t.Helper()
	if got := outline(log); got != want {
		t.Fatalf("jobs are\n%s\nwant\n%s", got, want)
	}
}

func wantNear(t *testing.T, what string, got, want time.Duration) {
	t.Helper()
	if (got - want).Abs() > 3*ms {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func wantWarning(t *testing.T, log Log, part string) {
	t.Helper()
	if !slices.ContainsFunc(log.Warnings, containing(part)) {
		t.Errorf("no warning has %q: %q", part, log.Warnings)
	}
}

const sampleJobs = "porep-1000-101/porep-32g/10/10 porep-1000-102/porep-32g/10/10 winpost-1000-9f3c5a7e01b2d4c6/winning-32g/1/1"

func TestSamplesGiveTheSameWorkInEveryForm(t *testing.T) {
	prefixes := map[string]string{
		"bare":                   "",
		"journald short":         "Jan  5 10:00:05 prover-1 cuzk-daemon[812]: ",
		"journald short-precise": "Jan 15 10:00:05.250231 prover-1 cuzk-daemon[812]: ",
		"journald short-iso":     "2026-01-15T11:00:05+0100 prover-1 cuzk-daemon[812]: ",
		"journald iso-precise":   "2026-01-15T11:00:05.250231+01:00 prover-1 cuzk-daemon[812]: ",
		"docker logs -t":         "2026-01-15T10:00:05.250231987Z ",
		"docker compose logs -t": "cuzk-1  | 2026-01-15T10:00:05.250231987Z ",
	}
	for _, name := range []string{"plain", "ansi"} {
		both := sample(t, name)
		out, errs := without(both, onStderr), without(both, onStdout)
		streams := map[string][]string{
			"both": both, "stdout": out, "stderr": errs,
			"stdout then stderr": slices.Concat(out, errs), "stderr then stdout": slices.Concat(errs, out),
		}
		for streamName, lines := range streams {
			for form, prefix := range prefixes {
				t.Run(name+"/"+streamName+"/"+form, func(t *testing.T) {
					var prefixed []string
					for _, line := range lines {
						prefixed = append(prefixed, prefix+line)
					}
					log := parse(t, prefixed...)
					wantOutline(t, log, sampleJobs)
					var synthesis, gpu time.Duration
					for _, j := range log.Runs[0].Jobs {
						for _, w := range j.Work {
							synthesis, gpu = synthesis+w.Synthesized-w.Started, gpu+w.GPU
						}
					}
					wantNear(t, "all synthesis", synthesis, (364608+363193+410)*ms)
					wantNear(t, "the GPU's busy time", gpu, 70998*ms)
					if got := len(log.Warnings) > 0; got != (streamName == "stderr") {
						t.Errorf("warnings: %q", log.Warnings)
					}
				})
			}
		}
	}
}

func TestSampleGivesArrivalsSettingsAndLoads(t *testing.T) {
	run := parse(t, sample(t, "plain")...).Runs[0]
	if run.Budget != 256<<30 || run.GPUs != 1 || run.Slots != 18 {
		t.Errorf("budget %d, %d GPUs, %d slots", run.Budget, run.GPUs, run.Slots)
	}
	for i, want := range [][2]time.Duration{{5000, 88907}, {90000, 159616}, {135000, 141064}} {
		wantNear(t, "arrival", run.Jobs[i].Arrived, want[0]*ms)
		wantNear(t, "end", run.Jobs[i].Ended, want[1]*ms)
	}
	var loads []string
	for _, l := range run.Loads {
		loads = append(loads, fmt.Sprint(l.Circuit, " ", l.Extraction, " ", l.Duration))
	}
	if want := []string{"porep-32g false 15.2s", "porep-32g true 47s", "winning-32g false 87ms", "winning-32g true 900ms"}; !slices.Equal(loads, want) {
		t.Errorf("loads are %q", loads)
	}
	winning := run.Jobs[2]
	if winning.Priority.String() != "critical" || !winning.HasPriority {
		t.Errorf("priority is %v", winning.Priority)
	}
	// Its gpu_ms is 3487 and its synthesis span 503; mutex_held_ms says 140.
	wantNear(t, "GPU time", winning.Work[0].GPU, 140*ms)
	wantNear(t, "synthesis without the load", winning.Work[0].Synthesized-winning.Work[0].Started, 410*ms)
}

func TestJobIDsMayHoldAnything(t *testing.T) {
	for _, id := range []string{
		"wdpost-1000-0-[1 2 3 4 5 6 7 8]", "a,b,partition=3", "x,kind=window-post", `"quoted"`,
		"a proof_kind=snap-update b", "y TIMELINE,1,SYNTH_START,z,partition=0",
	} {
		log := parse(t, slices.Concat(started, []string{enqueue(10, id, "porep-c2")}, partition(20, id, 0, 0))...)
		wantOutline(t, log, id+"/porep-32g/1/1")
	}
}

func TestRepeatedIDsAreSeparateJobs(t *testing.T) {
	start := func(at, index int) string { return partition(at, "a", index, 0)[0] }
	dequeue := func(at int) string { return say(at, "job dequeued for proving job_id=a proof_kind=porep-c2") }
	twoPartitions := slices.Concat(partition(9000, "a", 0, 0), partition(11000, "a", 1, 0))
	for name, c := range map[string]struct {
		lines []string
		want  string
	}{
		"after a failure": {
			[]string{enqueue(0, "a", "porep-c2"), start(5, 0), say(900, "partition synthesis failed error=bad job_id=b partition=7 job_id=a partition=0"), enqueue(9000, "a", "porep-c2")},
			"a/porep-32g/1/0 a/porep-32g/2/2",
		},
		"on stderr alone": {[]string{start(5, 0)}, "a/porep-32g/1/0 a/porep-32g/2/2"},
		"queued while the first still starts partitions": {
			slices.Concat([]string{enqueue(0, "a", "porep-c2")}, partition(5, "a", 0, 0), []string{enqueue(2100, "a", "porep-c2")}, partition(3000, "a", 1, 0)),
			"a/porep-32g/2/2 a/porep-32g/2/2",
		},
		"after one that never started": {
			[]string{enqueue(0, "a", "porep-c2"), dequeue(1), enqueue(8000, "a", "porep-c2"), dequeue(8001)},
			"a/porep-32g/0/0 a/porep-32g/2/2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			log := parse(t, slices.Concat(started, c.lines, twoPartitions)...)
			wantOutline(t, log, c.want)
			if got := log.Runs[0].Jobs[0].Failed; got != (name == "after a failure") {
				t.Errorf("Failed is %v", got)
			}
		})
	}
}

func TestOverlappingJobsOfOneIDKeepTheirOwnTimes(t *testing.T) {
	log := parse(t, slices.Concat(partition(0, "a", 0, 0), partition(500, "a", 0, 1))...)
	wantOutline(t, log, "a/porep-32g/1/1 a/porep-32g/1/1")
	wantNear(t, "the first end", log.Runs[0].Jobs[0].Ended, 2000*ms)
	wantNear(t, "the second end", log.Runs[0].Jobs[1].Ended, 2500*ms)
}

func TestRestartsSplitRunsInEveryForm(t *testing.T) {
	twice := slices.Concat(sample(t, "plain"), sample(t, "plain"))
	out, errs := without(twice, onStderr), without(twice, onStdout)
	for name, lines := range map[string][]string{
		"both": twice, "stdout": out, "stderr": errs,
		"stdout then stderr": slices.Concat(out, errs), "stderr then stdout": slices.Concat(errs, out),
		"no start lines": without(twice, containing("cuzk-daemon starting", "starting cuzk engine")),
	} {
		t.Run(name, func(t *testing.T) { wantOutline(t, parse(t, lines...), sampleJobs+" | "+sampleJobs) })
	}
}

func TestLinesSlightlyOutOfOrderAreSorted(t *testing.T) {
	a, b := partition(10000, "a", 0, 0), partition(10003, "a", 1, 1)
	log := parse(t, b[0], a[0], a[2], a[3], a[1], b[1], b[2], b[3])
	wantOutline(t, log, "a/porep-32g/2/2")
}

func TestArrivalsSurviveAStepOfTheWallClock(t *testing.T) {
	for _, hour := range []string{"T11:", "T09:"} {
		lines := sample(t, "plain")
		from := slices.IndexFunc(lines, containing("job enqueued job_id=porep-1000-102"))
		for i := from; i < len(lines); i++ {
			lines[i] = strings.Replace(lines[i], "T10:", hour, 1)
		}
		log := parse(t, lines...)
		wantOutline(t, log, sampleJobs)
		for i, want := range []time.Duration{5000, 90000, 135000} {
			wantNear(t, "arrival", log.Runs[0].Jobs[i].Arrived, want*ms)
		}
	}
}

func TestCaptureMayBeginInMidRun(t *testing.T) {
	lines := sample(t, "plain")
	log := parse(t, lines[slices.IndexFunc(lines, containing("TIMELINE,60878,")):]...)
	wantOutline(t, log, strings.TrimPrefix(sampleJobs, "porep-1000-101/porep-32g/10/10 "))
	jobs := log.Runs[0].Jobs
	wantNear(t, "the wait", jobs[0].Work[0].Admitted-jobs[0].Arrived, 326*ms)
}

func TestEachGPUHasItsOwnUnion(t *testing.T) {
	work := slices.Concat(partition(0, "a", 0, 0), partition(400, "a", 1, 1), partition(400, "a", 2, 2))
	for name, c := range map[string]struct {
		lines []string
		gpus  int
		want  []time.Duration
	}{
		"guessed":            {nil, 2, []time.Duration{1000, 400, 1000}},
		"one worker per GPU": {[]string{say(0, "initializing GPU workers num_gpus=3 gpu_workers_per_device=1 total_workers=3 gpus=[0, 1, 2]")}, 3, []time.Duration{1000, 1000, 1000}},
	} {
		run := parse(t, slices.Concat(c.lines, work)...).Runs[0]
		if run.GPUs != c.gpus {
			t.Errorf("%s: %d GPUs", name, run.GPUs)
		}
		for i, w := range run.Jobs[0].Work {
			wantNear(t, name, w.GPU, c.want[i]*ms)
		}
	}
}

func TestGPUTimesDoWithoutOptionalLines(t *testing.T) {
	lines := sample(t, "plain")
	for name, lines := range map[string][]string{
		"split prove disabled":        without(lines, containing(",GPU_START,", ",GPU_END,")),
		"stdout without worker lines": without(without(lines, onStderr), containing("GPU_TIMING")),
	} {
		log := parse(t, lines...)
		wantOutline(t, log, sampleJobs)
		var busy time.Duration
		for _, j := range log.Runs[0].Jobs {
			for _, w := range j.Work {
				busy += max(w.GPU, 0)
			}
		}
		if (busy - 70998*ms).Abs() > 10*ms {
			t.Errorf("%s: the GPU was busy for %v", name, busy)
		}
	}
}

func TestCircuitFollowsFromPartitionCountOnStderr(t *testing.T) {
	for count, circuit := range map[int]string{10: "porep-32g", 16: "snap-32g", 126: "porep-32g"} {
		var lines []string
		for i := range count {
			lines = append(lines, partition(2000*i, "a", i, 0)...)
		}
		log := parse(t, lines...)
		wantOutline(t, log, fmt.Sprintf("a/%s/%d/%d", circuit, count, count))
		wantWarning(t, log, "circuits are not in the log")
	}
}

func TestBatchesAndUnpipelinedJobsHaveNoPartitionTimes(t *testing.T) {
	log := parse(t, slices.Concat(started, []string{
		enqueue(1, "a", "porep-c2"), enqueue(2, "b", "porep-c2"),
		"TIMELINE,10,SYNTH_START,a,kind=porep-c2", "TIMELINE,90,SYNTH_END,a,synth_ms=80", "TIMELINE,99,GPU_END,a,worker=0,gpu_ms=9",
	})...)
	wantOutline(t, log, "a/porep-32g/0/0 b/porep-32g/0/0")
	wantWarning(t, log, "as a batch")
}

func TestEvictionsAreRead(t *testing.T) {
	log := parse(t, slices.Concat(started, []string{
		enqueue(1, "a", "snap-update"),
		say(2, "SRS evicted circuit_id=porep-32g freed_gib=44 budget_available_gib=60"),
		say(3, "PCE evicted circuit_id=porep-32g freed_gib=25 budget_available_gib=85"),
	})...)
	if got, want := log.Runs[0].Evictions, []Eviction{{"porep-32g", false, 2 * ms}, {"porep-32g", true, 3 * ms}}; !reflect.DeepEqual(got, want) {
		t.Errorf("evictions are %v", got)
	}
}

func TestGarbledLinesAreSkippedWithAWarning(t *testing.T) {
	log := parse(t, append(partition(0, "a", 0, 0), "TIMELINE,2500,SYNTH_START,a,partit", "TIMELINE,26CUZK_TIMING: x=1")...)
	wantOutline(t, log, "a/porep-32g/1/1")
	wantWarning(t, log, "2 cut or garbled line(s), the first at line 5")
}

func TestTooManyEventsAreRefused(t *testing.T) {
	p := Parser{events: maxEvents}
	if _, err := p.Line(1, []byte(partition(0, "a", 0, 0)[0])); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("got %v", err)
	}
}

func TestTooManyJobsAreRefused(t *testing.T) {
	for _, line := range []string{enqueue(0, "a", "porep-c2"), partition(0, "a", 1, 0)[0]} {
		var p Parser
		for n, line := range []string{line, line, started[0], line} {
			_, _ = p.Line(n+1, []byte(line))
		}
		if _, err := p.Finish(2); err == nil || !strings.Contains(err.Error(), "more than 2 jobs") {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func FuzzLog(f *testing.F) {
	for _, name := range []string{"plain", "ansi"} {
		lines := sample(f, name)
		f.Add(strings.Join(lines[:24], "\n"))
		f.Add(strings.Join(without(lines, func(line string) bool { return !containing("winning", "winpost", "(pipeline)")(line) }), "\n"))
	}
	f.Add(strings.Join(slices.Concat(started, []string{enqueue(1, "a", "porep-c2")}, partition(9000, "a", 0, 0), partition(1, "a", 0, 3)), "\n"))
	f.Fuzz(func(t *testing.T, data string) {
		for _, run := range parse(t, strings.Split(data, "\n")...).Runs {
			for _, j := range run.Jobs {
				if j.Circuit == "" || j.Arrived < 0 {
					t.Fatalf("%+v", j)
				}
				for i, w := range j.Work {
					if w.Index >= j.Partitions || i > 0 && w.Index <= j.Work[i-1].Index ||
						w.Admitted < 0 || w.Started < w.Admitted || w.Ended != Unknown && (w.Ended < w.Started || w.GPU > w.Ended-w.Admitted) {
						t.Fatalf("%+v of %+v", w, j)
					}
				}
			}
		}
	})
}
