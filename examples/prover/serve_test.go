package main

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/headroom-go/headroom/admit"
)

// A daemon is a prover serving on loopback, with room for one waiting job.
type daemon struct {
	prover
	t        *testing.T
	dir, url string
}

func copyKeys(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(keyDir)))
	return dir
}

func testSettings(t *testing.T, total int64) settings {
	s := settings{Config: admit.EmptyConfig()}
	s.TotalBudget, s.MaxQueuedJobs, s.ParamCache = total, 1, copyKeys(t)
	return s
}

func startDaemon(t *testing.T, cfg settings) daemon {
	t.Helper()
	p, err := openProver(cfg)
	must(t, err)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	served := make(chan error, 1)
	go func() { served <- p.serve(t.Context(), l) }()
	t.Cleanup(func() {
		must(t, <-served)
		must(t, p.Close())
	})
	return daemon{p, t, cfg.ParamCache, "http://" + l.Addr().String()}
}

type answer struct {
	code   int
	header http.Header
	body   string
}

// send makes a request such as "GET /status". One that gets no answer has code 0.
func (d daemon) send(ctx context.Context, route, body string) answer {
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(ctx, method, d.url+path, strings.NewReader(body))
	if err != nil {
		return answer{body: err.Error()}
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(text)}
}

func (d daemon) expect(route, body string, code int, text string) answer {
	d.t.Helper()
	a := d.send(d.t.Context(), route, body)
	if a.code != code || !strings.Contains(a.body, text) {
		d.t.Fatalf("%s %.60q: %d %s; want %d with %q", route, body, a.code, a.body, code, text)
	}
	return a
}

func (d daemon) await(done func(admit.Status) bool) {
	for !done(d.Status()) {
		runtime.Gosched()
	}
}

// verify checks an answer's proofs as a client would, from the verifying key alone.
func (d daemon) verify(id string, a answer) {
	t := d.t
	t.Helper()
	c, err := findCircuit(id)
	must(t, err)
	key, err := readVerifyingKey(d.dir, c)
	must(t, err)
	var got outcome
	must(t, json.Unmarshal([]byte(a.body), &got))
	if len(got.Proofs) != c.partitions {
		t.Fatalf("%d proofs, want %d: %s", len(got.Proofs), c.partitions, a.body)
	}
	for i, p := range got.Proofs {
		for j, statement := range got.Proofs {
			if err := (proof{statement.Digest, p.Proof}).verify(key); (err == nil) != (i == j) {
				t.Errorf("proof %d against digest %d: %v", i, j, err)
			}
		}
	}
}

const (
	splitJob  = `{"id":"j","circuit":"split","secret":"s"}`
	urgentJob = `{"circuit":"urgent","secret":"s"}`
)

func TestACircuitIsRegisteredAndMeasuredWhenARequestNamesIt(t *testing.T) {
	d := startDaemon(t, testSettings(t, 64*mib))
	if a := d.expect("GET /status", "", http.StatusOK, `"urgent"`); strings.Contains(a.body, `"split"`) {
		t.Errorf("registered before any request: %s", a.body)
	}
	d.verify("split", d.expect("POST /prove", splitJob, http.StatusOK, ""))
	d.verify("split", d.expect("POST /prove", `{"circuit":" Split","secret":"s"}`, http.StatusOK, ""))
	d.expect("GET /metrics", "", http.StatusOK, `headroom_loads_total{circuit="split",kind="srs"} 1`)
	d.expect("GET /headroom/", "", http.StatusOK, "<title>")
	if c := d.Status().Circuits[0]; c.Circuit != "split" || c.WorkingSetBytes == 0 {
		t.Errorf("not measured: %+v", c)
	}
}

