package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"

	"github.com/headroom-go/headroom/budget"
)

// A fault of the queue or the store never becomes a job's outcome. The worker waits, or gives the job back.
// The contexts here end when the worker is to shut down. That stops its waits, but not its proofs.

// handle acknowledges a job once its outcome is stored, or else gives it back.
func (w *worker) handle(ctx context.Context, job claim, admitted func()) {
	stopRenewing := repeat(job.life/3, func() { _ = job.InProgress() })
	err := w.finish(ctx, job, admitted)
	stopRenewing()
	// If either answer is lost, the claim lapses and the job comes again.
	if err == nil {
		_ = job.Ack()
		return
	}
	slog.Warn("giving a job back", "subject", job.Subject(), "error", err)
	_ = job.NakWithDelay(job.life / 3)
}

// finish returns nil once the job has an outcome in the store.
func (w *worker) finish(ctx context.Context, job claim, admitted func()) error {
	meta, err := job.Metadata()
	if err != nil {
		return err
	}
	req, key, malformed := readJob(job.Subject(), meta.Sequence.Stream, job.Data())
	d := deliveryOf(meta)
	if w.queue.isUnderWay(d) {
		return errors.New("a worker is still at it")
	}
	stopAnswering, err := w.queue.answerFor(d)
	if err != nil {
		return err
	}
	defer stopAnswering()

	var ended bool // if only the acknowledgement was lost
	err = retry(ctx, storeTimeout, func() (err error) {
		ended, err = w.queue.hasOutcome(context.WithoutCancel(ctx), key)
		return err
	})
	switch {
	case ended || err != nil:
		return err
	case malformed != nil:
		return w.store(ctx, key, outcome{Error: malformed.Error()})
	}
	o, err := w.attempt(ctx, d, req, admitted)
	if err != nil {
		return err
	}
	return w.store(ctx, key, o)
}

// attempt returns the job's outcome, or an error if it is to be tried again.
func (w *worker) attempt(ctx context.Context, d delivery, req request, admitted func()) (outcome, error) {
	lasting := context.WithoutCancel(ctx)
	var attempts int
	count := func(counts bool) error {
		return retry(ctx, storeTimeout, func() (err error) {
			attempts, err = w.queue.countAttempt(lasting, d, counts)
			return err
		})
	}
	// It is counted first, since it may kill this worker.
	if err := count(true); err != nil {
		return outcome{}, err
	}
	if attempts > maxAttempts {
		return outcome{Error: fmt.Sprintf("no worker finished it in %d attempts", maxAttempts)}, nil
	}
	proofs, err := w.prover.prove(lasting, req, admitted)
	switch {
	case err == nil:
		return outcome{Proofs: proofs}, nil
	case w.leavesToOthers(lasting, err):
		return outcome{}, errors.Join(err, count(false))
	case attempts < maxAttempts && !errors.Is(err, budget.ErrTooLarge):
		return outcome{}, err
	}
	return outcome{Error: err.Error()}, nil
}

// store counts an outcome once the store has taken it.
func (w *worker) store(ctx context.Context, key string, o outcome) error {
	try := func() error { return w.queue.store(context.WithoutCancel(ctx), key, o) }
	if err := try(); err != nil {
		slog.Warn("cannot store an outcome; taking no job until it is stored", "key", key, "error", err)
		if err := w.persist(ctx, try); err != nil {
			return err
		}
	}
	w.jobs.Add(1)
	w.proofs.Add(int64(len(o.Proofs)))
	return nil
}

// persist calls try until it succeeds, or until storeTimeout after the worker is to shut down.
func (w *worker) persist(ctx context.Context, try func() error) error {
	w.unstored.Add(1)
	defer w.unstored.Add(-1)
	if retry(ctx, math.MaxInt64, try) == nil {
		return nil
	}
	return retry(context.WithoutCancel(ctx), storeTimeout, try)
}
