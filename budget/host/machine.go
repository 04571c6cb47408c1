package host

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v3/common"
	"github.com/shirou/gopsutil/v3/mem"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/timeout"
	"github.com/headroom-go/headroom/internal/text"
)

// imitationTimeout bounds the wait for the program behind an imitated meminfo.
const imitationTimeout = time.Second

// readMachine fills in what the machine has. With an error it still gives RAM, if that is known.
func (w *Meter) readMachine() (m Memory, err error) {
	if imitator := w.hierarchy.imitator; imitator != "" {
		// It describes the container, so the host's ZFS cache is no part of it.
		m, err = timeout.File(w.meminfo, imitationTimeout, func() (Memory, error) { return readMeminfo(w.meminfo, nil, true) })
		if err == nil {
			m.Notes = append(m.Notes, fmt.Sprintf("/proc/meminfo is an imitation (%s): the cgroup is trusted over it, "+
				"and what the host has free or sets aside as huge pages is not known", text.Show(imitator)))
		}
	} else if m, err = readMeminfo(w.meminfo, w.buf[:0], false); err == nil {
		w.addZFSCache(&m)
	}
	if err != nil {
		return Memory{RAM: m.RAM}, fileError(w.meminfo, err)
	}
	return m, nil
}

// restatesCgroup reports whether an imitated meminfo describes a cgroup that was read directly.
// If not, it may be the only sign of a limit above the container's mount.
func restatesCgroup(m Memory) bool {
	return slices.ContainsFunc(m.Cgroups, func(c Cgroup) bool { return c.Limit/size.KiB == m.RAM/size.KiB })
}

// readMeminfo does not leave the file to gopsutil, which omits Hugetlb, takes a missing
// file for 0 bytes of RAM and leaves 10 KiB of garbage each time.
func readMeminfo(path string, buf []byte, imitated bool) (Memory, error) {
	data, err := readFile(path, buf)
	if err != nil {
		return Memory{}, err
	}
	m, err := parseMeminfo(data, imitated)
	if errors.Is(err, errNoAvailable) && runtime.GOOS == "linux" {
		env := common.EnvMap{common.HostProcEnvKey: filepath.Dir(path)}
		var estimate Memory
		estimate, err = askGopsutil(context.WithValue(context.Background(), common.EnvKey, env))
		m.Available = estimate.Available
		m.Notes = []string{"the kernel reports no MemAvailable: it is estimated from free memory and page cache"}
	}
	return m, err
}

var errNoAvailable = errors.New("no MemAvailable line")

func parseMeminfo(data []byte, imitated bool) (m Memory, err error) {
	if m.RAM, err = field(data, "MemTotal:"); err != nil {
		return m, err
	}
	if !imitated { // lxcfs gives the container's MemTotal, but the host's huge pages
		if m.HugePages, err = hugePages(data); err != nil {
			return m, err
		}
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
