//go:build unix

package offheap

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// The Ptr calls are used because unix.Mmap and unix.Munmap share a mutex, which
// would make every allocation wait out the unmapping of a large region.

func mapPages(n int) ([]byte, error) {
	p, err := unix.MmapPtr(-1, 0, nil, uintptr(n), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	b := unsafe.Slice((*byte)(p), n)
	preferHugePages(b)
	return b, nil
}

func protectPages(b []byte) error { return unix.Mprotect(b, unix.PROT_READ) }

func unmapPages(b []byte) error {
	dropPages(b)
	return unix.MunmapPtr(unsafe.Pointer(&b[0]), uintptr(len(b)))
}
