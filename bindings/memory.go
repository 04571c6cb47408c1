//go:build unix

package bindings

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"io"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
)

//export headroom_go_request_memory
func headroom_go_request_memory(h C.headroom_handle, bytes C.uint64_t, priority C.int32_t, label *C.const_char, out *C.headroom_handle) C.headroom_code {
	return ask(h, out, func(c *controller) (C.headroom_handle, error) {
		name, labelErr := goText("the label", label)
		given, priorityErr := priorityOrNormal(priority)
		if err := errors.Join(labelErr, priorityErr); err != nil {
			return 0, err
		}
		request := budget.Request{Bytes: goBytes(bytes), Priority: given, Label: name}
		return register(newRequest(func(ctx context.Context) (item, error) {
			r, err := c.Budget().Reserve(ctx, request)
			return reservation{r}, err
		})), nil
	})
}

//export headroom_go_reuse
func headroom_go_reuse(h C.headroom_handle, bytes C.uint64_t, early C.bool, out **C.headroom_buffer) C.headroom_code {
	return ask(h, out, func(g grant) (*C.headroom_buffer, error) {
		return admit.Reuse(g.Grant, goBytes(bytes), bool(early), newBuffer)
	})
}

// newBuffer makes an empty place for the daemon to fill.
func newBuffer(int64) (*C.headroom_buffer, func(), error) {
	buffer := (*C.headroom_buffer)(C.calloc(1, C.sizeof_headroom_buffer))
	if buffer == nil {
		return nil, nil, errors.New("out of memory")
	}
	return buffer, func() { C.free_buffer(buffer) }, nil
}

type offer struct{ budget.Offer }

func (offer) kind() string { return "offer" }

// release leaves the memory on offer, since only its evictor can free it.
func (offer) release() error { return nil }

//export headroom_go_offer
func headroom_go_offer(h C.headroom_handle, evict C.evictor, arg C.uintptr_t, out *C.headroom_handle) C.headroom_code {
	return answer(out, func() (C.headroom_handle, error) {
		if evict == nil {
			return 0, invalid("the evict function is null")
		}
		r, err := consume[reservation](h)
		if err != nil {
			return 0, err
		}
		return register(offer{r.Offer(func() bool { return bool(C.call_evictor(evict, arg)) })}), nil
	})
}

//export headroom_go_withdraw
func headroom_go_withdraw(h C.headroom_handle, out *C.headroom_handle) C.headroom_code {
	return answer(out, func() (C.headroom_handle, error) {
		o, err := consume[offer](h)
		if err != nil {
			return 0, err
		}
		r, ok := o.Withdraw()
		if !ok {
			return 0, io.EOF
		}
		return register(reservation{r}), nil
	})
}
