package host

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"runtime"

	"github.com/shirou/gopsutil/v3/common"
	"github.com/shirou/gopsutil/v3/mem"
)

// readMachine fills in RAM, HugePages and Available.
func (w *Meter) readMachine() (Memory, error) {
	if !w.procfs {
		return systemMemory()
	}
	// gopsutil would read this same file, but it omits Hugetlb, takes a missing
	// file for 0 bytes of RAM and leaves 10 KiB of garbage each time.
	data, err := w.load(w.meminfo)
	if err != nil {
		return Memory{}, err
	}
	m, err := parseMeminfo(data)
	if errors.Is(err, errNoAvailable) && runtime.GOOS == "linux" {
		env := common.EnvMap{common.HostProcEnvKey: filepath.Dir(w.meminfo)}
		var estimate Memory
		estimate, err = askGopsutil(context.WithValue(context.Background(), common.EnvKey, env))
		m.Available = estimate.Available
		m.Notes = []string{"the kernel reports no MemAvailable: it is estimated from free memory and page cache"}
	}
	if err != nil {
		return Memory{}, fileError(w.meminfo, err)
	}
	return m, nil
}

var errNoAvailable = errors.New("no MemAvailable line")

func parseMeminfo(data []byte) (m Memory, err error) {
	if m.RAM, err = field(data, "MemTotal:"); err != nil {
		return m, err
	}
	if m.HugePages, err = hugePages(data); err != nil {
		return m, err
	}
	if m.RAM <= m.HugePages {
		return m, fmt.Errorf("a MemTotal of %d bytes, %d of them huge pages, leaves no memory", m.RAM, m.HugePages)
	}
	if m.Available, err = field(data, "MemAvailable:"); errors.Is(err, errNoField) {
		err = errNoAvailable
	}
	return m, err
}

func hugePages(meminfo []byte) (int64, error) {
	total, err := field(meminfo, "Hugetlb:")
	if !errors.Is(err, errNoField) {
		return total, err
	}
	// Before Linux 4.16 only the pool of the default page size is reported.
	pages, err := field(meminfo, "HugePages_Total:")
	if errors.Is(err, errNoField) {
		return 0, nil // built without huge pages
	}
	if err != nil || pages == 0 {
		return 0, err
	}
	pageSize, err := field(meminfo, "Hugepagesize:")
	if pageSize > math.MaxInt64/pages {
		return math.MaxInt64, err
	}
	return pages * pageSize, err
}

func askGopsutil(ctx context.Context) (Memory, error) {
	v, err := mem.VirtualMemoryWithContext(ctx)
	if err != nil {
		return Memory{}, err
	}
	if v.Total == 0 || v.Total > math.MaxInt64 {
		return Memory{}, fmt.Errorf("the system reports %d bytes of RAM", v.Total)
	}
	m := Memory{RAM: int64(v.Total)}
	// The estimate for old kernels is unsigned, and wraps when next to nothing is free.
	if v.Available <= math.MaxInt64 {
		m.Available = int64(min(v.Available, v.Total))
	}
	return m, nil
}
