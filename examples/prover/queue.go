package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	jobStream = "PROVER_JOBS"
	// jobPrefix and a circuit's name are the subject of its jobs.
	jobPrefix    = "prover.jobs."
	resultBucket = "prover-results"
	// budgetBucket has a key for the budget of each worker that was alive within budgetLife.
	budgetBucket = "prover-budgets"
	budgetLife   = time.Minute
)

// A job's ID is the key of its outcome.
var validID = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

// An outcome is how a job ended.
type outcome struct {
	Proofs []proof `json:"proofs,omitempty"`
	Error  string  `json:"error,omitempty"`
}

// A queue is the fleet's state in JetStream. A call whose context has no deadline gives up after five seconds.
type queue struct {
	js                         jetstream.JetStream
	jobs                       jetstream.Stream
	results, budgets, attempts jetstream.KeyValue
	connected                  context.Context // ends, with the cause, if the connection is closed for good
}

// openQueue makes the stream and the buckets, unless they exist: an operator may have given them replicas and limits.
func openQueue(ctx context.Context, url string, options ...nats.Option) (q queue, err error) {
	connected, closed := context.WithCancelCause(context.Background())
	q.connected = connected
	conn, err := dial(url, closed, options...)
	if err != nil {
		return q, err
	}
	defer func() {
		if err != nil {
			conn.Close()
			err = fmt.Errorf("opening the queue in JetStream: %w", err)
		}
	}()
	if q.js, err = jetstream.New(conn); err != nil {
		return q, err
	}
	q.jobs, err = q.js.Stream(ctx, jobStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		q.jobs, err = q.js.CreateStream(ctx, jetstream.StreamConfig{Name: jobStream, Subjects: []string{jobPrefix + ">"}, Retention: jetstream.WorkQueuePolicy})
	}
	if err != nil {
		return q, err
	}
	if q.results, err = q.bucket(ctx, resultBucket, 0); err != nil {
		return q, err
	}
	if q.budgets, err = q.bucket(ctx, budgetBucket, budgetLife); err != nil {
		return q, err
	}
	q.attempts, err = q.bucket(ctx, attemptBucket, attemptLife)
	return q, err
}

// bucket gives a new bucket as many replicas as the stream has, so that it is not the first to be away.
func (q queue) bucket(ctx context.Context, name string, life time.Duration) (jetstream.KeyValue, error) {
	bucket, err := q.js.KeyValue(ctx, name)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		replicas := q.jobs.CachedInfo().Config.Replicas
		return q.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: name, TTL: life, Replicas: replicas})
	}
	return bucket, err
}

func (q queue) Close() { q.js.Conn().Close() }

func (q queue) submit(ctx context.Context, req request) error {
	body, _ := json.Marshal(req)
	_, err := q.js.Publish(ctx, jobPrefix+req.Circuit, body, jetstream.WithMsgID(req.ID))
	return err
}

// store keeps a job's first outcome, and drops any later one.
func (q queue) store(ctx context.Context, key string, o outcome) error {
	body, _ := json.Marshal(o)
	_, err := q.results.Create(ctx, key, body)
	if errors.Is(err, jetstream.ErrKeyExists) {
		// A cluster also says so of a write that is under way, which may yet be lost.
		_, err = q.results.Get(ctx, key)
	}
	return err
}

func (q queue) hasOutcome(ctx context.Context, key string) (bool, error) {
	_, err := q.results.Get(ctx, key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return false, nil
	}
	return err == nil, err
}

// outcome fails with [jetstream.ErrKeyNotFound] if the job has not ended.
func (q queue) outcome(ctx context.Context, key string) (o outcome, err error) {
	entry, err := q.results.Get(ctx, key)
	if err == nil {
		err = json.Unmarshal(entry.Value(), &o)
	}
	return o, err
}

// readJob returns a message's request, and the key of its outcome even if it is malformed.
func readJob(subject string, sequence uint64, body []byte) (req request, key string, err error) {
	key = fmt.Sprint("sequence.", sequence)
	if len(body) > maxRequest {
		return req, key, fmt.Errorf("malformed job: it is longer than %d bytes", maxRequest)
	}
	name := strings.TrimPrefix(subject, jobPrefix)
	if req, err = parseRequest(body, request{Circuit: name}); validID.MatchString(req.ID) {
		key = req.ID
	} else if err == nil {
		err = fmt.Errorf(`"id" must match %s`, validID)
	}
	if err == nil && req.Circuit != name {
		err = fmt.Errorf("it names circuit %.64q, but its subject is %.80q", req.Circuit, subject)
	}
	if err != nil {
		err = fmt.Errorf("malformed job: %w", err)
	}
	return req, key, err
}

