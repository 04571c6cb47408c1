package statuspage

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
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
func open(t testing.TB) *admit.Controller { return openWith(t, admit.EmptyConfig()) }

func openWith(t testing.TB, cfg admit.Config) *admit.Controller {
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

// overloaded shares its budget, and has preempted and refused jobs. It returns the IDs of some that are deep in its queue.
func overloaded(t *testing.T) (c *admit.Controller, ids []string) {
	cfg := admit.EmptyConfig()
	cfg.SharedBudget = t.TempDir()
	c = openWith(t, cfg)
	check(t, c.AddCircuit("rollup", admit.Circuit{SRSFile: keyFile(t), PCEFile: keyFile(t), WorkingSet: 2 * gib}))
	check(t, c.AddCircuit("transfer", admit.Circuit{SRSFile: keyFile(t), WorkingSet: gib}))

	ctx, cancel := context.WithCancel(t.Context())
	var runs sync.WaitGroup
	t.Cleanup(runs.Wait)
	t.Cleanup(cancel)
	started := make(chan struct{})
	signal := sync.OnceFunc(func() { close(started) })
	runs.Go(func() {
		job := admit.Job{ID: "backfill", Circuit: "rollup", WorkingSet: 7 * gib, Preemptible: true}
		_ = c.Run(ctx, job, func(ctx context.Context, _ *admit.Grant) error { // It ends with the test.
			signal()
			<-ctx.Done()
			return ctx.Err()
		})
	})
	<-started
	critical := budget.Critical
	_, err := start(t, c, admit.Job{ID: "block-7", Circuit: "rollup", Partitions: 6, Priority: &critical}).GPU(t.Context())
	check(t, err)

	for _, job := range []admit.Job{{Circuit: "rollup", WorkingSet: 11 * gib}, {Circuit: "rollup", Deadline: time.Now().Add(-time.Second)}} {
		if _, err := c.Submit(job); err == nil {
			t.Fatalf("%+v was not refused", job)
		}
	}
	for i := range 200 {
		submit(t, c, admit.Job{ID: fmt.Sprint("request-", i), Circuit: "rollup", Partitions: 4, Tenant: fmt.Sprint("customer-", i%3), Deadline: time.Now().Add(time.Hour)})
	}
	ids = []string{"request-199", "証明\u3000第七", "اثبات\u200cهای ۱۲", strings.Repeat("s3/", 25) + "7" + strings.Repeat("/in", 25)}
	for _, id := range ids[1:] {
		submit(t, c, admit.Job{ID: id, Circuit: "rollup"})
	}
	return c, ids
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
			"gpus":     "[[GPU 0 1 0 1m 30s]]",
			"faults":   "[[lost SRS file ",
			"circuits": "[[a 4 GiB not measured 4 GiB 1 2 GiB, loaded 1 GiB, loaded 0 0 ms 0 ms] [lost 1 GiB not measured 1 GiB 10 not loaded ",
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
		wantParts(t, fmt.Sprint(v.Tables["circuits"].Rows), "[[a 4 GiB")
		submit(t, c, admit.Job{ID: "two\nlines", Circuit: "a"})
		v, _ = poll(t, c, "&circuit="+url.QueryEscape(name("two\nlines")))
		wantParts(t, fmt.Sprint(v.Tables["found"].Rows), `[["two\nlines" waiting`)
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
	wantParts(t, v.Verdict, "Next is another partition of wide (1 of 20 done, 10 running): ")
	wantParts(t, fmt.Sprint(v.Figures), "{Waiting jobs 1 1 partly running}")
}

func TestTheJobThatIsCalledNextIsTheNextToStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t)
		for _, id := range []string{"a", "b"} {
			check(t, c.AddCircuit(id, admit.Circuit{SRSFile: keyFile(t), WorkingSet: 7 * gib}))
		}
		running := start(t, c, admit.Job{ID: "running", Circuit: "a"})
		for i := range 150 { // Status lists fewer.
			submit(t, c, admit.Job{ID: fmt.Sprint("early-", i), Circuit: "b"})
		}
		later := submit(t, c, admit.Job{ID: "later", Circuit: "a"})
		time.Sleep(time.Second)
		v, _ := poll(t, c, "")
		wantParts(t, v.Verdict, "Next is later, which", "It goes before early-0, which", "whose jobs go first")
		running.Release()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		g, err := later.Next(ctx)
		check(t, err)
		defer g.Release()
		v, _ = poll(t, c, "")
		wantParts(t, v.Verdict, "Next is early-0, which")
	})
}

func TestNoJobIsCalledNextWhileTheFirstWaitsForItsKey(t *testing.T) {
	head := &admit.Head{Label: "cold", Circuit: "a", Reason: "load", Why: "it waits for a load"}
	for _, next := range []*admit.JobStatus{nil, {ID: "warm", Circuit: "b", Reason: "memory"}} {
		if got := verdict(admit.QueueStatus{Head: head, Next: next}); !strings.Contains(got, "First in the queue is cold") || strings.Contains(got, "Next") {
			t.Errorf("got %q", got)
		}
	}
}

func TestEstimatesStandBesideMeasuredUse(t *testing.T) {
	var r reading
	r.Circuits = []admit.CircuitStatus{
		{Circuit: "auto", Auto: true},
		{Circuit: "found", Auto: true, WorkingSetBytes: gib},
		{Circuit: "fine", WorkingSetBytes: gib, ChargedBytes: gib, Waits: admit.Histogram{Count: 1}},
		{Circuit: "new", WorkingSetBytes: gib, ChargedBytes: 2 * gib, Waits: admit.Histogram{Count: 1}},
		{Circuit: "over", WorkingSetBytes: 2 * gib, MeasuredBytes: 3 * gib, ChargedBytes: 4 * gib},
	}
	r.Memory.TotalBytes, r.Memory.UsableBytes = 10*gib, 6*gib
	r.LogLinesDropped = 1200
	r.Adaptive = true
	v := newView(r, "")
	wantParts(t, fmt.Sprint(v.Tables["circuits"].Rows), "[auto auto not yet ", "[found auto 1 GiB ", "[fine 1 GiB no excess seen ", "[new 1 GiB not yet 2 GiB ", "[over 2 GiB 3 GiB (+50%) 4 GiB ")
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
		"":           "(unnamed)",
		"a\u202eb\n": `"a\u202eb\n"`,
		"\xff":       `"\xff"`,
	} {
		if got := name(id); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	ends := strings.Repeat("é", 1<<20)
	if a, b := name(ends+"a"+ends), name(ends+"b"+ends); a == b || len(a) > 500 {
		t.Errorf("two long IDs are shown as %s and %s", a, b)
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
