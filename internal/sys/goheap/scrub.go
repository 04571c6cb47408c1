package goheap

import "runtime"

// Scrub zeroes the stack that the caller's next call will use.
//
// A new goroutine inherits the stack of one that has ended, and the collector scans the top frames of an
// interrupted goroutine conservatively. A slot that a partition has yet to write may so keep
// its predecessor's whole working set alive, after it has been credited and collected.
//
//go:noinline
func Scrub() {
	var frames [1024]byte
	runtime.KeepAlive(&frames)
}
