package admit

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"
)

// inquiryPatience is how long a file system, or a loader's Size, may take before callers go on without its answer.
const inquiryPatience = 400 * time.Millisecond

var (
	errNoAnswer = errors.New("no answer")
	errExited   = errors.New("a loader's Size, or the reclaim function, ended its goroutine")
)

// An inquiry asks something that may hang, such as a file system, on a goroutine of its own.
// However many callers it has, it asks one question at a time, so a hang costs one goroutine.
type inquiry struct {
	ask      func() error
	patience time.Duration // 0 for inquiryPatience

	mu            sync.Mutex
	current, next *answer   // the next serves those who came after the current was asked
	deadline      time.Time // when patience with the current one runs out
}

type answer struct {
	ready chan struct{}
	err   error
}

// start asks, or has the question asked again as soon as it can be. It returns until when to wait for the answer.
// A nil inquiry has nothing to ask.
func (q *inquiry) start() (*answer, time.Time) {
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

func (q *inquiry) advance() {
	if q.current, q.next = q.next, nil; q.current == nil {
		return
	}
	q.deadline = time.Now().Add(cmp.Or(q.patience, inquiryPatience))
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

// inquire asks two things at once, and returns the first one's answer, or
// errNoAnswer if ctx or its patience ends before that.
func inquire(ctx context.Context, first, second *inquiry) error {
	a, deadline := first.start()
	other, otherDeadline := second.start()
	_ = other.await(ctx, otherDeadline)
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
