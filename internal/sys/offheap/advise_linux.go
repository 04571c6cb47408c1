package offheap

import (
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Errors from madvise are ignored: a kernel without transparent huge pages
// refuses the advice, and the memory works the same.

// hugePage is what one page of 8-byte page-table entries maps: 2 MiB with 4 KiB pages.
var hugePage = os.Getpagesize() / 8 * os.Getpagesize()

// interior returns the part of b that whole, aligned huge pages can back.
func interior(b []byte) []byte {
	skip := int(-uintptr(unsafe.Pointer(&b[0])) % uintptr(hugePage))
	if skip >= len(b) {
		return nil
	}
	b = b[skip:]
	return b[:len(b)-len(b)%hugePage]
}

// preferHugePages keeps the ends of b in ordinary pages. The kernel merges
// neighbouring mappings, and a huge page that straddled two regions would stay
// allocated after one of them was freed.
func preferHugePages(b []byte) {
	_ = unix.Madvise(b, unix.MADV_NOHUGEPAGE)
	if in := interior(b); len(in) > 0 {
		_ = unix.Madvise(in, unix.MADV_HUGEPAGE)
	}
}

// dropPages frees a large region's pages in steps. One munmap would hold the
// address-space lock throughout, and so stall the Go heap's growth and every
// other mapping in the process.
func dropPages(b []byte) {
	step := 16 * hugePage
	if len(b) <= step {
		return
	}
	for part := range slices.Chunk(interior(b), step) {
		_ = unix.Madvise(part, unix.MADV_DONTNEED)
	}
}
