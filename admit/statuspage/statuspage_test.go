package statuspage

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
)

const (
	gib    = 1 << 30
	markup = `</script><img src=x onerror=alert(1)>"'&{{script}}`
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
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

// open returns a controller of 10 GiB with no circuits, whose keys take 2 GiB and PCEs 1 GiB. Nothing is really allocated.
func open(t testing.TB) *admit.Controller {
	cfg := admit.EmptyConfig()
	cfg.TotalBudget, cfg.Adaptive, cfg.PCE = 10*gib, false, admit.PCEAlways
	loader := func(bytes int64) *admit.Loader[int] {
		return &admit.Loader[int]{Size: func(admit.File) int64 { return bytes }, Load: func(context.Context, admit.File) (int, error) { return 0, nil }}
	}
	c, err := admit.Open(cfg, admit.WithSRSLoader(loader(2*gib)), admit.WithPCELoader(loader(gib)), admit.WithLogger(slog.New(slog.DiscardHandler)))
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func keyFile(t testing.TB) string {
	path := filepath.Join(t.TempDir(), "key")
	check(t, os.WriteFile(path, []byte("key"), 0o600))
	return path
}

func submit(t testing.TB, c *admit.Controller, job admit.Job) *admit.Handle {
	h, err := c.Submit(job)
	check(t, err)
	t.Cleanup(h.Cancel)
	return h
}

func start(t testing.TB, c *admit.Controller, job admit.Job) *admit.Grant {
	g, err := submit(t, c, job).Next(t.Context())
	check(t, err)
	t.Cleanup(g.Release)
	return g
}

// busy has one job on the GPU, three that wait, a reservation and a missing key. Every name ends in suffix.
func busy(t *testing.T, suffix string) (*admit.Controller, *admit.Grant) {
	c, id := open(t), "a"+suffix
	check(t, c.AddCircuit(id, admit.Circuit{SRSFile: keyFile(t), PCEFile: keyFile(t), WorkingSet: 4 * gib}))
	check(t, c.AddCircuit("lost"+suffix, admit.Circuit{SRSFile: filepath.Join(t.TempDir(), "gone"+suffix), WorkingSet: gib}))
	held, err := c.Budget().Reserve(t.Context(), budget.Request{Label: "cache" + suffix, Bytes: gib / 2})
	check(t, err)
	t.Cleanup(held.Release)
	g := start(t, c, admit.Job{ID: "first" + suffix, Circuit: id})
	_, err = g.GPU(t.Context())
	check(t, err)
	submit(t, c, admit.Job{ID: "second" + suffix, Circuit: id})
	submit(t, c, admit.Job{ID: "third" + suffix, Circuit: id})
	low := budget.Low
	submit(t, c, admit.Job{ID: "humble" + suffix, Circuit: id, Priority: &low})
	return c, g
}

func crowded(t testing.TB, circuits int) *admit.Controller {
	c := open(t)
	for i := range circuits {
		check(t, c.AddCircuit(fmt.Sprintf("c-%04d", i), admit.Circuit{WorkingSet: gib}))
	}
	return c
}

func get(ctx context.Context, h http.Handler, method, target string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	h.ServeHTTP(reply, httptest.NewRequestWithContext(ctx, method, target, nil))
	return reply
}

func poll(t *testing.T, c *admit.Controller, query string) (v view, bytes int) {
	body := get(t.Context(), Handler(c), http.MethodGet, "/?poll"+query).Body.Bytes()
	check(t, json.Unmarshal(body, &v))
	return v, len(body)
}

func TestTheViewSaysWhatRunsWhatWaitsAndWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := busy(t, "")
		time.Sleep(90 * time.Second)
		v, _ := poll(t, c, "")
		wantParts(t, v.Verdict, "1 partition runs. Next is second, which has waited 1m 30s: the holders must release memory.")
		wantParts(t, fmt.Sprint(v.Figures), "{Budget 10 GiB }", "{Charged 7.5 GiB peak 7.5 GiB}", "{Waiting jobs 3 }", "{Loads 2 0 evicted}")
		for id, want := range map[string]string{
			"running":  "[[first a normal 0 of 1 done, 1 running 4 GiB 0 ms]] }",
			"waiting":  "[[second a normal 0 of 1 done 4 GiB 1m 30s the holders must release memory] [third a normal 0 of 1 done  1m 30s earlier or more urgent work goes first] [humble a low ",
			"keys":     "[[a SRS 2 GiB in use] [a PCE 1 GiB in use]]",
			"holders":  "[[cache 512 MiB]]",
			"gpus":     "[[0 1 0 1m 30s]]",
			"faults":   "[[lost SRS file ",
			"circuits": "[[a 4 GiB no excess seen 4 GiB 1 2 GiB 1 GiB 0 0 ms 0 ms] [lost 1 GiB not yet ",
		} {
			wantParts(t, fmt.Sprint(v.Tables[id]), want)
		}
	})
}

func TestTheSearchFindsAJobThatIsNotListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := busy(t, "")
		for i := range 200 {
			submit(t, c, admit.Job{ID: fmt.Sprint("Job ", i), Circuit: "a", Tenant: "acme", Deadline: time.Now().Add(time.Hour)})
		}
		time.Sleep(time.Minute)
		v, _ := poll(t, c, "&circuit=+Job+199+")
		wantParts(t, fmt.Sprint(v.Tables["found"].Rows), "[[Job 199 waiting acme a normal 0 of 1 done 1m 0s 59m 0s left earlier or")
		wantParts(t, v.Tables["waiting"].Note, "178 more")
		v, _ = poll(t, c, "&circuit=Job+200")
		wantParts(t, v.Tables["found"].Note, "No unfinished job")
	})
}

func TestAJobThatBothRunsAndWaitsIsListedOnceWithItsPartitions(t *testing.T) {
	c := crowded(t, 1)
	start(t, c, admit.Job{ID: "wide", Circuit: "c-0000", Partitions: 20}).Release()
	v, _ := poll(t, c, "")
	wantParts(t, fmt.Sprint(v.Tables["running"].Rows), "[[wide c-0000 normal 1 of 20 done, 10 running 10 GiB ", "the holders must release memory]]")
	wantParts(t, fmt.Sprint(v.Tables["waiting"]), "[] Only the further partitions of running jobs wait.")
}

func TestEstimatesStandBesideMeasuredUse(t *testing.T) {
	var r reading
	r.Circuits = []admit.CircuitStatus{
		{Circuit: "auto"},
		{Circuit: "new", WorkingSetBytes: gib, ChargedBytes: 2 * gib, Waits: admit.Histogram{Count: 1}},
		{Circuit: "over", WorkingSetBytes: 2 * gib, MeasuredBytes: 3 * gib, ChargedBytes: 4 * gib},
	}
	r.Memory.TotalBytes, r.Memory.UsableBytes = 10*gib, 6*gib
	r.LogLinesDropped = 1200
	v := newView(r, "")
	wantParts(t, fmt.Sprint(v.Tables["circuits"].Rows), "[auto auto not yet ", "[new 1 GiB not yet 2 GiB ", "[over 2 GiB 3 GiB (+50%) 4 GiB ")
	wantParts(t, fmt.Sprint(v.Warnings, v.Figures), "Lines dropped: 1,200", "6 GiB usable", "{Resident unknown")
}

func TestPreemptionsHaveColumnsOnlyOnceThereAreAny(t *testing.T) {
	var r reading
	r.Circuits = []admit.CircuitStatus{{Circuit: "a"}, {Circuit: "b"}}
	if head := fmt.Sprint(newView(r, "").Tables["circuits"].Head); strings.Contains(head, "Preemptions") || strings.Contains(head, "lost") {
		t.Errorf("with none, the columns are %s", head)
	}
	r.Circuits[1].Preemptions = admit.Histogram{Count: 3, SumSecs: 90}
	wantParts(t, fmt.Sprint(newView(r, "").Tables["circuits"]), "Done Preemptions Time lost]", " 0  ] [b ", " 0 3 1m 30s]")
}

