package report

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/internal/testkit/chromium"
)

const (
	gib    = 1 << 30
	s      = time.Second
	markup = `</script><img src=x onerror=alert(1)>"'&`
)

// madeUpRun has jobs of ten partitions, queued at once, with eight partitions in
// memory at a time. The second job is rejected.
func madeUpRun(jobs int) Run {
	r := Run{
		Summary: Summary{
			Subject: "made-up.jsonl", Verdict: "Memory limits this run: the GPU idles while partitions wait for room.",
			Figures: []Figure{{"Time per proof", "45.8 s", ""}, {"Jobs", fmt.Sprint(jobs), "1 rejected"}, {"Peak", "182 GiB", "of 192 GiB"}, {"GPU busy", "78%", ""}},
		},
		Tables: []Table{{Title: "Circuits", Head: []string{"Circuit", "Jobs"}, Rows: [][]string{{"porep-32g", fmt.Sprint(jobs)}}}},
		GPUs:   1,
	}
	type change struct {
		at    time.Duration
		bytes int64
	}
	var changes []change
	var room [8]time.Duration
	var gpuFree time.Duration
	for n := range jobs {
		j := Job{ID: fmt.Sprint("sector-", n), Circuit: "porep-32g"}
		if n == 1 {
			j.Rejected = "it needs at least 200 GiB"
		}
		for i := 0; i < 10 && j.Rejected == ""; i++ {
			slot := &room[(n*10+i)%len(room)]
			p := Partition{Admitted: *slot, Started: max(*slot, 15*s)}
			p.Synthesized = p.Started + 29*s + time.Duration(i*7%5)*s
			p.GPUStarted = max(p.Synthesized, gpuFree)
			p.Ended = p.GPUStarted + 3600*time.Millisecond
			p.GPUEnded = p.Ended
			*slot, gpuFree = p.Ended, p.Ended
			r.AddGPU(GPUSample{p.GPUStarted, 1})
			r.AddGPU(GPUSample{p.Ended, 0})
			j.Partitions = append(j.Partitions, p)
			changes = append(changes, change{p.Admitted, 14 * gib}, change{p.GPUStarted, -13 * gib}, change{p.Ended, -gib})
		}
		r.Jobs = append(r.Jobs, j)
	}
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	sample := MemorySample{SRS: 44 * gib, PCE: 26 * gib, Budget: 192 * gib}
	for _, c := range changes {
		sample.At, sample.Working = c.at, sample.Working+c.bytes
		r.Memory = append(r.Memory, sample)
	}
	return r
}

