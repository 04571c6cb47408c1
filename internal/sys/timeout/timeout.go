// Package timeout bounds the wait for a file system. A call into a dead network or FUSE mount
// cannot be interrupted, only left behind.
package timeout

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// ErrStuck is the error for a file system that did not answer in time.
var ErrStuck = errors.New("the file system does not answer")

// abandoned maps a path to the *atomic.Bool that is set when the call left behind on it returns.
var abandoned sync.Map

// File returns the result of use, which works on path, or ErrStuck after limit. Each call that is
// left behind holds a thread, so until it returns, further calls for its path fail at once.
func File[T any](path string, limit time.Duration, use func() (T, error)) (T, error) {
	var zero, value T
	if earlier, ok := abandoned.Load(path); ok {
		if !earlier.(*atomic.Bool).Load() {
			return zero, ErrStuck
		}
		abandoned.CompareAndDelete(path, earlier)
	}
	returned, result := new(atomic.Bool), make(chan error, 1)
	go func() {
		var err error
		value, err = use()
		returned.Store(true)
		result <- err
	}()
	select {
	case err := <-result:
		return value, err
	case <-time.After(limit):
		abandoned.Store(path, returned)
		return zero, ErrStuck
	}
}
