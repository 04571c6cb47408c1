package offheap

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// kernelView returns how much of b is resident, and how much of it is advised to be huge pages.
// The first is counted page by page: smaps would add in any neighbour that b's mapping has merged with.
func kernelView(t *testing.T, b []byte) (resident, advisedHuge int) {
	t.Helper()
	smaps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		t.Skip(err)
	}
	pages := make([]byte, (len(b)+os.Getpagesize()-1)/os.Getpagesize())
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), uintptr(unsafe.Pointer(&pages[0]))); errno != 0 {
		t.Fatal(errno)
	}
	for _, page := range pages {
		resident += int(page&1) * os.Getpagesize()
	}
	start := int(uintptr(unsafe.Pointer(unsafe.SliceData(b))))
	overlap := 0
	for line := range strings.Lines(string(smaps)) {
		var from, to uint64
		if n, _ := fmt.Sscanf(line, "%x-%x", &from, &to); n == 2 {
			overlap = int(min(to, uint64(start+len(b)))) - int(max(from, uint64(start)))
			if from >= uint64(start+len(b)) {
				break
			}
		} else if overlap <= 0 {
			continue
		} else if strings.HasPrefix(line, "VmFlags:") && strings.Contains(line, " hg") {
			advisedHuge += overlap
		}
	}
	return resident, advisedHuge
}

func TestTheKernelHoldsOnlyWhatWasTouchedAndHugePagesStayInside(t *testing.T) {
	page := os.Getpagesize()
	if page != 4096 {
		t.Skip("huge pages are too large for a quick test")
	}
	const n = 40<<20 + 1
	b := mustAlloc(t, n).Bytes()
	if resident, _ := kernelView(t, b); resident != 0 {
		t.Errorf("%d bytes are resident before any is touched", resident)
	}
	for i := 0; i < n; i += page {
		b[i] = 1
	}
	resident, advised := kernelView(t, b)
	if resident < n {
		t.Errorf("%d bytes are resident in a region of %d", resident, n)
	}
	if _, err := os.Stat("/sys/kernel/mm/transparent_hugepage"); err == nil && (advised%hugePage != 0 || advised < n-2*hugePage) {
		t.Errorf("huge pages are advised for %d bytes of %d", advised, n)
	}
	dropPages(b)
	if resident, _ := kernelView(t, b); resident > 2*hugePage {
		t.Errorf("%d bytes are left for munmap to free at once", resident)
	}
}
