package ledgertest

import (
	"errors"
	"strings"
	"testing/synctest"
	"time"
)

// TB is the part of a test, or of a property, that reports a failure.
type TB interface {
	Helper()
	Fatal(args ...any)
	Fatalf(format string, args ...any)
}

// A Call is a function that may block, running in a synctest bubble.
type Call[T any] struct {
	t     TB
	done  chan struct{}
	value T
	err   error
}

// Start runs f until it returns or blocks, so that calls arrive in the order that they are started.
func Start[T any](t TB, f func() (T, error)) *Call[T] {
	c := &Call[T]{t: t, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.value, c.err = f()
	}()
	synctest.Wait()
	return c
}

// Done reports whether the call has returned, once all that can happen without time passing has.
func (c *Call[T]) Done() bool {
	synctest.Wait()
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// Waits requires that the call is blocked.
func (c *Call[T]) Waits() {
	c.t.Helper()
	if c.Done() {
		c.t.Fatalf("the call should wait, but returned with error %v", c.err)
	}
}

// Err requires that the call has returned, and gives its error.
func (c *Call[T]) Err() error {
	c.t.Helper()
	if !c.Done() {
		c.t.Fatal("the call still waits")
	}
	return c.err
}

// Value requires that the call has succeeded, and gives its result.
func (c *Call[T]) Value() T {
	c.t.Helper()
	if err := c.Err(); err != nil {
		c.t.Fatal(err)
	}
	return c.value
}

// Mentions requires an error whose text has each of the parts.
func Mentions(t TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("error = %v, want one that mentions %q", err, part)
		}
	}
}

// Equal requires that what has the wanted value.
func Equal[T comparable](t TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s = %v, want %v", what, got, want)
	}
}

// Is requires an error that wraps target, or none if target is nil.
func Is(t TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("error = %v, want %v", err, target)
	}
}

// Pass moves the bubble's clock on by d, and lets all that follows happen.
func Pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}
