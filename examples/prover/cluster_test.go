package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A cluster is three servers on loopback, which keep their ports and stores when they restart.
type cluster struct {
	t       *testing.T
	options [3]*server.Options
	servers [3]*server.Server
}

func freePort(t *testing.T) int {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{t: t}
	var routes []*url.URL
	for i := range c.options {
		name := fmt.Sprint("server-", i)
		route := server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: freePort(t)}
		routes = append(routes, &url.URL{Scheme: "nats", Host: fmt.Sprint(route.Host, ":", route.Port)})
		c.options[i] = &server.Options{
			ServerName: name, Tags: []string{name}, Host: "127.0.0.1", Port: freePort(t), NoSigs: true,
			JetStream: true, StoreDir: t.TempDir(), Cluster: route,
		}
	}
	for i := range c.options {
		c.options[i].Routes = routes
		c.start(i)
	}
	t.Cleanup(func() {
		for i := range c.servers {
			c.stop(i)
		}
	})
	return c
}

func (c *cluster) start(i int) {
	c.t.Helper()
	var err error
	c.servers[i], err = runServer(c.options[i].Clone())
	must(c.t, err)
}

func (c *cluster) stop(i int) {
	c.servers[i].Shutdown()
	c.servers[i].WaitForShutdown()
}

// queue has an operator make what create makes, and then opens the queue.
func (c *cluster) queue(create func(context.Context, jetstream.JetStream) error) (q testQueue) {
	c.t.Helper()
	q = testQueue{t: c.t, url: c.servers[0].ClientURL() + "," + c.servers[1].ClientURL() + "," + c.servers[2].ClientURL()}
	conn, err := nats.Connect(q.url)
	must(c.t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	must(c.t, err)
	q.eventually(func() error {
		ctx, cancel := context.WithTimeout(c.t.Context(), time.Second) // The cluster may have no leader yet.
		defer cancel()
		return create(ctx, js)
	})
	return connect(c.t, q.url)
}

func jobStreamConfig(replicas int) jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: jobStream, Subjects: []string{jobPrefix + ">"}, Retention: jetstream.WorkQueuePolicy, Replicas: replicas}
}

// send submits a job to a cluster that may be choosing a leader.
func (q testQueue) send(id string) request {
	q.t.Helper()
	job := request{ID: id, Circuit: "urgent", Secret: id}
	q.eventually(func() error { return q.submit(q.t.Context(), job) })
	return job
}

func (q testQueue) proved(s settings, jobs ...request) {
	q.t.Helper()
	ctx, cancel := context.WithTimeout(q.t.Context(), 2*time.Minute)
	defer cancel()
	must(q.t, q.collect(ctx, s, jobs))
}

func TestAFleetWithReplicasGoesOnWhileEachServerIsStoppedInTurn(t *testing.T) {
	t.Parallel()
	c, s := startCluster(t), testSettings(t, 64*mib)
	q := c.queue(func(ctx context.Context, js jetstream.JetStream) error {
		_, err := js.CreateStream(ctx, jobStreamConfig(3))
		return err
	})
	q.worker(s, time.Minute, 0)
	q.worker(s, time.Minute, 0)
	q.proved(s, q.send("first"))
	for i := range c.servers {
		var jobs []request
		for n := range 8 {
			jobs = append(jobs, q.send(fmt.Sprint("before-", i, "-", n)))
		}
		c.stop(i)
		q.proved(s, append(jobs, q.send(fmt.Sprint("during-", i)))...)
		c.start(i)
	}
}

func TestAFleetWithoutReplicasLosesNothingWhileEachServerIsStoppedInTurn(t *testing.T) {
	t.Parallel()
	c, s := startCluster(t), testSettings(t, 64*mib)
	on := func(i int) *jetstream.Placement { return &jetstream.Placement{Tags: c.options[i].Tags} }
	q := c.queue(func(ctx context.Context, js jetstream.JetStream) error {
		jobs := jobStreamConfig(1)
		jobs.Placement = on(0)
		_, err0 := js.CreateStream(ctx, jobs)
		_, err1 := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: resultBucket, Placement: on(1)})
		_, err2 := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: attemptBucket, Placement: on(2)})
		return cmp.Or(err0, err1, err2)
	})
	p := q.worker(s, time.Minute, 0)
	q.proved(s, q.send("first"))
	for i := range c.servers {
		// The worker has no room until the server has gone, so that it meets the fault with a backlog.
		all, err := p.Budget().Acquire(t.Context(), s.TotalBudget-p.Status().Memory.ReserveBytes)
		must(t, err)
		jobs := make([]request, 4)
		for n := range jobs {
			id := fmt.Sprint("job-", i, "-", n)
			jobs[n] = request{ID: id, Circuit: "split", Secret: id}
			q.eventually(func() error { return q.submit(t.Context(), jobs[n]) })
		}
		c.stop(i)
		all.Release()
		time.Sleep((maxAttempts + 1) * testClaim / 2) // A job that is given back comes again after a third of its claim.
		c.start(i)
		q.proved(s, jobs...)
	}
}

// away is a bucket whose server refuses writes while the channel is open.
type away struct {
	jetstream.KeyValue
	until   <-chan struct{}
	refused chan<- struct{}
}

func (a away) Create(ctx context.Context, key string, value []byte, options ...jetstream.KVCreateOpt) (uint64, error) {
	select {
	case <-a.until:
		return a.KeyValue.Create(ctx, key, value, options...)
	case a.refused <- struct{}{}:
		return 0, errors.New("away")
	}
}

func TestAProofWaitsForTheStoreAndIsStoredThoughItsWorkerIsShuttingDown(t *testing.T) {
	t.Parallel()
	q, s := newQueue(t), testSettings(t, 64*mib)
	p, err := openProver(s)
	must(t, err)
	defer p.Close()
	back, refused := make(chan struct{}), make(chan struct{})
	w := worker{fleet: fleet{claim: testClaim}, prover: p, queue: q.queue}
	w.queue.results = away{q.results, back, refused}
	ctx, shutDown := context.WithCancel(t.Context())
	defer shutDown()

	jobs := q.add(1, "split")
	started, err := w.step(ctx)
	if !started || err != nil {
		t.Fatal(started, err)
	}
	<-refused
	<-refused
	q.add(1, "urgent")
	if started, _ := w.step(ctx); started {
		t.Error("it took another job while it could not store the first")
	}
	shutDown()
	<-refused
	<-refused
	close(back)
	w.running.Wait()
	q.proved(s, jobs...)
}
