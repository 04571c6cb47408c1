//go:build unix

package bindings

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/ledger"
)

var (
	errInvalid   = errors.New("invalid argument")
	errBadHandle = errors.New("bad handle")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errInvalid, fmt.Sprintf(format, args...))
}

var codes = []struct {
	cause error
	code  C.headroom_code
}{
	{errInvalid, C.HEADROOM_INVALID},
	{errBadHandle, C.HEADROOM_BAD_HANDLE},
	{admit.ErrUnknownCircuit, C.HEADROOM_UNKNOWN_CIRCUIT},
	{budget.ErrTooLarge, C.HEADROOM_TOO_LARGE},
	{admit.ErrQueueFull, C.HEADROOM_QUEUE_FULL},
	{admit.ErrTooLate, C.HEADROOM_TOO_LATE},
	{budget.ErrClosed, C.HEADROOM_CLOSED},
	{context.Canceled, C.HEADROOM_CANCELLED},
	{fs.ErrNotExist, C.HEADROOM_MISSING_KEY},
	{admit.ErrInUse, C.HEADROOM_IN_USE},
}

// guard runs the body of an export. An error or a panic becomes a code and the thread's message.
func guard(body func() error) (code C.headroom_code) {
	ledger.Guard("Headroom", body, func(err error) { code = report(err) })
	return code
}

func report(err error) C.headroom_code {
	switch {
	case err == nil:
		return C.HEADROOM_OK
	case errors.Is(err, errNotYet):
		return C.HEADROOM_NOT_YET
	case err == io.EOF: //nolint:errorlint // a failed load's error may wrap io.EOF
		return C.HEADROOM_DONE
	}
	// An export runs on its caller's thread, so this is the caller's message.
	cause := err.Error()
	cause = strings.ToValidUTF8(cause[:min(len(cause), C.message_size-1)], "")
	C.headroom_set_error(C.CString(cause), retryAfterMs(err))
	for _, c := range codes {
		if errors.Is(err, c.cause) {
			return c.code
		}
	}
	return C.HEADROOM_FAILED
}

// retryAfterMs rounds up, so that a client that obeys it is not early.
func retryAfterMs(err error) C.int64_t {
	wait, ok := admit.RetryAfter(err)
	if !ok {
		return -1
	}
	return C.int64_t(math.Ceil(float64(wait) / float64(time.Millisecond)))
}

// answer is guard for an export with a result.
func answer[R any](out *R, body func() (R, error)) C.headroom_code {
	return guard(func() error {
		if out == nil {
			return invalid("the pointer for the result is null")
		}
		result, err := body()
		if err == nil {
			// As bytes, or the write barrier would take what was in *out for pointers.
			size := unsafe.Sizeof(result)
			copy(unsafe.Slice((*byte)(unsafe.Pointer(out)), size), unsafe.Slice((*byte)(unsafe.Pointer(&result)), size))
		}
		return err
	})
}

// ask is answer for an export that is given a handle.
func ask[T object, R any](h C.headroom_handle, out *R, body func(T) (R, error)) C.headroom_code {
	return answer(out, func() (none R, _ error) {
		o, err := lookUp[T](h)
		if err != nil {
			return none, err
		}
		return body(o)
	})
}

// act is ask without a result.
func act[T object](h C.headroom_handle, body func(T) error) C.headroom_code {
	return ask(h, new(struct{}), func(o T) (struct{}, error) { return struct{}{}, body(o) })
}

func goText(what string, text *C.const_char) (string, error) {
	if text == nil {
		return "", invalid("%s is null", what)
	}
	s := C.GoString(text)
	if !utf8.ValidString(s) {
		return "", invalid("%s is not UTF-8: %q", what, s)
	}
	return s, nil
}

// optionalText takes null for the empty string.
func optionalText(what string, text *C.const_char) (string, error) {
	if text == nil {
		return "", nil
	}
	return goText(what, text)
}

// goPriority returns nil for the default.
func goPriority(p C.int32_t) (*budget.Priority, error) {
	if p < C.HEADROOM_PRIORITY_DEFAULT || p > C.HEADROOM_PRIORITY_CRITICAL {
		return nil, invalid("unknown priority %d", p)
	}
	if p == C.HEADROOM_PRIORITY_DEFAULT {
		return nil, nil
	}
	priority := budget.Low + budget.Priority(p-C.HEADROOM_PRIORITY_LOW)
	return &priority, nil
}

// priorityOrNormal is goPriority for what has no circuit to give a default.
func priorityOrNormal(p C.int32_t) (budget.Priority, error) {
	given, err := goPriority(p)
	if given == nil {
		return budget.Normal, err
	}
	return *given, nil
}

// goDuration keeps a huge time huge, where multiplying would overflow.
func goDuration(ms C.int64_t) time.Duration {
	const most = math.MaxInt64 / time.Millisecond
	return min(max(time.Duration(ms), -most), most) * time.Millisecond
}

// goBytes keeps a huge size huge, so that admit refuses it as that.
func goBytes(n C.uint64_t) int64 { return int64(min(n, math.MaxInt64)) }
