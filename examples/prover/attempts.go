package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A job is delivered again for many reasons that are not its fault, such as a server that is away.
// So only the deliveries on which a worker began to prove it count as attempts.

const (
	// maxAttempts keeps a job that always fails, or kills its worker, from circling.
	maxAttempts = 5
	// attemptBucket lists each job's attempts, until attemptLife after the last.
	attemptBucket = "prover-attempts"
	attemptLife   = 24 * time.Hour
	// workingPrefix and a job's name are the subject on which the worker that has the job answers.
	workingPrefix = "prover.working."
)

// A delivery is one handing of a job to a worker.
type delivery struct {
	job    string // unlike an ID, it is never used again
	number uint64
}

func deliveryOf(meta *jetstream.MsgMetadata) delivery {
	return delivery{fmt.Sprint(meta.Sequence.Stream, "-", meta.Timestamp.UnixNano()), meta.NumDelivered}
}

// countAttempt records whether d is an attempt, and returns how many the job has had. Repeating a call changes nothing.
func (q queue) countAttempt(ctx context.Context, d delivery, counts bool) (int, error) {
	var attempts []uint64
	entry, err := q.attempts.Get(ctx, d.job)
	if err == nil {
		_ = json.Unmarshal(entry.Value(), &attempts) // A damaged list counts as empty, and is replaced.
	} else if !errors.Is(err, jetstream.ErrKeyNotFound) {
		return 0, err
	}
	attempts = slices.DeleteFunc(attempts, func(number uint64) bool { return number == d.number })
	if counts {
		attempts = append(attempts, d.number)
	}
	list, _ := json.Marshal(attempts)
	_, err = q.attempts.Put(ctx, d.job, list)
	return len(attempts), err
}

// answerFor tells any worker that asks that this one has d's job, until stop is called.
func (q queue) answerFor(d delivery) (stop func(), err error) {
	sub, err := q.js.Conn().Subscribe(workingPrefix+d.job, func(question *nats.Msg) { _ = question.Respond(nil) })
	return func() { _ = sub.Unsubscribe() }, err
}

// isUnderWay reports whether a worker still has d's job from an earlier delivery.
// Its claim lapses if the stream is away, though it is alive and proving.
func (q queue) isUnderWay(d delivery) bool {
	if d.number == 1 {
		return false
	}
	_, err := q.js.Conn().Request(workingPrefix+d.job, nil, q.js.Options().DefaultTimeout)
	return err == nil
}
