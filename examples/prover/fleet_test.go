package main

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
)

// These tests wait on real sockets and on the server's own clock, so they cannot run in virtual time.

type testQueue struct {
	queue
	t   *testing.T
	url string
}

// testClaim is the claim of workers in this process.
const testClaim = time.Second

func connect(t *testing.T, url string, options ...nats.Option) testQueue {
	t.Helper()
	q := testQueue{t: t, url: url}
	q.eventually(func() (err error) { // A server on a busy machine may answer late.
		q.queue, err = openQueue(t.Context(), url, options...)
		return err
	})
	t.Cleanup(q.Close)
	return q
}

func newQueue(t *testing.T) testQueue {
	t.Helper()
	server, err := startServer(t.TempDir(), 0)
	must(t, err)
	t.Cleanup(server.Shutdown)
	return connect(t, server.ClientURL())
}

func (q testQueue) eventually(try func() error) {
	q.t.Helper()
	must(q.t, retry(q.t.Context(), time.Minute, try))
}

// add submits jobs of the circuits in turn.
func (q testQueue) add(count int, ids ...string) (jobs []request) {
	q.t.Helper()
	for i := range count {
		id := fmt.Sprint(ids[i%len(ids)], "_", i)
		jobs = append(jobs, request{ID: id, Circuit: ids[i%len(ids)], Secret: id})
		q.eventually(func() error { return q.submit(q.t.Context(), jobs[i]) })
	}
	return jobs
}

// drained waits for the queue to be empty, and checks how many outcomes were ever written.
func (q testQueue) drained(outcomes int) {
	q.t.Helper()
	q.eventually(func() error {
		info, err := q.jobs.Info(q.t.Context())
		if err == nil && info.State.Msgs > 0 {
			err = fmt.Errorf("%d jobs are left", info.State.Msgs)
		}
		return err
	})
	results, err := q.js.Stream(q.t.Context(), "KV_"+resultBucket)
	must(q.t, err)
	if written := results.CachedInfo().State.LastSeq; written != uint64(outcomes) {
		q.t.Fatalf("%d outcomes were written, want %d", written, outcomes)
	}
}

func (q testQueue) wantError(key, text string) {
	q.t.Helper()
	if o, err := q.outcome(q.t.Context(), key); err != nil || !strings.Contains(o.Error, text) {
		q.t.Errorf("%s: %+v, %v; want an error with %q", key, o, err, text)
	}
}

// worker runs one in this process. Unless keyBytes is 0, a tiny key is charged that much.
func (q testQueue) worker(s settings, patience time.Duration, keyBytes int64) prover {
	q.t.Helper()
	s.MaxQueuedJobs = 8
	p, err := openProver(s)
	must(q.t, err)
	if keyBytes > 0 {
		p.keys.Size = func(admit.File) int64 { return keyBytes }
	}
	w := worker{fleet: fleet{claim: testClaim, patience: patience}, prover: p, queue: connect(q.t, q.url).queue}
	done := make(chan error, 1)
	go func() {
		w.run(q.t.Context())
		done <- p.Close()
	}()
	q.t.Cleanup(func() { must(q.t, <-done) })
	return p
}