func TestAFullDaemonTurnsAwayAllButCriticalWork(t *testing.T) {
	d := startDaemon(t, testSettings(t, 64*mib))
	d.expect("POST /prove", urgentJob, http.StatusOK, "") // so that the reserve has its size
	d.expect("GET /readyz", "", http.StatusOK, `"srs_resident":false`)
	all, err := d.Budget().Acquire(t.Context(), 64*mib-d.Status().Memory.ReserveBytes)
	must(t, err)
	defer all.Release()
	d.expect("GET /readyz", "", http.StatusServiceUnavailable, `"split":{"jobs":0`)
	d.expect("GET /readyz?circuit=urgent", "", http.StatusOK, `"urgent":{"jobs":1`)

	waiting := make(chan answer, 1)
	go func() { waiting <- d.send(t.Context(), "POST /prove", splitJob) }()
	d.await(func(s admit.Status) bool { return s.Queue.Jobs == 1 })
	if a := d.expect("POST /prove", splitJob, http.StatusTooManyRequests, "queue is full"); a.header.Get("Retry-After") == "" {
		t.Error("429 without Retry-After")
	}
	d.verify("urgent", d.expect("POST /prove", urgentJob, http.StatusOK, ""))

	all.Release()
	d.verify("split", <-waiting)
	d.expect("GET /readyz?circuit=split", "", http.StatusOK, `"srs_resident":true`)
}

func TestARequestGivesItsTenantAndTimeoutAndGets429IfThatRunsOut(t *testing.T) {
	d := startDaemon(t, testSettings(t, 64*mib))
	d.expect("GET /readyz", "", http.StatusOK, "")
	all, err := d.Budget().Acquire(t.Context(), 64*mib-d.Status().Memory.ReserveBytes)
	must(t, err)
	defer all.Release()
	a := d.expect("POST /prove", `{"circuit":"split","secret":"s","timeout":"1ms"}`, http.StatusTooManyRequests, "too late")
	if after := a.header.Get("Retry-After"); after != "1" {
		t.Errorf("with nothing measured, Retry-After is %q", after)
	}

	answers := make(chan answer, 1)
	const flood = `{"id":"f","circuit":"split","secret":"s","tenant":"flood","timeout":"1h"}`
	go func() { answers <- d.send(t.Context(), "POST /prove", flood) }()
	d.await(func(s admit.Status) bool { return s.Queue.Jobs == 1 })
	d.expect("POST /prove", flood, http.StatusTooManyRequests, "queue is full")
	if j := d.FindJobs("f")[0]; j.Tenant != "flood" || j.DeadlineSecs == nil {
		t.Errorf("the job is %+v", j)
	}
	all.Release()
	d.verify("split", <-answers)
}

func TestAClientThatLeavesCancelsItsJob(t *testing.T) {
	d := startDaemon(t, testSettings(t, 64*mib))
	d.expect("GET /readyz", "", http.StatusOK, "")
	all, err := d.Budget().Acquire(t.Context(), 64*mib-d.Status().Memory.ReserveBytes)
	must(t, err)
	defer all.Release()
	ctx, leave := context.WithCancel(t.Context())
	go d.send(ctx, "POST /prove", splitJob)
	d.await(func(s admit.Status) bool { return s.Queue.Jobs == 1 })
	leave()
	d.await(func(s admit.Status) bool { return s.Circuits[0].Jobs.Cancelled == 1 })
	if s := d.Status(); s.Queue.Jobs != 0 || s.Memory.UsedBytes != all.Bytes() {
		t.Errorf("the job left something behind: %+v, %+v", s.Queue, s.Memory)
	}
}

func TestBadRequestsGetAReason(t *testing.T) {
	d := startDaemon(t, testSettings(t, 64<<10))
	for body, reason := range map[string]string{
		``:                                  "empty",
		`{"circuit":"split"`:                "unexpected EOF",
		`{"circuit":"split"}`:               "are required",
		`{"circuit":7}`:                     "cannot unmarshal number",
		`{"timeout":"soon"}`:                "must be a duration above zero",
		`{"timeout":"-1s"}`:                 "must be a duration above zero",
		`{"kind":"split"}`:                  "unknown field",
		splitJob + splitJob:                 "text follows",
		`{"circuit":"splitt","secret":"s"}`: "use one of [split urgent]",
	} {
		d.expect("POST /prove", body, http.StatusBadRequest, reason)
	}
	d.expect("POST /prove", strings.Repeat(" ", maxRequest)+splitJob, http.StatusRequestEntityTooLarge, "longer than 4096 bytes")
	d.expect("POST /prove", splitJob, http.StatusUnprocessableEntity, "the smallest budget that would do")
	d.expect("GET /prove", "", http.StatusMethodNotAllowed, "")
	d.expect("GET /readyz?circuit=huge", "", http.StatusBadRequest, "unknown circuit")
}