func TestJobsThatStatusLeavesOutAreSummed(t *testing.T) {
	c := crowded(t, 1)
	for i := range 128 {
		start(t, c, admit.Job{ID: fmt.Sprint(i), Circuit: "c-0000", WorkingSet: 1 << 20}).Synthesized()
	}
	v, _ := poll(t, c, "")
	wantParts(t, v.Tables["running"].Note, fmt.Sprintf("hold %d MiB", 128-maxRows))
}

func TestNothingIsSaidOfWhatADaemonDoesNotUse(t *testing.T) {
	c := open(t)
	v, _ := poll(t, c, "")
	wantParts(t, fmt.Sprint(v), "Nothing runs, and nothing waits", "There are no circuits.")

	check(t, c.AddCircuit("a", admit.Circuit{SRSFile: keyFile(t), WorkingSet: gib}))
	start(t, c, admit.Job{Circuit: "a"})
	v, _ = poll(t, c, "")
	if word := regexp.MustCompile(`(?i)pce|porep|filecoin|gpu`).FindString(fmt.Sprint(v)); word != "" {
		t.Errorf("%q is in %v", word, v)
	}
}

func TestTenThousandCircuitsMakeASmallViewWithTheOnesThatMatter(t *testing.T) {
	c := crowded(t, 10_000)
	start(t, c, admit.Job{Circuit: "c-9000"}).Release()
	start(t, c, admit.Job{Circuit: "c-7777"})
	v, bytes := poll(t, c, "")
	if bytes > 8<<10 {
		t.Errorf("the view is %d bytes", bytes)
	}
	wantParts(t, fmt.Sprint(v.Tables["circuits"]), "c-7777", "c-9000", "25 of 10,000")
	v, _ = poll(t, c, "&circuit=+C-4321")
	if rows := v.Tables["circuits"].Rows; len(rows) != 1 || rows[0][0] != "c-4321" {
		t.Errorf("the search found %v", rows)
	}
}

func TestNamesAreShortAndHideNothing(t *testing.T) {
	for id, want := range map[string]string{
		"":                                  "(unnamed)",
		"a\u202eb\n":                        `"a\u202eb\n"`,
		"\xff":                              `"\xff"`,
		strings.Repeat("é", 1<<20) + "-end": strings.Repeat("é", 40) + "…" + strings.Repeat("é", 36) + "-end",
	} {
		if got := name(id); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestThePageIsWholeAndOnlyReads(t *testing.T) {
	c, _ := busy(t, markup)
	html := get(t.Context(), Handler(c), http.MethodGet, "/any/path").Body.String()
	if strings.Contains(html, "<img") || strings.Count(html, "</script>") != 2 {
		t.Error("text became markup")
	}
	if link := regexp.MustCompile(`(src|href)="[^d]|@import|url\(`).FindString(html); link != "" {
		t.Errorf("it refers to another file: %s", link)
	}
	if code := get(t.Context(), Handler(c), http.MethodPost, "/").Code; code != http.StatusMethodNotAllowed {
		t.Errorf("a POST got %d", code)
	}
	c.Close()
	if code := get(t.Context(), Handler(c), http.MethodGet, "/").Code; code != http.StatusOK {
		t.Errorf("a closed controller's page got %d", code)
	}
}

func TestAReadingThatHangsHoldsNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int64
		stuck := make(chan reading)
		defer close(stuck)
		h := &handler{read: func() reading { reads.Add(1); return <-stuck }}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var requests sync.WaitGroup
		for range 10 {
			requests.Go(func() {
				if code := get(ctx, h, http.MethodGet, "/?poll").Code; code != http.StatusServiceUnavailable {
					t.Errorf("got %d", code)
				}
			})
		}
		if requests.Wait(); reads.Load() != 1 {
			t.Errorf("%d readings hang", reads.Load())
		}
	})
}

func BenchmarkPoll(b *testing.B) {
	for _, circuits := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprint(circuits), func(b *testing.B) {
			h := Handler(crowded(b, circuits))
			b.ReportAllocs()
			for b.Loop() {
				get(b.Context(), h, http.MethodGet, "/?poll")
			}
		})
	}
}
