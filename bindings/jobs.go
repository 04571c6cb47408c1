//go:build unix

package bindings

// #include "shim.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/text"
)

// A job is admit's, as a source uses it.
type job struct {
	*admit.Handle
	from *controller
}

func (j *job) next(ctx context.Context) (item, error) { return j.yield(j.Next(ctx)) }

// tryNext returns neither an item nor an error if next would wait.
func (j *job) tryNext() (item, error) { return j.yield(j.TryNext()) }

func (j *job) yield(g *admit.Grant, err error) (item, error) {
	if g == nil {
		return nil, err
	}
	return grant{g, j.from}, nil
}

//export headroom_go_submit
func headroom_go_submit(h C.headroom_handle, spec *C.const_job, terms *C.const_terms, out *C.headroom_handle) C.headroom_code {
	return ask(h, out, func(c *controller) (C.headroom_handle, error) {
		described, err := goJob(spec, terms)
		if err != nil {
			return 0, err
		}
		submitted, err := c.submit(described)
		if err != nil {
			return 0, err
		}
		return register(&source{job: job{submitted, c}}), nil
	})
}

func goJob(spec *C.const_job, terms *C.const_terms) (admit.Job, error) {
	if spec == nil {
		return admit.Job{}, invalid("the job is null")
	}
	if terms == nil {
		terms = new(C.const_terms)
	}
	id, idErr := goText("the job's ID", spec.id)
	circuit, circuitErr := goText("the job's circuit", spec.circuit)
	priority, priorityErr := goPriority(spec.priority)
	tenant, tenantErr := optionalText("the job's tenant", terms.tenant)
	described := admit.Job{
		ID:         id,
		Circuit:    circuit,
		Partitions: int(spec.partitions),
		Priority:   priority,
		WorkingSet: goBytes(spec.working_set),
		Tenant:     tenant,
	}
	if terms.deadline_ms != 0 {
		described.Deadline = time.Now().Add(goDuration(terms.deadline_ms))
	}
	return described, errors.Join(idErr, circuitErr, priorityErr, tenantErr)
}

//export headroom_go_request_gpu
func headroom_go_request_gpu(h C.headroom_handle, out *C.headroom_handle) C.headroom_code {
	return ask(h, out, func(g grant) (C.headroom_handle, error) {
		return register(newRequest(func(ctx context.Context) (item, error) {
			t, err := g.GPU(ctx)
			return turn{t}, err
		})), nil
	})
}

//export headroom_go_take
func headroom_go_take(h C.headroom_handle, timeoutMs C.int64_t, out *C.headroom_item) C.headroom_code {
	return ask(h, out, func(s *source) (C.headroom_item, error) {
		if timeoutMs < 0 {
			return handOver(s.take(math.MaxInt64))
		}
		return handOver(s.take(goDuration(timeoutMs)))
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

//export headroom_go_waited
func headroom_go_waited(h C.headroom_handle, out *C.uint64_t) C.headroom_code {
	return ask(h, out, func(g grant) (C.uint64_t, error) { return C.uint64_t(g.Waited().Milliseconds()), nil })
}

//export headroom_go_synthesized
func headroom_go_synthesized(h C.headroom_handle) C.headroom_code {
	return act(h, func(g grant) error {
		g.Synthesized()
		return nil
	})
}

//export headroom_go_prove_started
func headroom_go_prove_started(h C.headroom_handle) C.headroom_code {
	return act(h, func(g grant) error {
		g.ProveStarted()
		return nil
	})
}

//export headroom_go_fail
func headroom_go_fail(h C.headroom_handle, cause *C.const_char) C.headroom_code {
	return guard(func() error {
		g, err := consume[grant](h)
		if err != nil {
			return err
		}
		// No cause is refused, since the grant would then stay held.
		g.Fail(errors.New(cmp.Or(text.Show(C.GoString(cause)), "no cause was given")))
		return nil
	})
}

//export headroom_go_release
func headroom_go_release(h C.headroom_handle) C.headroom_code {
	return guard(func() error {
		o, err := consume[object](h)
		if err != nil {
			return err
		}
		return o.release()
	})
}
