// Command c is package admit as a static library for C. Its interface is headroom.h, which
// documents every function here. It only translates: each rule about jobs and memory is admit's.
//
//	go build -buildmode=c-archive -o libheadroom.a ./bindings/c
package main

// #include "shim.h"
import "C"

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
)

func main() {}

//export headroom_open
func headroom_open(configPath *C.const_char, options *C.const_options, out *C.headroom_handle) C.headroom_code {
	d := newDaemon(options)
	defer d.leave()
	return answer(out, func() (C.headroom_handle, error) {
		c, err := open(configPath, d)
		if err != nil {
			return 0, err
		}
		return register(c), nil
	})
}

//export headroom_close
func headroom_close(h C.headroom_handle) C.headroom_code {
	return act(h, (*controller).release)
}

//export headroom_status
func headroom_status(h C.headroom_handle, out **C.char) C.headroom_code {
	return ask(h, out, func(c *controller) (*C.char, error) {
		status, err := json.Marshal(c.Status())
		if err != nil {
			return nil, err
		}
		return C.CString(string(status)), nil
	})
}

//export headroom_capacity
func headroom_capacity(h C.headroom_handle, circuit *C.const_char, out *C.headroom_room) C.headroom_code {
	return ask(h, out, func(c *controller) (C.headroom_room, error) {
		id, err := goText("the circuit", circuit)
		if err != nil {
			return C.headroom_room{}, err
		}
		room, err := c.Capacity(id)
		return C.headroom_room{jobs: C.uint32_t(room.Jobs), partitions: C.uint32_t(room.Partitions), srs_resident: C.bool(room.SRSResident)}, err
	})
}

//export headroom_submit
func headroom_submit(h C.headroom_handle, spec *C.const_job, out *C.headroom_handle) C.headroom_code {
	return ask(h, out, func(c *controller) (C.headroom_handle, error) {
		if spec == nil {
			return 0, invalid("the job is null")
		}
		id, idErr := goText("the job's ID", spec.id)
		circuit, circuitErr := goText("the job's circuit", spec.circuit)
		priority, priorityErr := goPriority(spec.priority)
		if err := errors.Join(idErr, circuitErr, priorityErr); err != nil {
			return 0, err
		}
		job, err := c.Submit(admit.Job{ID: id, Circuit: circuit, Partitions: int(spec.partitions), Priority: priority, WorkingSet: goBytes(spec.working_set)})
		if err != nil {
			return 0, err
		}
		return register(&source{cancelJob: job.Cancel, next: func(ctx context.Context) (item, error) {
			g, err := job.Next(ctx)
			if err != nil {
				return nil, err
			}
			return grant{g, c}, nil
		}}), nil
	})
}

//export headroom_request_gpu
func headroom_request_gpu(h C.headroom_handle, out *C.headroom_handle) C.headroom_code {
	return ask(h, out, func(g grant) (C.headroom_handle, error) {
		return register(newRequest(func(ctx context.Context) (item, error) {
			t, err := g.GPU(ctx)
			return turn{t}, err
		})), nil
	})
}

//export headroom_request_memory
func headroom_request_memory(h C.headroom_handle, bytes C.uint64_t, priority C.int32_t, label *C.const_char, out *C.headroom_handle) C.headroom_code {
	return ask(h, out, func(c *controller) (C.headroom_handle, error) {
		name, labelErr := goText("the label", label)
		given, priorityErr := goPriority(priority)
		if err := errors.Join(labelErr, priorityErr); err != nil {
			return 0, err
		}
		request := budget.Request{Bytes: goBytes(bytes), Label: name}
		if given != nil {
			request.Priority = *given
		}
		return register(newRequest(func(ctx context.Context) (item, error) {
			r, err := c.Budget().Reserve(ctx, request)
			return reservation{r}, err
		})), nil
	})
}

//export headroom_take
func headroom_take(h C.headroom_handle, timeoutMs C.int64_t, out *C.headroom_item) C.headroom_code {
	return ask(h, out, func(s *source) (C.headroom_item, error) {
		if timeoutMs < 0 || timeoutMs > math.MaxInt64/C.int64_t(time.Millisecond) {
			return handOver(s.take(math.MaxInt64))
		}
		return handOver(s.take(time.Duration(timeoutMs) * time.Millisecond))
	})
}

//export headroom_go_poll
func headroom_go_poll(h C.headroom_handle, wake C.callback, arg C.uintptr_t, out *C.headroom_item) C.headroom_code {
	return ask(h, out, func(s *source) (C.headroom_item, error) {
		if wake == nil {
			return C.headroom_item{}, invalid("the wake function is null")
		}
		return handOver(s.poll(wakeUp{wake, arg}))
	})
}

//export headroom_synthesized
func headroom_synthesized(h C.headroom_handle) C.headroom_code {
	return act(h, func(g grant) error { g.Synthesized(); return nil })
}

//export headroom_prove_started
func headroom_prove_started(h C.headroom_handle) C.headroom_code {
	return act(h, func(g grant) error { g.ProveStarted(); return nil })
}

//export headroom_release
func headroom_release(h C.headroom_handle) C.headroom_code {
	return guard(func() error {
		o, err := unregister(h)
		if err != nil {
			return err
		}
		return o.release()
	})
}
