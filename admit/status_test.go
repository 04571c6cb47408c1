package admit_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/sim/workload"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestStatusServesCuzksKeysAndWhyTheHeadWaits(t *testing.T) {
	bubble(t, 140, func(t *testing.T, r *rig) {
		r.cfg.PCE = admit.PCEAlways
		r.withBoth(porep).withSRS(snap).open()
		r.grant(snap).Release()
		lt.Pass(90 * time.Second)
		defer r.hold(gib).Value().Release()
		g, waiter := r.grant(porep), r.hold(130*gib)

		reply := httptest.NewRecorder()
		r.StatusHandler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/status", nil))
		lt.Equal(t, "content type", reply.Header().Get("Content-Type"), "application/json")
		lt.Equal(t, "valid JSON", json.Valid(reply.Body.Bytes()), true)
		lt.Mentions(t, errors.New(reply.Body.String()),
			`"uptime_secs":90,`,
			fmt.Sprintf(`"memory":{"total_bytes":%d,"used_bytes":%d,"available_bytes":%d,`, 140*gib, 118*gib, 22*gib),
			fmt.Sprintf(`"srs_bytes":%d,"pce_bytes":%d,"working_set_bytes":%d,"pooled_bytes":0,"other_bytes":%d`, 77*gib, 26*gib, 14*gib, gib),
			fmt.Sprintf(`{"circuit_id":"snap-32g","bytes":%d,"last_used_secs_ago":90,"evictable":true`, 33*gib),
			fmt.Sprintf(`"pce":[{"circuit_id":"porep-32g","bytes":%d,"last_used_secs_ago":0,"evictable":false`, 26*gib),
			fmt.Sprintf(`"holders":[{"label":"porep-32g SRS","bytes":%d}`, 44*gib),
			`"head":{"label":"daemon"`, `"reason":"memory"`)

		reply = httptest.NewRecorder()
		r.StatusHandler().ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/status", nil))
		lt.Equal(t, "status of a POST", reply.Code, http.StatusMethodNotAllowed)
		g.Release()
		waiter.Value().Release()
	})
}

func TestStatusHasTheFirstWaiterOfEachPriority(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.withSRS(porep).open()
		defer r.hold(90 * gib).Value().Release()
		for i, p := range []budget.Priority{budget.Low, budget.High, budget.Low} {
			job, err := r.Submit(admit.Job{ID: fmt.Sprint("job-", i), Circuit: porep, Priority: &p})
			lt.Is(t, err, nil)
			defer job.Cancel()
		}
		var got []string
		for _, h := range r.Status().Heads {
			got = append(got, h.Label, h.Reason)
		}
		lt.Equal(t, "heads", strings.Join(got, " "), "job-1 memory job-0 behind")
	})
}

func TestIdleStatusHasEmptyListsNotNull(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.open()
		text, err := json.Marshal(r.Status())
		lt.Is(t, err, nil)
		lt.Mentions(t, errors.New(string(text)), `"allocations":{"srs":[],"pce":[]}`, `"holders":[]`, `"head":null`, `"heads":[]`)
	})
}

func TestFirstLogLineGivesTheBudget(t *testing.T) {
	for total, partitions := range map[int64]int{100: 7, 400: 28} {
		bubble(t, total, func(t *testing.T, r *rig) {
			r.cfg.Warnings = []string{"srs.preload is deprecated"}
			r.open()
			first, rest, _ := strings.Cut(r.logged(), "\n")
			lt.Mentions(t, errors.New(first), fmt.Sprintf(`total_budget="%d GiB" max_partitions_in_budget=%d `, total, partitions))
			lt.Mentions(t, errors.New(rest), "srs.preload is deprecated")
		})
	}
}

func TestStalledHeadIsWarnedOfWithTheHoldersEverMoreRarely(t *testing.T) {
	bubble(t, 100, func(t *testing.T, r *rig) {
		r.withSRS(porep).open()
		daemon, job := r.hold(60*gib).Value(), r.start("stuck", porep)
		warnings := func() int { return strings.Count(r.logged(), "waited unusually long") }
		lt.Pass(time.Minute)
		lt.Equal(t, "warnings after a minute", warnings(), 0)
		lt.Pass(19 * time.Minute)
		lt.Equal(t, "warnings after 20", warnings(), 4)
		lt.Mentions(t, errors.New(r.logged()), "label=stuck", `\"daemon\" (60 GiB)`)
		daemon.Release()
		r.finish(job)
		lt.Equal(t, "warnings once work moves", warnings(), 4)
	})
}

func TestRecordedTraceReadsBack(t *testing.T) {
	bubble(t, 70, func(t *testing.T, r *rig) {
		var out bytes.Buffer
		r.withSRS(porep, snap).open(admit.WithTrace(&out))
		r.finish(r.start("a\n", porep), r.start("b", snap))
		lt.Equal(t, "counts", r.circuit(snap).Jobs, admit.JobCounts{Done: 1})
		lt.Is(t, r.Close(), nil)
		for kind, n := range map[string]int{"job": 2, "partition": 26, "load": 2, "eviction": 1} {
			lt.Equal(t, kind+" records", strings.Count(out.String(), fmt.Sprintf(`"type":%q`, kind)), n)
		}
		_, err := workload.Read(&out, "recording")
		lt.Is(t, err, nil)
	})
}

func TestStuckTraceWriterDelaysNoJob(t *testing.T) {
	bubble(t, 60, func(t *testing.T, r *rig) {
		unread, stuck := io.Pipe()
		defer unread.Close()
		r.withSRS(porep).open(admit.WithTrace(stuck))
		r.run(t.Context(), admit.Job{Circuit: porep, Partitions: 17_000}, func(context.Context, *admit.Grant) error { return nil }).Value()
		lt.Equal(t, "records were dropped", r.Status().TraceRecordsDropped > 0, true)
		lt.Mentions(t, r.Close(), "writing the trace")
	})
}
