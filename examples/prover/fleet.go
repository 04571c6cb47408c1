package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/headroom-go/headroom/admit"
)

// fleet is the flags of "prover worker" and "prover fleet".
type fleet struct {
	url, store      string
	creds           string // a file
	port, workers   int
	claim, patience time.Duration
	attached        bool
}

// Workers get their URLs in these variables. A URL may hold a secret, and any user can read a command line.
const (
	natsVariable   = "PROVER_NATS"
	keyURLVariable = "PROVER_KEY_URL"
)

func (f fleet) open(ctx context.Context) (queue, error) {
	options, err := login(f.creds)
	if err != nil {
		return queue{}, err
	}
	return openQueue(ctx, f.url, options...)
}

// run has workers prove a batch, and prints what each measured. With no jobs of its own, it serves until ctx ends.
func (f fleet) run(ctx context.Context, s settings, b batch, asJSON bool) (err error) {
	if f.url == "" {
		if f.store == "" {
			if f.store, err = os.MkdirTemp("", "prover-fleet-"); err != nil {
				return err
			}
			defer os.RemoveAll(f.store)
		}
		embedded, err := startServer(f.store, f.port)
		if err != nil {
			return err
		}
		defer embedded.Shutdown()
		f.url = embedded.ClientURL()
		slog.Info("listening", "nats", f.url)
	}
	q, err := f.open(ctx)
	if err != nil {
		return err
	}
	defer q.Close()

	jobs, run := make([]request, b.count), rand.Text()
	for i := range jobs {
		id := fmt.Sprint(run, "-", i)
		jobs[i] = request{ID: id, Circuit: b.circuits[i%len(b.circuits)].id, Secret: id}
		if err := retry(ctx, storeTimeout, func() error { return q.submit(ctx, jobs[i]) }); err != nil {
			return err
		}
	}

	working, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var results []result
	var workers sync.WaitGroup
	workers.Go(func() {
		results = f.runWorkers(working, s)
		if f.workers > 0 {
			stop(errors.New("every worker has ended"))
		}
	})
	context.AfterFunc(q.connected, func() { stop(context.Cause(q.connected)) })
	if b.count > 0 {
		err = q.collect(working, s, jobs)
	} else {
		slog.Info("serving until a signal")
		<-working.Done()
		if ctx.Err() == nil {
			err = context.Cause(working)
		}
	}
	stop(nil)
	workers.Wait()
	return errors.Join(err, report(os.Stdout, asJSON, results...))
}

// startServer runs NATS on loopback. It syncs each write, since an acknowledged job must outlive a crash.
func startServer(store string, port int) (*server.Server, error) {
	return runServer(&server.Options{
		Host: "127.0.0.1", Port: cmp.Or(port, server.RANDOM_PORT), NoSigs: true,
		JetStream: true, StoreDir: store, SyncAlways: true,
	})
}

func runServer(options *server.Options) (*server.Server, error) {
	s, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	log := serverLog{fatal: make(chan error, 1)}
	s.SetLogger(log, false, false)
	s.Start()
	select {
	case err = <-log.fatal:
	default:
		if s.ReadyForConnections(10 * time.Second) {
			return s, nil
		}
		err = errors.New("it did not become ready")
	}
	s.Shutdown()
	return nil, fmt.Errorf("starting the NATS server: %w", err)
}

// serverLog passes on the embedded server's troubles. It has no other way to say why it cannot start.
type serverLog struct{ fatal chan error }

func (serverLog) Noticef(string, ...any)           {}
func (serverLog) Debugf(string, ...any)            {}
func (serverLog) Tracef(string, ...any)            {}
func (serverLog) Warnf(format string, v ...any)    { slog.Warn("NATS", "says", fmt.Sprintf(format, v...)) }
func (l serverLog) Errorf(format string, v ...any) { l.Warnf(format, v...) }

func (l serverLog) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}

// runWorkers runs the worker processes until ctx ends, and returns the results of those that ended well.
func (f fleet) runWorkers(ctx context.Context, s settings) []result {
	args := []string{
		"worker", "-attached", "-creds", f.creds, "-keys", s.ParamCache, "-budget", fmt.Sprint(s.TotalBudget, "B"),
		"-claim", f.claim.String(), "-patience", f.patience.String(),
	}
	env := append(os.Environ(), natsVariable+"="+f.url)
	if s.keyURL != nil {
		env = append(env, keyURLVariable+"="+s.keyURL.String())
	}
	results := make([]result, f.workers)
	var all sync.WaitGroup
	for i := range results {
		all.Go(func() {
			if err := runWorker(ctx, args, env, &results[i]); err != nil {
				slog.Error("a worker died; its jobs go to the others", "error", err)
			}
		})
	}
	all.Wait()
	return slices.DeleteFunc(results, func(r result) bool { return r.Admission == "" })
}

// runWorker stops its worker by closing a pipe, which also happens if this process is killed.
func runWorker(ctx context.Context, args, env []string, r *result) error {
	var out bytes.Buffer
	cmd := child(context.WithoutCancel(ctx), args...)
	cmd.Env = env
	cmd.Stdout = &out
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { stdin.Close() })()
	if err := cmd.Run(); err != nil {
		return err
	}
	return json.Unmarshal(out.Bytes(), r)
}

// collect waits for each job's outcome, and checks it as a client would.
func (q queue) collect(ctx context.Context, s settings, jobs []request) error {
	var first error
	failed := 0
	for _, req := range jobs {
		var o outcome
		if err := retry(ctx, math.MaxInt64, func() (err error) {
			o, err = q.outcome(ctx, req.ID)
			return err
		}); err != nil {
			return err
		}
		if err := o.verify(ctx, s, req); err != nil {
			first, failed = cmp.Or(first, fmt.Errorf("%s: %w", req.ID, err)), failed+1
		}
	}
	if first != nil {
		return fmt.Errorf("%d of %d jobs failed; the first is %w", failed, len(jobs), first)
	}
	slog.Info("every job has a stored, verified result", "jobs", len(jobs))
	return nil
}

func (o outcome) verify(ctx context.Context, s settings, req request) error {
	c, err := findCircuit(req.Circuit)
	if err != nil {
		return err
	}
	if len(o.Proofs) != c.partitions {
		return fmt.Errorf("%d of %d proofs, with the error %q", len(o.Proofs), c.partitions, o.Error)
	}
	key, err := readVerifyingKey(s.ParamCache, c)
	if errors.Is(err, fs.ErrNotExist) && s.keyURL != nil { // it was proved on another machine
		if err = s.fetchKeys(ctx, admit.File{Path: filepath.Join(s.ParamCache, c.keyFile())}); err == nil {
			key, err = readVerifyingKey(s.ParamCache, c)
		}
	}
	if err != nil {
		return err
	}
	for i, p := range o.Proofs {
		if p.Digest != c.assign(req.Secret, i).Digest {
			return fmt.Errorf("proof %d is of another statement", i)
		}
		if err := p.verify(key); err != nil {
			return err
		}
	}
	return nil
}
