package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/admit/metrics"
	"github.com/headroom-go/headroom/budget"
)

// open serves circuits with an SRS of 400 bytes, which loads in 2 s, and the given working sets.
func open(t *testing.T, workingSets map[string]int64) *admit.Controller {
	t.Helper()
	cfg := admit.DefaultConfig()
	cfg.TotalBudget, cfg.Adaptive, cfg.MaxQueuedJobs, cfg.ParamCache = 1000, false, 1, t.TempDir()
	if err := os.WriteFile(filepath.Join(cfg.ParamCache, "key"), make([]byte, 400), 0o600); err != nil {
		t.Fatal(err)
	}
	clear(cfg.Circuits)
	for id, n := range workingSets {
		cfg.Circuits[id] = admit.Circuit{SRSFile: "key", WorkingSet: n, Partitions: 1}
	}
	slow := &admit.Loader[struct{}]{Load: func(context.Context, admit.File) (struct{}, error) {
		<-time.After(2 * time.Second)
		return struct{}{}, nil
	}}
	c, err := admit.Open(cfg, admit.WithSRSLoader(slow), admit.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

// scrape returns c's page, and fails the test unless it is consistent, passes promlint and has the given lines.
func scrape(t *testing.T, c *admit.Controller, lines ...string) string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(metrics.NewCollector(c))
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	page := w.Body.String()
	if w.Code != http.StatusOK {
		t.Fatalf("status %d: %s", w.Code, page)
	}
	if problems, err := promlint.New(strings.NewReader(page)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, %v", problems, err)
	}
	for _, line := range lines {
		if !strings.Contains(page, "\nheadroom_"+line+"\n") {
			t.Errorf("no line headroom_%s", line)
		}
	}
	if t.Failed() {
		t.Fatal(page)
	}
	return page
}

func TestMetricsFollowJobsAndNameNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, map[string]int64{"a": 300, "b": 300, "huge": 5000})
		submit := func(circuit string, want error) *admit.Handle {
			h, err := c.Submit(admit.Job{ID: "secret-job", Circuit: circuit})
			if !errors.Is(err, want) {
				t.Fatalf("submitting %s: %v, want %v", circuit, err, want)
			}
			return h
		}
		next := func(h *admit.Handle) *admit.Grant {
			g, err := h.Next(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			return g
		}
		series := strings.Count(scrape(t, c, "budget_bytes 1000", "queue_head_wait_seconds 0"), "\n")

		own, _ := c.Budget().TryAcquire(50)
		defer own.Release()
		a := next(submit("a", nil))
		b := submit("b", nil)
		submit("b", admit.ErrQueueFull)
		submit("huge", budget.ErrTooLarge)
		high := budget.High
		_, _ = c.Submit(admit.Job{Circuit: "b", Priority: &high, Tenant: "secret-job's", Deadline: time.Now()}) // The page shows its refusal.
		<-time.After(7 * time.Second)
		page := scrape(t, c,
			`used_bytes{kind="srs"} 400`, `used_bytes{kind="working_set"} 300`, `used_bytes{kind="other"} 50`,
			`loaded_bytes{circuit="a",kind="srs"} 400`, `loaded_bytes{circuit="b",kind="srs"} 0`,
			"queued_jobs 1", "running_partitions 1", "synthesizing_partitions 1", "queue_head_wait_seconds 7",
			`refusals_total{circuit="b",reason="queue_full"} 1`, `refusals_total{circuit="huge",reason="too_large"} 1`,
			`refusals_total{circuit="b",reason="too_late"} 1`,
			`loads_total{circuit="a",kind="srs"} 1`, `load_duration_seconds_sum{circuit="a",kind="srs"} 2`,
			`load_duration_seconds_bucket{circuit="a",kind="srs",le="1"} 0`,
			`load_duration_seconds_bucket{circuit="a",kind="srs",le="2.5"} 1`)
		if strings.Contains(page, "secret-job") {
			t.Errorf("a job's ID is on the page:\n%s", page)
		}

		a.Release()
		next(b).Release()
		page = scrape(t, c,
			`evictions_total{circuit="a",kind="srs"} 1`, `jobs_total{circuit="b",outcome="done"} 1`, "peak_bytes 750",
			`job_wait_seconds_bucket{circuit="b",le="5"} 0`, `job_wait_seconds_bucket{circuit="b",le="10"} 1`)
		if n := strings.Count(page, "\n"); n != series {
			t.Errorf("the page grew from %d lines to %d", series, n)
		}
	})
}

func TestTryLockMissesAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, map[string]int64{"a": 300})
		idle, _ := c.Budget().TryAcquire(1000)
		tries := 0
		idle.Offer(func() bool { tries++; return tries > 2 })
		r, err := c.Budget().Acquire(t.Context(), 1)
		if err != nil {
			t.Fatal(err)
		}
		r.Release()
		scrape(t, c, "try_lock_misses_total 2")
	})
}

func TestAnyCircuitIDMakesALabelOfItsOwn(t *testing.T) {
	c := open(t, map[string]int64{"a\xff": 1, `"a\xff"`: 2, "b\"}\nup 1": 3, "證明": 4})
	var lines []string
	for i, label := range []string{`\"a\\xff\"`, `\"\\\"a\\\\xff\\\"\"`, `b\"}\nup 1`, "證明"} {
		lines = append(lines, fmt.Sprintf(`partition_charge_bytes{circuit="%s"} %d`, label, i+1))
	}
	scrape(t, c, lines...)
}
