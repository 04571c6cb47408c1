package admit

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"
)

// callPatience is how long a file system, or a loader's Size, may take before callers go on without its answer.
const callPatience = 400 * time.Millisecond

var (
	errNoAnswer = errors.New("no answer")
	errExited   = errors.New("a loader's Size, or the reclaim function, ended its goroutine")
)

// A boundedCall asks something that may hang, such as a file system, on a goroutine of its own.
// However many callers it has, it asks one question at a time, so a hang costs one goroutine.
type boundedCall struct {
	ask      func() error
	patience time.Duration // 0 for callPatience

	mu            sync.Mutex
	current, next *answer   // the next serves those who came after the current was asked
	deadline      time.Time // when patience with the current one runs out
}

type answer struct {
	ready chan struct{}
	err   error
}

// start asks, or has the question asked again as soon as it can be. It returns until when to wait for the answer.
// A nil boundedCall has nothing to ask.
func (q *boundedCall) start() (*answer, time.Time) {
	if q == nil {
		return nil, time.Time{}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.next == nil {
		q.next = &answer{ready: make(chan struct{})}
	}
	a := q.next
	if q.current == nil {
		q.advance()
	}
	return a, q.deadline
}

func (q *boundedCall) advance() {
	q.current = q.next
	q.next = nil
	if q.current == nil {
		return
	}
	q.deadline = time.Now().Add(cmp.Or(q.patience, callPatience))
	go func(a *answer) {
		a.err = errExited // unless ask returns
		defer func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			close(a.ready)
			q.advance()
		}()
		a.err = q.ask()
	}(q.current)
}

// call returns the answer, or errNoAnswer if ctx or its patience ends before that.
func (q *boundedCall) call(ctx context.Context) error {
	a, deadline := q.start()
	return a.await(ctx, deadline)
}

// callBeside is call, but also waits for another, which runs at the same time.
func (q *boundedCall) callBeside(ctx context.Context, other *boundedCall) error {
	a, deadline := q.start()
	_ = other.call(ctx)
	return a.await(ctx, deadline)
}

func (a *answer) await(ctx context.Context, deadline time.Time) error {
	if a == nil {
		return nil
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	select {
	case <-a.ready:
	case <-ctx.Done():
	}
	select {
	case <-a.ready:
		return a.err
	default:
		return errNoAnswer
	}
}
