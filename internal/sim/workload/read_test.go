package workload

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/trace"
)

const ms = time.Millisecond

var small = trace.Circuit{
	ID: "small", SRSBytes: 400, PCEBytes: 200, WorkingSet: 100, EarlyRelease: 90, ExtractionSet: 110,
	Partitions: 2, Priority: budget.High, Extractor: true,
}

var v1Header = trace.Header{
	Origin: trace.Synthetic, Note: "every record of version 1", Budget: 1000, Reserve: 50, Slots: 4,
	ConcurrentLoads: 2, PCEMode: "auto", MinIdle: 5 * time.Minute, MaxBypass: 10 * time.Minute, PreemptAfter: Unknown, Adaptive: true,
}

func v1File(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("../../trace/testdata/v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func mustRead(t testing.TB, s string) *Trace {
	t.Helper()
	tr, err := Read(strings.NewReader(s), "t")
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

func wantWarning(t *testing.T, tr *Trace, part string) {
	t.Helper()
	if !strings.Contains(strings.Join(tr.Warnings, "\n"), part) {
		t.Errorf("no warning has %q: %q", part, tr.Warnings)
	}
}

func gzipped(s string) string {
	var out bytes.Buffer
	z := gzip.NewWriter(&out)
	_, _ = io.WriteString(z, s)
	_ = z.Close()
	return out.String()
}

func sampleLog(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("../cuzklog/testdata/daemon-synthetic-ansi.log")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// job is a job line with more keys.
func job(more string) string {
	return `{"type":"job","id":"a","circuit":"c","at_ms":0` + more + "}\n"
}

const header = `{"type":"header","version":1}` + "\n"

func TestVersion1StaysReadable(t *testing.T) {
	want := &Trace{
		Source: Recording, Settings: v1Header, Circuits: []trace.Circuit{small},
		Jobs: []Arrival{{
			ID: "a", Circuit: "small", At: 1500 * time.Microsecond, Line: 3, Partitions: 2,
			Priority: budget.High, HasPriority: true, Outcome: trace.Failed, Ended: 60 * ms,
			Timings: []Timing{
				{Admitted: 2 * ms, Started: 10 * ms, Synthesized: Unknown, ProveStarted: Unknown, Ended: 60 * ms, Failed: true},
				{Admitted: 2 * ms, Started: 10 * ms, Synthesized: 40250 * time.Microsecond, ProveStarted: 41 * ms, Ended: 50 * ms, Index: 1, WithPCE: true},
			},
		}},
		Loads: []trace.Load{
			{Circuit: "small", Kind: trace.SRS, Bytes: 400, Start: 2 * ms, Duration: 8 * ms},
			{Circuit: "small", Kind: trace.PCE, Extraction: true, Bytes: 200, Start: 10 * ms, Duration: 20 * ms, Err: "disk full"},
		},
		Evictions: []trace.Eviction{{Circuit: "small", Kind: trace.SRS, Bytes: 400, At: 71 * ms}},
		Resizes:   []trace.Resize{{Budget: 500, At: 70 * ms}},
		Duration:  58500 * time.Microsecond, Dropped: 3,
		Warnings: []string{"t: the recorder dropped 3 record(s), so jobs or their times may be missing"},
	}
	if got := mustRead(t, v1File(t)); !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%+v\nwant\n%+v", got, want)
	}
}

// A key or a record that the reader did not know would give a warning.
func TestVersion1WithTurnsAndPreemptionStaysReadable(t *testing.T) {
	data, err := os.ReadFile("../../trace/testdata/v1-turns.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	want := &Trace{
		Source: Recording, Duration: 49 * ms,
		Settings: trace.Header{
			Origin: trace.Synthetic, Note: "what version 1 has gained", Budget: 1000, Slots: 4, ConcurrentLoads: 2, PCEMode: "auto",
			MinIdle: 5 * time.Minute, MaxBypass: 10 * time.Minute, Adaptive: true, PreemptAfter: 30 * time.Second,
			GPUs: 2, GPUMemory: 800, GPUQueueDepth: 3,
		},
		Circuits: []trace.Circuit{{
			ID: "small", SRSBytes: 400, WorkingSet: 100, Partitions: 1, Priority: budget.Normal, Auto: true, GPUMemory: 300, Measured: 120, Settled: true,
		}},
		Jobs: []Arrival{{
			ID: "a", Circuit: "small", At: ms, Line: 3, Partitions: 1, WorkingSet: 150,
			Priority: budget.Low, HasPriority: true, Preemptible: true, Outcome: trace.Done, Ended: 50 * ms,
			Stops: []Stop{{Started: 2 * ms, Ended: 9 * ms, Peak: 170}},
			Timings: []Timing{{
				Admitted: 10 * ms, Started: 11 * ms, Synthesized: 30 * ms, ProveStarted: 36 * ms, Ended: 50 * ms,
				TurnBegan: 35 * ms, TurnEnded: 48 * ms, Busy: 12 * ms, Measured: 120, Peak: 180,
			}},
		}},
	}
	if got := mustRead(t, string(data)); !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%+v\nwant\n%+v", got, want)
	}
}

func TestJobLinesLeaveTheRestUnknown(t *testing.T) {
	got := mustRead(t, `{"type":"job","id":"late","circuit":"x","at_ms":1e3,"partitions":4.0,"priority":"low"}
		{ "Type": "JOB", "ID": "early", " circuit ": " y ", "AT_MS": 0, "priority": null }`)
	want := &Trace{Source: JobLines, Settings: unknownSettings(), Jobs: []Arrival{
		{ID: "early", Circuit: "y", Line: 2, Ended: Unknown},
		{ID: "late", Circuit: "x", At: time.Second, Line: 1, Partitions: 4, Priority: budget.Low, HasPriority: true, Ended: Unknown},
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%+v\nwant\n%+v", got, want)
	}
}

func TestDaemonLogsBecomeTraces(t *testing.T) {
	tr := mustRead(t, sampleLog(t)+sampleLog(t))
	if tr.Source != DaemonLog || len(tr.Jobs) != 6 || tr.GPUs != 1 || tr.Settings.Budget != 256<<30 || len(tr.Loads) != 8 || len(tr.Warnings) != 0 {
		t.Fatalf("%+v", tr)
	}
	if !slices.Equal(tr.Restarts, []time.Duration{159616 * ms}) || tr.Jobs[3].At.Round(ms) != 164616*ms {
		t.Errorf("restarts at %v, then a job at %v", tr.Restarts, tr.Jobs[3].At)
	}
	winning := tr.Jobs[5].Timings[0]
	synthesis, _ := winning.Synthesis()
	gpu, _ := winning.GPU()
	if synthesis != 410*ms || gpu != 140*ms || winning.WithPCE || tr.Jobs[5].Outcome != trace.Done {
		t.Errorf("%+v", tr.Jobs[5])
	}
}

func TestFilesAsPeopleSaveThemReadTheSame(t *testing.T) {
	utf16 := func(s string) string {
		out, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
		return out
	}
	for _, clean := range []string{v1File(t), sampleLog(t)} {
		want := mustRead(t, clean)
		for name, untidy := range map[string]string{
			"BOM":               "\ufeff" + clean,
			"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
			"stray spaces":      strings.ReplaceAll(clean, "\n", " \t\n  "),
			"no final newline":  strings.TrimSpace(clean),
			"blank lines after": clean + "\n\n",
			"zeros after":       clean + "\x00\x00\x00",
			"UTF-16":            utf16(clean),
			"gzip":              gzipped(clean),
			"gzip of UTF-16":    gzipped(utf16(clean)),
			"two gzip members":  gzipped(clean[:99]) + gzipped(clean[99:]),
		} {
			if got := mustRead(t, untidy); !reflect.DeepEqual(got, want) {
				t.Errorf("%s: got\n%+v\nwant\n%+v", name, got, want)
			}
		}
	}
}

func TestATraceCutAnywhereReplaysWithAWarning(t *testing.T) {
	whole := v1File(t)
	for end := strings.Index(whole, `{"type":"load"`); end < len(whole); end += 3 {
		cut := whole[:end]
		midLine := !strings.HasSuffix(strings.TrimSpace(cut), "}")
		for after, jobs := range map[string]int{"": 1, whole: 2, "\n" + whole: 2} {
			tr := mustRead(t, cut+after)
			if len(tr.Jobs) != jobs || len(tr.Restarts) != jobs-1 {
				t.Fatalf("cut at %d: %d jobs, restarts at %v", end, len(tr.Jobs), tr.Restarts)
			}
			if midLine {
				wantWarning(t, tr, "cut short")
			}
		}
	}
}

func TestCutGzipReplaysWithAWarning(t *testing.T) {
	packed := gzipped(string(jobLines(2000)))
	tr := mustRead(t, packed[:len(packed)/2])
	if n := len(tr.Jobs); n < 500 || n > 1500 {
		t.Errorf("%d jobs", n)
	}
	wantWarning(t, tr, "gzip data is cut short")
}

func TestRunsLieEndToEnd(t *testing.T) {
	second := strings.NewReplacer(`"slots":4`, `"slots":5`, `"srs_bytes":400`, `"srs_bytes":444`, `"pce_file":false`, `"pce_file":true`).Replace(v1File(t))
	tr := mustRead(t, header+v1File(t)+header+second)
	if !slices.Equal(tr.Restarts, []time.Duration{71 * ms}) || tr.Jobs[1].Timings[0].Ended != 131*ms || tr.Settings != v1Header {
		t.Errorf("%+v", tr)
	}
	if c := tr.Circuits; len(c) != 1 || c[0].SRSBytes != 444 || c[0].PCEFile {
		t.Errorf("circuits are %+v", c)
	}
	wantWarning(t, tr, "settings changed")
}

func TestPartitionsFindTheirJobOrAreLeftOut(t *testing.T) {
	partition := func(seq int) string {
		return fmt.Sprintf(`{"type":"partition","seq":%d,"index":0,"admitted_ms":1,"started_ms":2,"synthesized_ms":5,"prove_started_ms":4,"ended_ms":9}`+"\n", seq)
	}
	tr := mustRead(t, partition(1)+partition(2)+job(`,"seq":1`))
	want := []Timing{{Admitted: ms, Started: 2 * ms, Synthesized: 5 * ms, ProveStarted: 5 * ms, Ended: 9 * ms}}
	if len(tr.Jobs) != 1 || !slices.Equal(tr.Jobs[0].Timings, want) {
		t.Errorf("%+v", tr.Jobs)
	}
	wantWarning(t, tr, "1 job(s) have times but no job record")
}

func TestKeysOfTheUsersOwnGetOneWarning(t *testing.T) {
	tr := mustRead(t, job(`,"sector":{"a":["}",1]}`)+job(`,"sector":2,"partitions":3`))
	if len(tr.Warnings) != 1 || tr.Jobs[1].Partitions != 3 {
		t.Errorf("%+v", tr)
	}
	wantWarning(t, tr, "line 1: ignoring the unknown key job.sector")
}

func TestNamesThatAreNotUTF8StayApart(t *testing.T) {
	latin1 := strings.Replace(job(""), `"c"`, "\"caf\xe9\"", 1) + strings.Replace(job(""), `"c"`, "\"caf\xe8\"", 1)
	if jobs := mustRead(t, latin1).Jobs; jobs[0].Circuit != "caf\xe9" || jobs[1].Circuit != "caf\xe8" {
		t.Errorf("circuits are %q and %q", jobs[0].Circuit, jobs[1].Circuit)
	}
}

func TestBadInputNamesItsLineAndCause(t *testing.T) {
	ok := job("")
	partition := `{"type":"partition","seq":1,"index":1,"admitted_ms":1,"started_ms":1,"ended_ms":2}` + "\n"
	for _, c := range [][2]string{
		{"", "t: no jobs"},
		{header, "t: no jobs"},
		{"TIMELINE,1,GPU_QUEUE,a,monolithic\n", "no jobs: this cuzk daemon log"},
		{"\nid,circuit\n" + ok, "line 2: id,circuit is neither"},
		{"[" + ok + "]", "line 1: this is a JSON array"},
		{ok + "\n\x1b[2J\n" + ok, `line 3: expected a JSON object, found "\x1b[2J"`},
		{ok + ok[:20] + "\n" + ok, "line 2: the line ends in the middle"},
		{ok + ok[:20] + "\n", "line 2: the line ends in the middle"},
		{ok + `{"type":job}`, "line 2: not valid JSON"},
		{strings.Replace(ok, "}", "},", 1), "line 1: text follows the record"},
		{`{"type":"header","version":2,"slots":"many"}`, "version 2, and this build reads up to version 1"},
		{`{"type":"header"}`, `needs "version"`},
		{`{"id":"a"}`, `no "type"`},
		{`{"type":"jobs"}`, `did you mean "job"?`},
		{`{"type":"job","at_ms":0}`, `needs "circuit"`},
		{`{"type":"job","circuit":"c","at":5}`, `needs "at_ms"`},
		{`{"type":"job","circuit":" ","at_ms":0}`, "name is empty"},
		{`{"type":"job","circuit":"c","at_ms":-1}`, "cannot be negative"},
		{`{"type":"job","circuit":"c","at_ms":"5s"}`, "must be a number"},
		{`{"type":"job","circuit":"c","at_ms":1768471200000}`, "not from 1970"},
		{job(`,"partitons":3`), `unknown key "partitons": did you mean "partitions"?`},
		{job(`,"AT_MS":3`), `"at_ms" is given twice`},
		{job(`,"at_ms":3`), `"at_ms" is given twice`},
		{job(strings.Repeat(`,"note":1`, maxKeys)), "more than 64 keys"},
		{job(`,"partitions":0`), "at least 1"},
		{job(`,"partitions":2.5`), "whole number"},
		{job(`,"partitions":1e99`), "too large"},
		{job(`,"priority":"urgent"`), "use one of low, normal"},
		{job(`,"priority":3`), "text in double quotes"},
		{job(`,"seq":1`) + job(`,"seq":1`), "line 2: \"seq\" 1 is already that of the job on line 1"},
		{job(`,"seq":1,"partitions":1`) + partition, `line 2: "index" is 1`},
		{job(`,"seq":1`) + partition + partition, "two records of partition 1"},
		{job(`,"partitions":100001`), "limit of 100000 for a job"},
		{"TIMELINE,1,SYNTH_START,a,partition=100000\n", "limit of 100000 for a job"},
		{strings.Repeat(job(`,"partitions":100000`), 201), "line 201: more than 20000000 partitions"},
		{ok + strings.Repeat(" ", 2*MaxLineBytes), "line 2: the line is longer than the limit"},
		{gzipped(ok)[:10] + "\xff\xff\xff\xff", "damaged gzip"},
	} {
		_, err := Read(strings.NewReader(c[0]), "t")
		if err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.100q: got %v, want %q", c[0], err, c[1])
		} else if strings.Contains(c[1], "no jobs") && !errors.Is(err, ErrNoJobs) {
			t.Errorf("%v is not ErrNoJobs", err)
		}
	}
}

func TestReadErrorIsNotTakenForTheEnd(t *testing.T) {
	if _, err := Read(io.MultiReader(strings.NewReader(job("")), iotest.ErrReader(iotest.ErrTimeout)), "t"); !errors.Is(err, iotest.ErrTimeout) {
		t.Errorf("got %v", err)
	}
}

func TestGzipLimitsHold(t *testing.T) {
	for limit, s := range map[string]source{
		"times its size": {unpacked: ratioAppliesFrom, packed: &counter{n: 1000}},
		"4 GiB":          {unpacked: MaxUnpackedBytes, packed: &counter{n: 1 << 30}},
	} {
		s.Reader = strings.NewReader("more")
		if _, err := io.ReadAll(&s); err == nil || !strings.Contains(err.Error(), limit) {
			t.Errorf("got %v, want %q", err, limit)
		}
	}
}

func TestSortByIsAStableSort(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var got []trace.Resize
		for i, at := range rapid.SliceOf(rapid.IntRange(0, 5)).Draw(t, "times") {
			got = append(got, trace.Resize{Budget: int64(i), At: time.Duration(at)})
		}
		want := slices.Clone(got)
		slices.SortStableFunc(want, func(a, b trace.Resize) int { return cmp.Compare(a.At, b.At) })
		sortBy(got, func(r *trace.Resize) time.Duration { return r.At })
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func FuzzRead(f *testing.F) {
	f.Add(v1File(f))
	f.Add(v1File(f)[:700] + v1File(f))
	f.Add(gzipped(job(`,"x":[{"y":"\"}"}]`)))
	f.Add(job(`,"partitions":3,"priority":"low"`))
	f.Add("TIMELINE,9000,SYNTH_START,a,partition=0\nTIMELINE,9900,GPU_END,a,worker=0,partition=0,gpu_ms=5\nTIMELINE,1,SYNTH_START,b,kind=window-post\n")
	f.Fuzz(func(t *testing.T, data string) {
		tr, err := Read(strings.NewReader(data), "t")
		if err != nil {
			if strings.ContainsAny(err.Error(), "\x1b\n\r") {
				t.Fatalf("control characters in %q", err)
			}
			return
		}
		var previous time.Duration
		for _, j := range tr.Jobs {
			if j.At < previous || j.At > MaxTime || j.Circuit == "" || j.Partitions < 0 || j.Partitions > MaxPartitionsPerJob {
				t.Fatalf("%+v", j)
			}
			previous = j.At
			for _, p := range j.Timings {
				synthesis, _ := p.Synthesis()
				gpu, _ := p.GPU()
				if synthesis < 0 || gpu < 0 || p.Admitted < 0 || p.Started < p.Admitted {
					t.Fatalf("%+v", p)
				}
			}
		}
	})
}

func jobLines(jobs int) []byte {
	var out []byte
	for i := range jobs {
		out = fmt.Appendf(out, `{"type":"job","id":"s-%d","circuit":"porep-32g","at_ms":%d}`+"\n", i, i*37)
	}
	return out
}

func recording(jobs int) []byte {
	out := []byte(header)
	for seq := range jobs {
		at := float64(seq) * 37001.234
		out = fmt.Appendf(out, `{"type":"job","id":"s-%d","circuit":"porep-32g","at_ms":%.3f,"partitions":10,"priority":"normal","seq":%[1]d}`+"\n", seq, at)
		for i := range 10 {
			out = fmt.Appendf(out, `{"type":"partition","seq":%d,"index":%d,"admitted_ms":%.3f,"started_ms":%.3[3]f,"synthesized_ms":%.3f,"prove_started_ms":%.3f,"ended_ms":%.3f,"pce":false}`+"\n",
				seq, i, at, at+29000, at+30000, at+33600)
		}
		out = fmt.Appendf(out, `{"type":"job_end","seq":%d,"at_ms":%.3f,"outcome":"done"}`+"\n", seq, at+33600)
	}
	return out
}

func timeline(jobs int) []byte {
	var out []byte
	for i := range jobs * 10 {
		out = fmt.Appendf(out, "TIMELINE,%[1]d,SYNTH_START,s-%[4]d,partition=%[5]d\nTIMELINE,%[2]d,SYNTH_END,s-%[4]d,partition=%[5]d,synth_ms=2000\n"+
			"TIMELINE,%[2]d,GPU_START,s-%[4]d,worker=0,partition=%[5]d\nTIMELINE,%[3]d,GPU_END,s-%[4]d,worker=0,partition=%[5]d,gpu_ms=1000\n",
			i*3000, i*3000+2000, i*3000+3000, i/10, i%10)
	}
	return out
}

func BenchmarkRead(b *testing.B) {
	for _, c := range []struct {
		name string
		make func(jobs int) []byte
	}{{"lines", jobLines}, {"recording", recording}, {"log", timeline}} {
		for _, jobs := range []int{10_000, 100_000} {
			b.Run(fmt.Sprint(c.name, "/", jobs), func(b *testing.B) {
				data := c.make(jobs)
				b.SetBytes(int64(len(data)))
				b.ReportAllocs()
				for b.Loop() {
					if _, err := Read(bytes.NewReader(data), "t"); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
