// Package offheap allocates memory that the garbage collector neither scans nor
// counts, and that goes back to the kernel the moment it is freed. That is what
// lets a budget credit bytes when Free returns.
package offheap

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
)

var mapped atomic.Int64

// Mapped returns the total size of the regions allocated and not yet freed.
func Mapped() int64 { return mapped.Load() }

// A Region is one anonymous mapping. There is no finalizer: the collector cannot
// see slices of the mapping, so it cannot know when the last one is gone.
type Region struct {
	mu   sync.Mutex             // serializes Protect and Free
	data atomic.Pointer[[]byte] // nil if empty or freed
}

// Alloc maps n zero bytes, page-aligned. Pages become resident when first
// touched, and never exceed n rounded up to an ordinary page.
func Alloc(n int64) (*Region, error) {
	if n < 0 || n > math.MaxInt {
		return nil, fmt.Errorf("cannot map %d bytes", n)
	}
	r := new(Region)
	if n == 0 {
		return r, nil
	}
	b, err := mapPages(int(n))
	if err != nil {
		return nil, fmt.Errorf("cannot map %d bytes: %w", n, err)
	}
	mapped.Add(n)
	r.data.Store(&b)
	return r, nil
}

// Bytes returns the memory, or nil after Free. Touching a slice obtained before
// Free after it crashes the process.
func (r *Region) Bytes() []byte {
	if b := r.data.Load(); b != nil {
		return *b
	}
	return nil
}

// Protect makes the region read-only, so that a stray write faults.
func (r *Region) Protect() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.Bytes()
	if b == nil {
		return nil
	}
	if err := protectPages(b); err != nil {
		return fmt.Errorf("cannot make %d bytes read-only: %w", len(b), err)
	}
	return nil
}

// Free returns the memory to the kernel. Further calls do nothing, and none
// returns before the memory is gone.
func (r *Region) Free() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.data.Swap(nil)
	if b == nil {
		return nil
	}
	if err := unmapPages(*b); err != nil {
		return fmt.Errorf("cannot unmap %d bytes: %w", len(*b), err)
	}
	mapped.Add(-int64(len(*b)))
	return nil
}

// Filled returns a read-only region of n bytes that fill has written. If fill
// fails or panics, nothing stays mapped.
func Filled(n int64, fill func([]byte) error) (filled *Region, err error) {
	r, err := Alloc(n)
	if err != nil {
		return nil, err
	}
	defer func() {
		if filled == nil {
			err = errors.Join(err, r.Free())
		}
	}()
	if err := fill(r.Bytes()); err != nil {
		return nil, err
	}
	if err := r.Protect(); err != nil {
		return nil, err
	}
	return r, nil
}
