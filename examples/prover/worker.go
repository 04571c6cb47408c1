package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/headroom-go/headroom/budget"
)

const (
	// pollInterval is how soon a worker that found nothing to start looks at the queue again.
	pollInterval = 250 * time.Millisecond
	// storeTimeout is how long a job that has not begun waits for a server that is away, and a finished one at shutdown.
	storeTimeout = time.Minute
)

// A worker pulls the jobs that its prover has room for.
type worker struct {
	fleet
	prover  prover
	queue   queue
	served  map[string]service // of the circuits that have a backlog
	running sync.WaitGroup
	jobs    atomic.Int64
	proofs  atomic.Int64

	unstored    atomic.Int64 // outcomes that wait for the store
	unannounced atomic.Bool  // the last announcement of its budget failed, or the one before
}

// A service is when a circuit's backlog was last seen to move, whichever worker moved it.
type service struct {
	last uint64
	at   time.Time
}

// work proves until ctx ends, and then until it has finished every job that it claimed.
func (f fleet) work(ctx context.Context, s settings) (result, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if f.attached {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			stop()
		}()
	}
	q, err := f.open(context.WithoutCancel(ctx))
	if err != nil {
		return result{}, err
	}
	defer q.Close()
	return f.workOn(ctx, q, s)
}

// workOn also ends, with an error, if the queue's connection is closed for good.
func (f fleet) workOn(ctx context.Context, q queue, s settings) (r result, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(q.connected, stop)
	w := worker{fleet: f, queue: q}
	if w.prover, err = openProver(s); err != nil {
		return r, err
	}
	start, idle := time.Now(), peakRSS()
	slog.Info("working", "pid", os.Getpid())
	w.run(ctx)
	r = result{
		Admission: "headroom", Jobs: int(w.jobs.Load()), Proofs: w.proofs.Load(),
		Seconds: time.Since(start).Seconds(), IdleBytes: idle, PeakBytes: peakRSS(),
	}
	r.addStatus(w.prover.Status())
	return r, errors.Join(context.Cause(w.queue.connected), w.prover.Close())
}

func (w *worker) run(ctx context.Context) {
	defer w.running.Wait()
	failedBefore := false
	announce := func() {
		failed := w.queue.announce(ctx, w.budget()) != nil
		w.unannounced.Store(failed || failedBefore)
		failedBefore = failed
	}
	announce()
	defer repeat(budgetLife/4, announce)()
	for ctx.Err() == nil {
		next := time.After(pollInterval)
		started, err := w.step(ctx)
		if err != nil && ctx.Err() == nil {
			slog.Warn("cannot read the queue; trying again", "error", err)
		}
		if !started {
			select {
			case <-next:
			case <-ctx.Done():
			}
		}
	}
}

func (w *worker) budget() int64 { return w.prover.Budget().Stats().Total }

// step starts at most one job. It waits for room for the best circuit rather than take
// whichever fits, or small jobs would keep a large one out for ever.
func (w *worker) step(ctx context.Context) (started bool, err error) {
	if w.unstored.Load() > 0 {
		return false, nil // More proofs would only pile up.
	}
	backlogs, err := w.queue.backlogs(ctx, w.claim)
	if err != nil {
		return false, err
	}
	for _, b := range w.order(backlogs, time.Now(), w.holdsKey) {
		wait, cancel := context.WithTimeout(ctx, pollInterval)
		_, err := w.prover.WaitCapacity(wait, b.id)
		cancel()
		if ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) {
			return false, nil
		}
		if w.leavesToOthers(ctx, err) {
			continue
		}
		// After any other error the job is pulled all the same, to end with it.
		job, ok, err := w.queue.pull(ctx, b.circuit)
		if err != nil {
			return false, err
		}
		w.served[b.id] = service{b.last, time.Now()}
		if ok {
			// WaitCapacity reserves nothing, so the next must not be asked before this job has taken its room.
			taken, admitted := context.WithCancel(ctx)
			w.running.Go(func() {
				defer admitted()
				w.handle(ctx, job, admitted)
			})
			<-taken.Done()
			return true, nil
		}
	}
	return false, nil
}

func (w *worker) holdsKey(c circuit) bool {
	_, capacity, _ := w.prover.capacity(c.id)
	return capacity.SRSResident
}

// order sorts the backlogs by whose turn it is, and notes which have moved.
func (w *worker) order(backlogs []backlog, now time.Time, holdsKey func(circuit) bool) []backlog {
	const (
		critical = iota
		overdue
		loaded
		other
		claimed
	)
	served, ranks := map[string]service{}, map[string]int{}
	for _, b := range backlogs {
		s, known := w.served[b.id]
		if !known || s.last != b.last {
			s = service{b.last, now}
		}
		served[b.id] = s
		switch holds := holdsKey(b.circuit); {
		case b.unclaimed && b.priority == budget.Critical:
			ranks[b.id] = critical
		case now.Sub(s.at) >= w.patience:
			ranks[b.id] = overdue
		case !b.unclaimed:
			ranks[b.id] = claimed
		case holds:
			ranks[b.id] = loaded
		default:
			ranks[b.id] = other
		}
	}
	w.served = served
	// Ties fall at random, so that workers that start together load different keys.
	rand.Shuffle(len(backlogs), func(i, j int) { backlogs[i], backlogs[j] = backlogs[j], backlogs[i] })
	slices.SortStableFunc(backlogs, func(a, b backlog) int {
		return cmp.Or(cmp.Compare(ranks[a.id], ranks[b.id]), cmp.Compare(a.last, b.last))
	})
	return backlogs
}

// leavesToOthers reports whether err is for a job that is too large here, but may fit another worker.
// After the bucket of budgets has been away, the others get one round of announcements to show that they are alive.
func (w *worker) leavesToOthers(ctx context.Context, err error) bool {
	return errors.Is(err, budget.ErrTooLarge) && (w.unannounced.Load() || w.queue.hasLarger(ctx, w.budget()))
}

// retry calls try until it succeeds. It returns its last error once limit has passed, or the connection is closed for good.
func retry(ctx context.Context, limit time.Duration, try func() error) error {
	for start := time.Now(); ; {
		err := try()
		if err == nil || time.Since(start) >= limit || errors.Is(err, nats.ErrConnectionClosed) {
			return err
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// repeat calls f at each interval until stop is called.
func repeat(interval time.Duration, f func()) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for ticks := time.Tick(interval); ; f() {
			select {
			case <-ticks:
			case <-stopped:
				return
			}
		}
	}()
	return func() { stopped <- struct{}{} }
}
