package ledger

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/headroom-go/headroom/internal/size"
)

// The errors that callers test for. The public packages export and document them.
var (
	ErrTooLarge = errors.New("can never fit in the budget")
	ErrClosed   = errors.New("the budget is closed")
)

var (
	// ErrOutgrown ends a load that Refit had no room for.
	ErrOutgrown = errors.New("larger than its estimate")
	// ErrStuck refuses those who wait for an entry whose eviction is overdue. They may load a new one.
	ErrStuck = errors.New("its eviction does not end")
)

// A waitError is a context's error with the ledger's figures. It is formatted late, off the lock.
type waitError struct {
	err         error
	awaited     string
	free, total int64
	holders     Holders
}

func (e *waitError) Error() string {
	return fmt.Sprintf("waiting for %s with %s of %s free; largest holders: %s: %v",
		e.awaited, size.Format(e.free), size.Format(e.total), e.holders, e.err)
}

func (e *waitError) Unwrap() error { return e.err }

// TooLargeError is ErrTooLarge with its figures.
type TooLargeError struct{ Bytes, Total, Reserve, Kept int64 }

func (e *TooLargeError) Error() string {
	s := fmt.Sprintf("%s %v of %s", size.Format(e.Bytes), ErrTooLarge, size.Format(e.Total))
	if e.Reserve > 0 {
		s += fmt.Sprintf(", of which %s is reserved for critical work", size.Format(e.Reserve))
	}
	if e.Kept > 0 {
		s += fmt.Sprintf(", beside %s of keys that are kept loaded (keep_loaded)", size.Format(e.Kept))
	}
	least := Sum(e.Bytes, e.Reserve, e.Kept)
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
