//go:build cgo

package main

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

var errNotYet = errors.New("not yet")

// A source is a job or a request. It turns a call of admit's that blocks into one that can be
// polled: a goroutine makes the call, and its result is kept until it is taken or the source is
// released. So a waiter costs no thread, and one that gives up loses nothing.
type source struct {
	next      func(context.Context) (item, error)
	cancelJob func() // nil for a request

	mu      sync.Mutex
	call    *call // under way, or ended and not yet taken
	wakeUps []wakeUp
	end     error // the answer to every later take
}

// A call is one run of a source's next.
type call struct {
	cancel context.CancelFunc
	ended  chan struct{} // closed under the source's lock, once item and err are set
	item   item
	err    error
}

// A watchedContext tells when a call is about to wait, which is when it asks for Done.
type watchedContext struct {
	context.Context
	aboutToWait func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.aboutToWait()
	return c.Context.Done()
}

// An impatientContext ends as soon as a call is about to wait.
type impatientContext struct {
	context.Context
	ended atomic.Bool
}

var closed = func() chan struct{} { c := make(chan struct{}); close(c); return c }()

func (c *impatientContext) Done() <-chan struct{} {
	c.ended.Store(true)
	return closed
}

func (c *impatientContext) Err() error {
	if c.ended.Load() {
		return context.Canceled
	}
	return nil
}

// newRequest returns a source of one item. It returns once the request is queued or answered, so
// that requests keep the order in which they were made, and one that fits can be taken at once.
func newRequest(next func(context.Context) (item, error)) *source {
	s := &source{next: next}
	queued := make(chan struct{})
	c := s.start(sync.OnceFunc(func() { close(queued) }))
	select {
	case <-queued:
	case <-c.ended:
	}
	return s
}

func (*source) kind() string { return "job or request" }

func (s *source) start(aboutToWait func()) *call {
	ctx, cancel := context.WithCancel(context.Background())
	c := &call{cancel: cancel, ended: make(chan struct{})}
	s.call = c
	go func() {
		defer cancel()
		c.item, c.err = s.next(watchedContext{ctx, aboutToWait})
		s.mu.Lock()
		defer s.mu.Unlock()
		close(c.ended)
		wakeLater(s.wakeUps)
		s.wakeUps = nil
	}()
	return c
}

// try takes an item without waiting. After errNotYet, s.call is under way. The lock is held.
func (s *source) try() (item, error) {
	if s.end != nil {
		return nil, s.end
	}
	if s.call == nil {
		// A grant that is ready needs no goroutine.
		ctx := &impatientContext{Context: context.Background()}
		if it, err := s.next(ctx); err == nil || ctx.Err() == nil {
			return s.taken(it, err)
		}
		s.start(func() {})
	}
	select {
	case <-s.call.ended:
		return s.taken(s.call.item, s.call.err)
	default:
		return nil, errNotYet
	}
}

func (s *source) taken(it item, err error) (item, error) {
	s.call, s.end = nil, err
	if err == nil && s.cancelJob == nil {
		s.end = io.EOF
	}
	return it, err
}

func (s *source) poll(w wakeUp) (item, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	it, err := s.try()
	if errors.Is(err, errNotYet) {
		s.wakeUps = append(s.wakeUps, w)
	}
	return it, err
}

func (s *source) take(timeout time.Duration) (item, error) {
	var expired <-chan time.Time
	for {
		s.mu.Lock()
		it, err := s.try()
		c := s.call
		s.mu.Unlock()
		if timeout == 0 || !errors.Is(err, errNotYet) {
			return it, err
		}
		if expired == nil {
			expired = time.After(timeout)
		}
		select {
		case <-c.ended: // another thread may take the item first
		case <-expired:
			timeout = 0
		}
	}
}

// release returns once the source holds nothing, and has no place in a queue.
func (s *source) release() error {
	s.mu.Lock()
	c := s.call
	s.call, s.end = nil, context.Canceled
	s.mu.Unlock()
	if s.cancelJob != nil {
		s.cancelJob() // first: giving a grant back would admit the job's next partition
	}
	if c == nil {
		return nil
	}
	c.cancel()
	if <-c.ended; c.err != nil {
		return nil
	}
	return c.item.release()
}
