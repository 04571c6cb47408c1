//go:build cgo && unix

package bindings

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/headroom-go/headroom/internal/waiting"
)

var errNotYet = errors.New("not yet")

// A source is a job or a request. It turns a call of admit's that blocks into one that can be
// polled: a goroutine makes the call, and its result is kept until it is taken or the source is
// released. So a waiter costs no thread, and one that gives up loses nothing.
type source struct {
	job job // zero for a request

	mu      sync.Mutex
	call    *call // under way, or ended and not yet taken
	wakeUps []wakeUp
	end     error // the answer to every later take
}

// A call is one run of what a source waits for.
type call struct {
	cancel context.CancelFunc
	ended  chan struct{} // closed under the source's lock, once item and err are set
	item   item
	err    error
}

// newRequest returns a source of one item. It returns once the request is queued or answered, so
// that requests keep the order in which they were made, and one that fits can be taken at once.
func newRequest(next func(context.Context) (item, error)) *source {
	s := new(source)
	queued := make(chan struct{})
	c := s.start(waiting.Watch(context.Background(), sync.OnceFunc(func() { close(queued) })), next)
	select {
	case <-queued:
	case <-c.ended:
	}
	return s
}

// newAnswered returns a source that yields nil at once.
func newAnswered() *source {
	c := &call{cancel: func() {}, ended: make(chan struct{})}
	close(c.ended)
	return &source{call: c}
}

// newWait returns a source that yields nil once wait has returned.
func newWait(wait func(context.Context) error) *source {
	s := new(source)
	s.start(context.Background(), func(ctx context.Context) (item, error) { return nil, wait(ctx) })
	return s
}

func (*source) kind() string { return "job or request" }

func (s *source) start(ctx context.Context, next func(context.Context) (item, error)) *call {
	ctx, cancel := context.WithCancel(ctx)
	c := &call{cancel: cancel, ended: make(chan struct{})}
	s.call = c
	go func() {
		defer cancel()
		c.item, c.err = next(ctx)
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
		// Only a job is ever between calls. A grant that is ready needs no goroutine.
		it, err := s.job.tryNext()
		if it != nil || err != nil {
			return s.taken(it, err)
		}
		s.start(context.Background(), s.job.next)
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
	if err == nil && s.job.Handle == nil {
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
	ended := s.end != nil
	s.call, s.end = nil, context.Canceled
	s.mu.Unlock()
	if s.job.Handle != nil && !ended {
		s.job.Cancel() // first: giving a grant back would admit the job's next partition
	}
	if c == nil {
		return nil
	}
	c.cancel()
	<-c.ended
	if c.item == nil || c.err != nil {
		return nil
	}
	if g, ok := c.item.(grant); ok {
		g.Fail(context.Canceled) // its work was never done
		return nil
	}
	return c.item.release()
}