func madeUpPlan() Plan {
	p := Plan{
		Summary: Summary{Subject: "made-up.jsonl", Verdict: "224 GiB is the smallest budget that meets 45 s a proof."},
		Chosen:  224 * gib, Target: 45 * s, Config: "[memory]\ntotal_budget = \"224GiB\"\n",
		Head:   []string{"Budget", "Time per proof", "Mean latency"},
		Points: []Point{{Budget: 64 * gib, PerProof: 90 * s, Rejected: 5}, {Budget: 32 * gib, Rejected: 20}},
	}
	for n := int64(96); n <= 384; n += 32 {
		t := max(38*s, 6600*s/time.Duration(n-70))
		p.Points = append(p.Points, Point{Budget: n * gib, PerProof: t, Latency: 4 * t, P99: 9 * t, Missed: int(96 / n)})
	}
	for i, pt := range p.Points {
		p.Points[i].Cells = []string{fmt.Sprintf("%d GiB", pt.Budget/gib), fmt.Sprintf("%.1f s", pt.PerProof.Seconds()), pt.Latency.String()}
	}
	return p
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func render[T any](t testing.TB, write func(io.Writer, T) error, v T) []byte {
	t.Helper()
	var out bytes.Buffer
	check(t, write(&out, v))
	return out.Bytes()
}

func hostileRun() Run {
	r := madeUpRun(3)
	r.Summary = Summary{markup, markup, []Figure{{markup, markup, markup}}, []string{markup}}
	r.Tables = []Table{{markup, []string{markup}, [][]string{{markup}}, markup, []int{1}}}
	r.Jobs[1] = Job{ID: markup, Circuit: markup, Tenant: markup, Rejected: markup}
	return r
}

func TestPagesAreRepeatableSelfContainedAndKeepTextAsText(t *testing.T) {
	plan := madeUpPlan()
	plan.Config, plan.Points[0].Cells[2] = markup, markup
	for name, page := range map[string]func() []byte{
		"run":  func() []byte { return render(t, WriteRun, hostileRun()) },
		"plan": func() []byte { return render(t, WritePlan, plan) },
	} {
		html := page()
		if !bytes.Equal(html, page()) {
			t.Errorf("%s: two renderings differ", name)
		}
		if bytes.Contains(html, []byte("<img")) || bytes.Count(html, []byte("</script>")) != 2 {
			t.Errorf("%s: text became markup", name)
		}
		if link := regexp.MustCompile(`(src|href)="[^d]|@import|url\(`).Find(html); link != nil {
			t.Errorf("%s: refers to another file: %s", name, link)
		}
		if !bytes.Contains(html, []byte("Leon Sorokin")) {
			t.Errorf("%s: uPlot's licence is missing", name)
		}
	}
}

func TestAStoppedRunShowsOverAnyOtherAndIsNoPartition(t *testing.T) {
	var d runData
	d.setJobs([]Job{{Partitions: []Partition{{0, 0, 1 * s, 1 * s, 4 * s, 4 * s, false}, {1 * s, 2 * s, 3 * s, 3 * s, 3 * s, 3 * s, true}}}}, clock(s))
	want := []int64{phases + synthesizing, phases + proving, phases + stopped, phases + proving}
	if j := d.Jobs; !slices.Equal(j.Bars[0], want) || j.Partitions[0] != 1 || j.Stopped[0] != 1 {
		t.Errorf("%+v", j)
	}
}

func TestBarFollowsThePartitionFurthestAlong(t *testing.T) {
	j := Job{Arrived: 1 * s, Partitions: []Partition{
		{20 * s, 20 * s, 22 * s, 22 * s, 23 * s, 25 * s, false},
		{3 * s, 4 * s, 8 * s, 9 * s, 11 * s, 11 * s, false},
		{4 * s, 4 * s, 13 * s, 13 * s, 14 * s, 14 * s, false},
	}}
	decode := func(bar []int64) (out [][2]int64) {
		for _, segment := range bar {
			out = append(out, [2]int64{segment % phases, segment / phases})
		}
		return out
	}
	bar := new(barMaker).bar(j, clock(s))
	want := [][2]int64{
		{waiting, 2}, {loading, 1}, {synthesizing, 4}, {queuedForGPU, 1}, {proving, 2},
		{synthesizing, 2}, {proving, 1}, {waiting, 6}, {synthesizing, 2}, {proving, 1}, {finishing, 2},
	}
	if got := decode(bar); !slices.Equal(got, want) {
		t.Errorf("the bar is %v", got)
	}
	if got := decode(sumPhases(bar)); !slices.Equal(got, [][2]int64{{waiting, 8}, {loading, 1}, {synthesizing, 8}, {queuedForGPU, 1}, {proving, 4}, {finishing, 2}}) {
		t.Errorf("its totals are %v", got)
	}
}

func TestThinningKeepsPeaksAndBudgetChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		used := rapid.SliceOfN(rapid.Int64Range(0, 1000), 50, 400).Draw(t, "used")
		resize := rapid.IntRange(0, len(used)-1).Draw(t, "resize")
		var samples []MemorySample
		for i, n := range used {
			samples = append(samples, MemorySample{At: time.Duration(i), SRS: n / 2, Working: n - n/2, Budget: int64(min(cmp.Compare(i, resize), 0) + 2)})
		}
		kept := thinMemory(samples, 20)
		peak := slices.MaxFunc(kept, func(a, b MemorySample) int { return cmp.Compare(a.used(), b.used()) })
		if len(kept) > 23 || peak.used() != slices.Max(used) || !slices.Contains(kept, samples[resize]) {
			t.Fatalf("kept %v", kept)
		}
	})
}