func TestFleetCommandProvesABatchOnThreeWorkers(t *testing.T) {
	out, err := command(t, "fleet", "-keys", keyDir, "-count", "6", "-json").CombinedOutput()
	if text := string(out); err != nil || strings.Count(text, `"key_loads"`) != 3 || !strings.Contains(text, "verified result jobs=6") {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestAFleetWithNoWorkersEndsWellOnASignal(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("no signals")
	}
	fleet, logged := start(t, "fleet", "-keys", keyDir, "-workers", "0", "-count", "0")
	logged("serving")
	must(t, fleet.Process.Signal(os.Interrupt))
	must(t, fleet.Wait())
}

func TestFleetLosesNothingWhenAWorkerAndTheServerAreKilled(t *testing.T) {
	s := testSettings(t, 64*mib)
	serve := []string{"fleet", "-keys", keyDir, "-workers", "0", "-count", "0", "-store", t.TempDir()}
	server, logged := start(t, serve...)
	q := connect(t, logged("listening nats="))
	jobs := q.add(18, "split", "chain-1", "urgent")
	work := []string{"worker", "-nats", q.url, "-claim", "2s", "-keys"}

	// The victim finishes some jobs, and is sure to hold another when it dies, since a download stalls.
	claimed := make(chan struct{})
	keyServer(t, &s, func(_ http.ResponseWriter, r *http.Request) {
		close(claimed)
		<-r.Context().Done()
	})
	victim, _ := start(t, append(work, copyKeys(t), "-key-url", s.keyURL.String())...)
	<-claimed
	must(t, os.WriteFile(filepath.Join(s.ParamCache, "chain-1-1.key"), tinyKey(t), 0o600))
	must(t, victim.Process.Kill())

	start(t, append(work, s.ParamCache)...)
	_, logged = start(t, append(work, s.ParamCache)...)
	logged("working set measured")
	must(t, server.Process.Kill())
	_ = server.Wait()
	_, logged = start(t, append(serve, "-port", q.url[strings.LastIndex(q.url, ":")+1:])...)
	q = connect(t, logged("listening nats="))
	q.drained(len(jobs))
	must(t, q.collect(t.Context(), s, jobs))
}

func TestFleetLoadsKeysHalfAsOftenAsWorkersThatTakeAnyJob(t *testing.T) {
	// Six circuits with one tiny key, of which a worker holds two.
	named := circuits
	circuits = map[string]circuit{}
	defer func() { circuits = named }()
	s := testSettings(t, 512*mib)
	tiny, err := os.ReadFile(filepath.Join(keyDir, "urgent-0.key"))
	must(t, err)
	for _, id := range strings.Fields("a b c d e f") {
		circuits[id] = circuit{partitions: 1}
		must(t, os.WriteFile(filepath.Join(s.ParamCache, id+"-0.key"), tiny, 0o600))
	}
	var loads [2]result
	for i, patience := range []time.Duration{0, time.Minute} {
		t.Run(fmt.Sprint("patience ", patience), func(t *testing.T) {
			q := newQueue(t)
			jobs := q.add(72, slices.Sorted(maps.Keys(circuits))...)
			workers := []prover{q.worker(s, patience, 200*mib), q.worker(s, patience, 200*mib), q.worker(s, patience, 200*mib)}
			q.drained(len(jobs))
			must(t, q.collect(t.Context(), s, jobs))
			for _, p := range workers {
				loads[i].addStatus(p.Status())
			}
		})
	}
	anyJob, preferring := loads[0].KeyLoads, loads[1].KeyLoads
	t.Logf("%d loads, against %d", preferring, anyJob)
	if preferring < int64(len(circuits)) || 2*preferring > anyJob {
		t.Fail()
	}
}

func TestFleetEndsHopelessJobsWithAStoredError(t *testing.T) {
	t.Parallel()
	q := newQueue(t)
	bad := []struct{ circuit, body, key, reason string }{
		{"split", `{`, "sequence.1", "malformed"},
		{"split", `{"id":"a b","secret":"s"}`, "sequence.2", `"id" must match`},
		{"split", strings.Repeat(" ", maxRequest+1), "sequence.3", "longer than"},
		{"split", `{"id":"mute"}`, "mute", "are required"},
		{"split", `{"id":"crossed","circuit":"urgent","secret":"s"}`, "crossed", "its subject is"},
		{"no.such", `{"id":"stray","secret":"s"}`, "stray", "unknown circuit"},
		{"Split", `{"id":"case","secret":"s"}`, "case", "must be prover.jobs.split"},
		{"*", `{"id":"wild","secret":"s"}`, "wild", "unknown circuit"},
		{"chain-7", `{"id":"keyless","secret":"s"}`, "keyless", "chain-7-7.key"},
		{"split", `{"id":"huge","secret":"s"}`, "huge", "the smallest budget that would do"},
	}
	for _, job := range bad {
		_, err := q.js.Publish(t.Context(), jobPrefix+job.circuit, []byte(job.body))
		must(t, err)
	}
	q.worker(testSettings(t, 64*mib), time.Minute, 200*mib)
	q.drained(len(bad))
	for _, job := range bad {
		q.wantError(job.key, job.reason)
	}
}

// deliver pulls the circuit's next job, has a worker do something with it, and gives it back.
func (q testQueue) deliver(id string, do func(delivery)) {
	q.t.Helper()
	q.eventually(func() error {
		if _, err := q.backlogs(q.t.Context(), testClaim); err != nil {
			return err
		}
		job, ok, _ := q.pull(q.t.Context(), circuit{id: id})
		if !ok {
			return jetstream.ErrNoMessages
		}
		meta, err := job.Metadata()
		must(q.t, err)
		do(deliveryOf(meta))
		return job.Nak()
	})
}

func TestADeliveryIsNotAnAttempt(t *testing.T) {
	t.Parallel()
	q, s := newQueue(t), testSettings(t, 64*mib)
	jobs := q.add(1, "split")
	for range 2 * maxAttempts {
		q.deliver("split", func(delivery) {})
	}
	q.worker(s, time.Minute, 0)
	q.proved(s, jobs...)
}

func TestAJobWhoseClaimLapsesIsLeftToTheWorkerThatStillHasIt(t *testing.T) {
	t.Parallel()
	q, s := newQueue(t), testSettings(t, 64*mib)
	jobs := q.add(1, "split")
	var die func()
	q.deliver("split", func(d delivery) {
		var err error
		die, err = q.answerFor(d)
		must(t, err)
	})
	q.worker(s, time.Minute, 0)
	q.eventually(func() error {
		consumer, err := q.jobs.Consumer(t.Context(), "split")
		if err == nil && consumer.CachedInfo().Delivered.Consumer < 4 {
			err = errors.New("it has not come round twice")
		}
		return err
	})
	if ended, _ := q.hasOutcome(t.Context(), jobs[0].ID); ended {
		t.Error("a second worker took it over")
	}
	die()
	q.proved(s, jobs...)
}

func TestMoreThanAThousandJobsOfACircuitMayBeInFlight(t *testing.T) {
	t.Parallel()
	const jobs = 1001
	s := guarded(t, &server.Options{Port: server.RANDOM_PORT, StoreDir: t.TempDir()})
	q := connect(t, s.ClientURL())
	q.add(jobs, "split")
	_, err := q.backlogs(t.Context(), time.Hour)
	must(t, err)
	for i := range jobs {
		if _, ok, err := q.pull(t.Context(), circuit{id: "split"}); !ok {
			t.Fatalf("job %d was not delivered: %v", i+1, err)
		}
	}
}

func TestFleetEndsAJobThatKillsItsWorkersAndProvesNoJobTwice(t *testing.T) {
	t.Parallel()
	q := newQueue(t)
	jobs := q.add(2, "split", "urgent")
	must(t, q.store(t.Context(), jobs[1].ID, outcome{Error: "the first"}))
	must(t, q.store(t.Context(), jobs[1].ID, outcome{Error: "the second"}))
	for range maxAttempts {
		q.deliver("split", func(d delivery) {
			_, err := q.countAttempt(t.Context(), d, true)
			must(t, err)
		})
	}
	p := q.worker(testSettings(t, 64*mib), time.Minute, 0)
	q.drained(2)
	q.wantError(jobs[0].ID, "5 attempts")
	q.wantError(jobs[1].ID, "the first")
	if loaded := p.Status().Allocations.SRS; len(loaded) > 0 {
		t.Errorf("a job was run: %+v", loaded)
	}
}

func TestFleetLeavesALargeJobToALargerWorker(t *testing.T) {
	t.Parallel()
	q, s := newQueue(t), testSettings(t, 512*mib)
	jobs := q.add(1, "split")
	must(t, q.announce(t.Context(), s.TotalBudget))
	p, err := openProver(testSettings(t, 64<<10))
	must(t, err)
	defer p.Close()
	small := worker{fleet: fleet{claim: time.Second}, prover: p, queue: q.queue}
	if started, err := small.step(t.Context()); started || err != nil {
		t.Fatalf("the small worker took the job: %v, %v", started, err)
	}
	q.worker(s, time.Minute, 0)
	q.drained(1)
	must(t, q.collect(t.Context(), s, jobs))
}

func TestFleetPullsOnlyWithRoomAndKeepsALongClaimAlive(t *testing.T) {
	t.Parallel()
	q, s, key := newQueue(t), testSettings(t, 64*mib), tinyKey(t)
	claimed, answer := make(chan struct{}), make(chan struct{})
	keyServer(t, &s, func(w http.ResponseWriter, _ *http.Request) {
		close(claimed)
		<-answer
		_, _ = w.Write(key)
	})
	answers, err := q.js.Conn().SubscribeSync("$JS.ACK." + jobStream + ".chain-1.>")
	must(t, err)
	all, err := q.worker(s, time.Minute, 0).Budget().Acquire(t.Context(), s.TotalBudget)
	must(t, err)
	jobs := q.add(1, "split")
	time.Sleep(4 * pollInterval)
	q.eventually(func() error {
		split, err := q.jobs.Consumer(t.Context(), "split")
		if err == nil && split.CachedInfo().NumPending != 1 {
			t.Error("pulled with no room")
		}
		return err
	})
	all.Release()
	jobs = append(jobs, q.add(1, "chain-1")...)
	<-claimed
	// Any claim can lapse on a busy machine, so this counts the renewals.
	for renewals := 0; renewals < 3; {
		msg, err := answers.NextMsg(time.Minute)
		must(t, err)
		if string(msg.Data) == "+WPI" {
			renewals++
		}
	}
	close(answer)
	q.drained(2)
	must(t, q.collect(t.Context(), s, jobs))
}

func TestFleetPrefersLoadedKeysUntilAnotherCircuitIsOverdue(t *testing.T) {
	w, begin := worker{fleet: fleet{patience: time.Minute}}, time.Now()
	for _, step := range []struct {
		at           time.Duration
		loaded, cold uint64 // the last job that was pulled
		want         string
	}{
		{0, 0, 0, "urgent loaded cold taken"},
		{59 * time.Second, 10, 0, "urgent loaded cold taken"},
		{60 * time.Second, 20, 0, "urgent cold taken loaded"},
		{61 * time.Second, 30, 1, "urgent taken loaded cold"}, // another worker has served it
	} {
		var got []string
		for _, b := range w.order([]backlog{
			{circuit{id: "taken"}, false, 5},
			{circuit{id: "cold"}, true, step.cold},
			{circuit{id: "loaded"}, true, step.loaded},
			{circuit{id: "urgent", priority: budget.Critical}, true, 99},
		}, begin.Add(step.at), func(c circuit) bool { return c.id == "loaded" }) {
			got = append(got, b.id)
		}
		if strings.Join(got, " ") != step.want {
			t.Errorf("at %v: %q, want %s", step.at, got, step.want)
		}
	}
}
