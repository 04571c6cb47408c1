//go:build unix

package bindings

// #include "shim.h"
import "C"

import (
	"cmp"
	"context"
	"errors"

	"github.com/headroom-go/headroom/admit"
)

// askCircuit is ask for an export that names a circuit.
func askCircuit[R any](h C.headroom_handle, circuit *C.const_char, out *R, body func(*controller, string) (R, error)) C.headroom_code {
	return ask(h, out, func(c *controller) (none R, _ error) {
		id, err := goText("the circuit", circuit)
		if err != nil {
			return none, err
		}
		return body(c, id)
	})
}

// actOnCircuit is askCircuit without a result.
func actOnCircuit(h C.headroom_handle, circuit *C.const_char, body func(*controller, string) error) C.headroom_code {
	return askCircuit(h, circuit, new(struct{}), func(c *controller, id string) (struct{}, error) {
		return struct{}{}, body(c, id)
	})
}

//export headroom_go_add_circuit
func headroom_go_add_circuit(h C.headroom_handle, circuit *C.const_char, spec *C.const_circuit) C.headroom_code {
	return actOnCircuit(h, circuit, func(c *controller, id string) error {
		if spec == nil {
			return invalid("the circuit's description is null")
		}
		srsFile, srsErr := optionalText("the SRS's path", spec.srs_file)
		pceFile, pceErr := optionalText("the PCE's path", spec.pce_file)
		priority, priorityErr := priorityOrNormal(spec.priority)
		if err := errors.Join(srsErr, pceErr, priorityErr); err != nil {
			return err
		}
		return c.AddCircuit(id, admit.Circuit{
			SRSFile:      srsFile,
			PCEFile:      pceFile,
			WorkingSet:   cmp.Or(goBytes(spec.working_set), admit.Auto),
			EarlyRelease: goBytes(spec.early_release),
			SRSMemory:    goBytes(spec.srs_memory),
			PCEMemory:    goBytes(spec.pce_memory),
			GPUMemory:    goBytes(spec.gpu_memory),
			Partitions:   int(spec.partitions),
			Priority:     priority,
			KeepLoaded:   bool(spec.keep_loaded),
		})
	})
}

//export headroom_go_remove_circuit
func headroom_go_remove_circuit(h C.headroom_handle, circuit *C.const_char) C.headroom_code {
	return actOnCircuit(h, circuit, (*controller).RemoveCircuit)
}

//export headroom_go_evict
func headroom_go_evict(h C.headroom_handle, circuit *C.const_char) C.headroom_code {
	return actOnCircuit(h, circuit, (*controller).Evict)
}

//export headroom_go_capacity
func headroom_go_capacity(h C.headroom_handle, circuit *C.const_char, out *C.headroom_room) C.headroom_code {
	return askCircuit(h, circuit, out, func(c *controller, id string) (C.headroom_room, error) {
		room, err := c.Capacity(id)
		return C.headroom_room{
			jobs:         C.uint32_t(room.Jobs),
			partitions:   C.uint32_t(room.Partitions),
			srs_resident: C.bool(room.SRSResident),
		}, err
	})
}

//export headroom_go_request_capacity
func headroom_go_request_capacity(h C.headroom_handle, circuit *C.const_char, out *C.headroom_handle) C.headroom_code {
	return askCircuit(h, circuit, out, func(c *controller, id string) (C.headroom_handle, error) {
		// Room that is there now can be taken with no timeout.
		room, err := c.Capacity(id)
		if err != nil {
			return 0, err
		}
		if room.Jobs > 0 {
			return register(newAnswered()), nil
		}
		return register(newWait(func(ctx context.Context) error {
			_, err := c.WaitCapacity(ctx, id)
			return err
		})), nil
	})
}

//export headroom_go_request_preload
func headroom_go_request_preload(h C.headroom_handle, circuit *C.const_char, out *C.headroom_handle) C.headroom_code {
	return askCircuit(h, circuit, out, func(c *controller, id string) (C.headroom_handle, error) {
		return register(newRequest(func(ctx context.Context) (item, error) { return nil, c.Preload(ctx, id) })), nil
	})
}
