package ledger

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/headroom-go/headroom/internal/size"
)

// The errors that callers test for. The public packages export and document them.
var (
	ErrTooLarge  = errors.New("can never fit in the budget")
	ErrClosed    = errors.New("the budget is closed")
	ErrQueueFull = errors.New("the queue is full")
)

// TooLargeError is ErrTooLarge with its figures.
type TooLargeError struct{ Bytes, Total, Reserve int64 }

func (e *TooLargeError) Error() string {
	s := fmt.Sprintf("%s %v of %s", size.Format(e.Bytes), ErrTooLarge, size.Format(e.Total))
	if e.Reserve > 0 {
		s += fmt.Sprintf(", of which %s is reserved for critical work", size.Format(e.Reserve))
	}
	least := Sum(e.Bytes, e.Reserve)
	if least > size.MiB {
		least = Sum(least, size.MiB-1) / size.MiB * size.MiB
	}
	return s + "; the smallest budget that would do is " + size.Exact(least)
}

func (e *TooLargeError) Unwrap() error { return ErrTooLarge }

// PanicError is a panic in users' code. It is formatted late, so that making one runs no users' code.
type PanicError struct {
	What  string
	Value any
	Stack []byte
}

func (e *PanicError) Error() string {
	if e.Stack == nil {
		return fmt.Sprintf("%s panicked: %v", e.What, e.Value)
	}
	return fmt.Sprintf("%s panicked: %v\n%s", e.What, e.Value, e.Stack)
}

func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// Guard calls f and then done with its error, even if f panics or ends its goroutine.
func Guard(what string, f func() error, done func(error)) {
	var err error
	returned := false
	defer func() {
		if v := recover(); v != nil {
			err = &PanicError{What: what, Value: v, Stack: debug.Stack()}
		} else if !returned {
			err = fmt.Errorf("%s ended its goroutine", what)
		}
		done(err)
	}()
	err = f()
	returned = true
}

// ErrOutgrown is what a load returns to Finish when Refit had no room for it.
var ErrOutgrown = errors.New("larger than its estimate")

// Finish ends e's load with Loaded, Requeue or Failed, as err says.
func (l *Ledger) Finish(e *Entry, err error) {
	switch {
	case err == nil:
		l.Loaded(e)
	case errors.Is(err, ErrOutgrown):
		l.Requeue(e)
	default:
		l.Failed(e, err)
	}
}
