//go:build unix && !linux

package offheap

// Other kernels choose page sizes themselves, and take no advice that frees pages at once.

func preferHugePages([]byte) {}

func dropPages([]byte) {}
