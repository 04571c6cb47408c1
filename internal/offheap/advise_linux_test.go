package offheap

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"unsafe"
)

// kernelView adds up what /proc/self/smaps says of the mappings that overlap b.
func kernelView(t *testing.T, b []byte) (resident, advisedHuge int) {
	t.Helper()
	smaps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		t.Skip(err)
	}
	start := int(uintptr(unsafe.Pointer(unsafe.SliceData(b))))
	overlap := 0
	for line := range strings.Lines(string(smaps)) {
		var from, to, kib uint64
		if n, _ := fmt.Sscanf(line, "%x-%x", &from, &to); n == 2 {
			overlap = int(min(to, uint64(start+len(b)))) - int(max(from, uint64(start)))
			if from >= uint64(start+len(b)) {
				break
			}
		} else if overlap <= 0 {
			continue
		} else if n, _ := fmt.Sscanf(line, "Rss: %d kB", &kib); n == 1 {
			resident += int(kib) << 10
		} else if strings.HasPrefix(line, "VmFlags:") && strings.Contains(line, " hg") {
			advisedHuge += overlap
		}
	}
	return resident, advisedHuge
}

func TestTheKernelHoldsOnlyWhatWasTouchedAndNeverMoreThanTheSize(t *testing.T) {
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
	if resident == 0 || resident > n+page-1 {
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
