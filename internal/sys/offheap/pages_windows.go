package offheap

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// Large pages are not requested: on Windows they need a privilege and cannot be paged out.
func mapPages(n int) ([]byte, error) {
	addr, err := windows.VirtualAlloc(0, uintptr(n), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, err
	}
	// The address is outside the Go heap, so holding it as an integer was safe.
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&addr)), n), nil
}

func protectPages(b []byte) error {
	var old uint32
	return windows.VirtualProtect(uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), windows.PAGE_READONLY, &old)
}

func unmapPages(b []byte) error {
	return windows.VirtualFree(uintptr(unsafe.Pointer(&b[0])), 0, windows.MEM_RELEASE)
}
