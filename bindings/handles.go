//go:build unix

package bindings

// #include "shim.h"
import "C"

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
)

// An object is what a handle stands for. Its kind needs no value.
type object interface {
	kind() string
	release() error
}

// handles stands in for cgo.Handle, which panics on a stale one and cannot be deleted by just one of two threads.
var handles = struct {
	sync.Mutex
	last    C.headroom_handle
	objects map[C.headroom_handle]object
}{objects: map[C.headroom_handle]object{}}

func register(o object) C.headroom_handle {
	handles.Lock()
	defer handles.Unlock()
	handles.last++
	handles.objects[handles.last] = o
	return handles.last
}

func lookUp[T object](h C.headroom_handle) (T, error) {
	handles.Lock()
	o := handles.objects[h]
	handles.Unlock()
	return as[T](h, o)
}

// consume is lookUp for a call that ends the handle. A handle of another kind is left alone.
func consume[T object](h C.headroom_handle) (T, error) {
	handles.Lock()
	defer handles.Unlock()
	wanted, err := as[T](h, handles.objects[h])
	if err == nil {
		delete(handles.objects, h)
	}
	return wanted, err
}

func as[T object](h C.headroom_handle, o object) (T, error) {
	wanted, ok := o.(T)
	switch {
	case o == nil:
		return wanted, fmt.Errorf("%w: %d has been released, or was never given out", errBadHandle, h)
	case !ok:
		return wanted, fmt.Errorf("%w: %d is a %s, not a %s", errBadHandle, h, o.kind(), wanted.kind())
	}
	return wanted, nil
}

// An item is an object that a source yields. A request that only waits for something yields nil.
type item interface {
	object
	describe() C.headroom_item
}

// handOver gives an item that has been taken its handle.
func handOver(it item, err error) (C.headroom_item, error) {
	if it == nil || err != nil {
		return C.headroom_item{}, err
	}
	described := it.describe()
	described.handle = register(it)
	return described, nil
}

type grant struct {
	*admit.Grant
	from *controller
}

func (grant) kind() string     { return "grant" }
func (g grant) release() error { g.Release(); return nil }

func (g grant) describe() C.headroom_item {
	described := C.headroom_item{partition: C.uint32_t(g.Partition())}
	if g.from.srs != nil {
		srs, _ := g.from.srs.From(g.Grant)
		pce, _ := g.from.pce.From(g.Grant)
		described.srs_id, described.pce_id = srs.id, pce.id
	} else if s := g.SRS(); s != nil {
		data := s.Bytes() // off the Go heap, so C may keep it
		described.srs_data, described.srs_size = (*C.uint8_t)(unsafe.SliceData(data)), C.size_t(len(data))
	}
	return described
}

type turn struct{ admit.Turn }

func (turn) kind() string                { return "turn" }
func (t turn) release() error            { t.Release(); return nil }
func (t turn) describe() C.headroom_item { return C.headroom_item{device: C.uint32_t(t.Device())} }

type reservation struct{ budget.Reservation }

func (reservation) kind() string              { return "reservation" }
func (r reservation) release() error          { r.Release(); return nil }
func (reservation) describe() C.headroom_item { return C.headroom_item{} }