func TestAveragingKeepsTheGPUsBusyTime(t *testing.T) {
	steps := gpuActivity(madeUpRun(101).GPU, clock(time.Millisecond))
	for _, limit := range []int{len(steps), 20} {
		averaged, busy := averageActivity(steps, limit), 0.0
		for i, step := range averaged[1:] {
			busy += averaged[i].busy * float64(step.at-averaged[i].at)
		}
		if want := 1000 * 3600.0; len(averaged) > limit+1 || math.Abs(busy/want-1) > 0.002 {
			t.Errorf("%d steps are busy for %v ms, want %v", len(averaged), busy, want)
		}
	}
}

func TestLongRunsShowEachPhasesTotal(t *testing.T) {
	j := Job{}
	for i := range time.Duration(1000) {
		j.Partitions = append(j.Partitions, Partition{3 * i * s, 3 * i * s, (3*i + 1) * s, (3*i + 1) * s, (3*i + 2) * s, (3*i + 2) * s, false})
	}
	var d runData
	if !d.setJobs(slices.Repeat([]Job{j}, maxSegments/2999+1), clock(s)) {
		t.Fatal("the bars were not summed")
	}
	for _, bar := range d.Jobs.Bars {
		if !slices.Equal(bar, []int64{999*phases + waiting, 1000*phases + synthesizing, 1000*phases + proving}) {
			t.Fatalf("a bar is %v", bar)
		}
	}
}

func wantParts(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q lacks %q", got, part)
		}
	}
}

