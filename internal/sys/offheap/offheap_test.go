package offheap

import (
	"bytes"
	"errors"
	"io"
	"math"
	"runtime/debug"
	"sync"
	"testing"
)

func mustAlloc(t *testing.T, n int64) *Region {
	t.Helper()
	r, err := Alloc(n)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Free() })
	return r
}

func TestARegionIsZeroedWritableAndCountedUntilFreed(t *testing.T) {
	for _, n := range []int{0, 1, 4096, 4097, 5<<20 + 3} {
		r := mustAlloc(t, int64(n))
		b := r.Bytes()
		if cap(b) != n || !bytes.Equal(b, make([]byte, n)) || Mapped() != int64(n) {
			t.Fatalf("asked for %d zeros, got %d bytes with %d mapped", n, cap(b), Mapped())
		}
		copy(b, bytes.Repeat([]byte{1}, n))
		if err := errors.Join(r.Protect(), r.Free(), r.Free(), r.Protect()); err != nil {
			t.Fatal(err)
		}
		if r.Bytes() != nil || Mapped() != 0 {
			t.Fatalf("%d bytes mapped after Free", Mapped())
		}
	}
}

func TestAnImpossibleSizeIsAnError(t *testing.T) {
	for _, n := range []int64{-1, 1 << 60, math.MaxInt64} {
		if _, err := Alloc(n); err == nil || Mapped() != 0 {
			t.Errorf("Alloc(%d): %v, with %d mapped", n, err, Mapped())
		}
	}
}

func TestNoConcurrentFreeReturnsBeforeTheMemoryIsGone(t *testing.T) {
	r := mustAlloc(t, 1<<20)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if err := r.Free(); err != nil || Mapped() != 0 {
				t.Errorf("%v, with %d mapped", err, Mapped())
			}
		})
	}
	wg.Wait()
}

func TestAFilledRegionCanBeReadButNotWritten(t *testing.T) {
	r, err := Filled(4097, func(b []byte) error { b[4096] = 7; return nil })
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = r.Free() }()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() == nil || r.Bytes()[4096] != 7 {
			t.Error("the write did not fault")
		}
	}()
	r.Bytes()[4096] = 8
}

func TestAFailedFillLeavesNothingMapped(t *testing.T) {
	if _, err := Filled(100, func([]byte) error { return io.EOF }); !errors.Is(err, io.EOF) || Mapped() != 0 {
		t.Errorf("%v, with %d mapped", err, Mapped())
	}
	defer func() {
		if recover() == nil || Mapped() != 0 {
			t.Errorf("%d mapped after a panic", Mapped())
		}
	}()
	_, _ = Filled(100, func([]byte) error { panic("fill") })
}