func subjectCircuit(subject string) (circuit, error) {
	c, err := findCircuit(strings.TrimPrefix(subject, jobPrefix))
	if err == nil && subject != jobPrefix+c.id {
		err = fmt.Errorf("the subject must be %s%s", jobPrefix, c.id)
	}
	return c, err
}

// A backlog is one circuit's unfinished jobs.
type backlog struct {
	circuit
	unclaimed bool   // otherwise all have been pulled, though a claim may have lapsed
	last      uint64 // the stream's number for the last job that any worker pulled
}

// backlogs lists the circuits that have jobs. Each has one consumer, which all workers share.
func (q queue) backlogs(ctx context.Context, claim time.Duration) (found []backlog, err error) {
	info, err := q.jobs.Info(ctx, jetstream.WithSubjectFilter(jobPrefix+">"))
	if err != nil || len(info.State.Subjects) == 0 {
		return nil, err
	}
	consumers, list := map[string]*jetstream.ConsumerInfo{}, q.jobs.ListConsumers(ctx)
	for consumer := range list.Info() {
		consumers[consumer.Name] = consumer
	}
	if err := list.Err(); err != nil {
		return nil, err
	}
	for subject := range info.State.Subjects {
		c, err := subjectCircuit(subject)
		if err != nil {
			err = q.rejectStray(ctx, subject)
		} else if consumer := consumers[c.id]; consumer != nil {
			found = append(found, backlog{c, consumer.NumPending > 0, consumer.Delivered.Stream})
		} else if _, err = q.jobs.CreateConsumer(ctx, consumerOf(c, claim)); err == nil {
			found = append(found, backlog{circuit: c, unclaimed: true})
		}
		if err != nil && ctx.Err() == nil { // one subject's trouble must not stop the others
			slog.Warn("cannot serve a subject", "subject", subject, "error", err)
		}
	}
	return found, nil
}

// consumerOf lifts JetStream's limit of 1,000 jobs in flight, since each worker pulls only what it has room for.
func consumerOf(c circuit, claim time.Duration) jetstream.ConsumerConfig {
	return jetstream.ConsumerConfig{Durable: c.id, FilterSubject: jobPrefix + c.id, AckWait: claim, MaxAckPending: -1}
}

// rejectStray ends a job whose subject is no circuit's. It makes no consumer, as such subjects are without number.
func (q queue) rejectStray(ctx context.Context, subject string) error {
	msg, err := q.jobs.GetLastMsgForSubject(ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil // another worker has
	} else if err != nil {
		return err
	}
	_, reason := subjectCircuit(msg.Subject)
	if reason == nil {
		return nil // the subject had a wildcard in it, and this is a proper job
	}
	_, key, _ := readJob(msg.Subject, msg.Sequence, msg.Data)
	if err := q.store(ctx, key, outcome{Error: reason.Error()}); err != nil {
		return err
	}
	if err := q.jobs.DeleteMsg(ctx, msg.Sequence); !errors.Is(err, jetstream.ErrMsgDeleteUnsuccessful) {
		return err
	}
	return nil // another worker was quicker, or the next look tries again
}

// A claim is a job that this worker has pulled. It lapses unless it is renewed within its life.
type claim struct {
	jetstream.Msg
	life time.Duration
}

// pull claims a circuit's next job, if it has one now.
func (q queue) pull(ctx context.Context, c circuit) (_ claim, ok bool, _ error) {
	consumer, err := q.jobs.Consumer(ctx, c.id)
	if err != nil {
		return claim{}, false, err
	}
	batch, err := consumer.FetchNoWait(1)
	if err != nil {
		return claim{}, false, err
	}
	if msg := <-batch.Messages(); msg != nil {
		return claim{msg, consumer.CachedInfo().Config.AckWait}, true, nil
	}
	return claim{}, false, batch.Error()
}

func (q queue) announce(ctx context.Context, budget int64) error {
	_, err := q.budgets.Put(ctx, fmt.Sprint(budget), nil)
	return err
}

// hasLarger reports whether a worker with more than budget is alive, or that cannot be told.
func (q queue) hasLarger(ctx context.Context, budget int64) bool {
	ctx, cancel := context.WithTimeout(ctx, q.js.Options().DefaultTimeout)
	defer cancel()
	others, err := q.budgets.Keys(ctx)
	return err != nil || ctx.Err() != nil || slices.ContainsFunc(others, func(key string) bool {
		other, _ := strconv.ParseInt(key, 10, 64)
		return other > budget
	})
}