func TestPagesInABrowser(t *testing.T) {
	b := chromium.Start(t)
	step := func(name string, f func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			b.T = t
			f(t)
		})
	}
	shown := func() string { return chromium.Eval[string](b, `byId("shown").textContent`) }

	step("a run is drawn and hovering gives details", func(t *testing.T) {
		b.Open(render(t, WriteRun, madeUpRun(12)))
		b.WantPainted("memory", "srs", "pce", "working")
		b.WantPainted("gpu", "gpu")
		b.WantPainted("jobs", "waiting", "loading", "synthesis", "gpu", "bad")
		wantParts(t, b.Hover("memory", 0.02, 0.5), "SRS 44 GiB", "PCE 26 GiB", "Working sets 112 GiB", "In all 182 GiB", "Budget 192 GiB")
		wantParts(t, b.Hover("gpu", 0.02, 0.5), "0 of 1")
		wantParts(t, b.Hover("gpu", 0.11, 0.5), "1 of 1")
		wantParts(t, b.Hover("jobs", 0.5, 1.5/12), "sector-1", "at least 200 GiB")
		wantParts(t, b.Hover("jobs", 0.5, 0.5/12), "sector-0", "Partitions 10", "Loading 15.0 s", "On GPU 36.0 s")
	})
	step("markup stays text", func(t *testing.T) {
		b.Open(render(t, WriteRun, hostileRun()))
		if got := b.Hover("jobs", 0.5, 0.5); strings.Count(got, markup) != 4 || chromium.Eval[int](b, "document.images.length") != 0 {
			t.Errorf("the tooltip is %q", got)
		}
	})
	step("10,000 jobs keep a peak of one instant, and zoom to single jobs", func(t *testing.T) {
		r := madeUpRun(10_000)
		r.Memory[123_457].Working = 121 * gib
		b.Open(render(t, WriteRun, r))
		if peak := chromium.Eval[int64](b, "Math.max(...memoryChart.data[1])"); peak != 191*gib {
			t.Errorf("the peak drawn is %d", peak)
		}
		b.WantPainted("jobs", "waiting", "gpu")
		for range 2 {
			b.Drag("#memory .u-over", 0.03, 0.5)
		}
		wantParts(t, shown(), " of 10,000; ", "more wait throughout")
		wantParts(t, b.Hover("jobs", 0.5, 0.2), "sector-51")
		b.WantReadable("zoomed")
		b.Drag("#reset", 0, 0.5)
		if got := shown(); got != "10,000" {
			t.Errorf("after the reset, %q are shown", got)
		}
		b.Drag("#jobs .u-over", 0, 0.75)
		wantParts(t, chromium.Eval[string](b, "marked.id"), "sector-7")
		b.Type("find", "sector-4321")
		wantParts(t, chromium.Eval[string](b, `rows.length < 20 && rows.includes(marked) ? marked.id : ""`), "sector-4321")
	})
	step("each job's label differs from the others, however alike their IDs", func(t *testing.T) {
		r := madeUpRun(8)
		for i := range r.Jobs {
			r.Jobs[i].ID = fmt.Sprintf("%s-%d-%s-%d", strings.Repeat("tenant/", 50), i/2, strings.Repeat("/proof", 50), i%2)
		}
		r.Jobs[6].ID = strings.Repeat("証明", 20) + "甲" + strings.Repeat("証明", 20)
		r.Jobs[7].ID = strings.Repeat("証明", 20) + "乙" + strings.Repeat("証明", 20)
		b.Open(render(t, WriteRun, r))
		b.WantReadable("alike")
		labels := b.ChartTexts("jobs")
		wantParts(t, fmt.Sprint(labels), "甲", "乙", "job 3")
		if distinct := slices.Compact(slices.Sorted(slices.Values(labels))); len(distinct) != len(labels) {
			t.Errorf("the labels are %q", labels)
		}
		b.Type("find", r.Jobs[3].ID)
		wantParts(t, b.Text("#picked"), r.Jobs[3].ID, "job 4")
		b.Type("find", "証明")
		b.Do("Input.dispatchKeyEvent", chromium.Params{"type": "keyDown", "key": "Enter"})
		wantParts(t, b.Text("#matches")+b.Text("#picked"), "Match 2 of 2", "乙")
		b.Type("find", "job 9")
		wantParts(t, b.Text("#matches"), "No job")
	})
	step("a plan marks its choice and its target", func(t *testing.T) {
		b.Open(render(t, WritePlan, madeUpPlan()))
		b.WantPainted("sweep", "accent", "queued", "gpu", "bad")
		wantParts(t, b.Hover("sweep", 0.54, 0.5), "224 GiB", "Time per proof 42.9 s")
		wantParts(t, chromium.Eval[string](b, `document.querySelector(".chosen").innerText + document.querySelector("pre").innerText`), "42.9 s", `total_budget = "224GiB"`)
		b.WantReadable("made-up-plan")
	})
	step("empty results raise no error", func(t *testing.T) {
		b.Open(render(t, WriteRun, Run{}))
		wantParts(t, b.Hover("memory", 0.5, 0.5), "In all 0 B")
		if word := regexp.MustCompile(`PCE|GPU|undefined|NaN`).FindString(b.Text("main")); word != "" {
			t.Errorf("%q is in the page of a run that has none", word)
		}
		b.Open(render(t, WritePlan, Plan{}))
		if got := b.Hover("sweep", 0.5, 0.5); got != "" {
			t.Errorf("the tooltip is %q", got)
		}
	})
}

func BenchmarkWriteRun(b *testing.B) {
	for _, jobs := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(jobs), func(b *testing.B) {
			r, size := madeUpRun(jobs), 0
			b.ReportAllocs()
			for b.Loop() {
				size = len(render(b, WriteRun, r))
			}
			b.ReportMetric(float64(size)/(1<<20), "MiB/page")
		})
	}
}
