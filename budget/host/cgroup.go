package host

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// unlimited is below cgroup v1's "no limit", which is 2^63 rounded down to a page.
const unlimited = 1 << 62

// version names the files and statistics of one cgroup interface.
type version struct {
	source string
	limits []string
	usage  string
	cache  [2]string // reclaimable page cache of the whole subtree; shared memory is on the anonymous lists
}

var (
	v1 = &version{sourceV1, []string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", [2]string{"total_active_file", "total_inactive_file"}}
	v2 = &version{sourceV2, []string{"memory.max", "memory.high"}, "memory.current", [2]string{"active_file", "inactive_file"}}
)

// level is one cgroup between the process's own and the top of the mount, with its files' paths.
type level struct {
	path        string
	limits      []string
	usage, stat string
}

func (v *version) level(path, dir string) level {
	l := level{path: path, usage: filepath.Join(dir, v.usage), stat: filepath.Join(dir, "memory.stat")}
	for _, name := range v.limits {
		l.limits = append(l.limits, filepath.Join(dir, name))
	}
	return l
}

// readLevel adds l to m.Cgroups if it has a limit.
func (w *Meter) readLevel(l level, m *Memory) error {
	c := Cgroup{Path: l.path}
	var err error
	if c.Limit, c.File, err = w.readLimit(l); err != nil || c.Limit == unlimited {
		return err
	}
	data, err := w.load(l.usage)
	if err != nil {
		return err
	}
	used, err := parseBytes(data)
	if err != nil {
		return fileError(l.usage, err)
	}
	if cache, err := w.readCache(l); err != nil {
		m.Notes = append(m.Notes, fmt.Sprintf("%v: this cgroup's page cache counts as used", err))
	} else {
		used = max(used-cache, 0) // the two files are not read at one instant
	}
	c.Room = max(c.Limit-used, 0)
	m.Cgroups = append(m.Cgroups, c)
	return nil
}

// readLimit returns l's tightest limit and the name of the file that holds it.
func (w *Meter) readLimit(l level) (limit int64, file string, err error) {
	limit = unlimited
	for _, path := range l.limits {
		data, err := readFile(path, w.buf[:0])
		if errors.Is(err, fs.ErrNotExist) {
			continue // the root, or a cgroup whose parent does not hand down the controller
		}
		if err != nil {
			return 0, "", fileError(path, err)
		}
		if string(bytes.TrimSpace(data)) == "max" {
			continue
		}
		n, err := parseBytes(data)
		if err != nil {
			return 0, "", fileError(path, err)
		}
		if n < limit {
			limit, file = n, filepath.Base(path)
		}
	}
	return limit, file, nil
}

func (w *Meter) readCache(l level) (int64, error) {
	data, err := w.load(l.stat)
	if err != nil {
		return 0, err
	}
	var sum int64
	for _, key := range w.hierarchy.version.cache {
		n, err := field(data, key)
		if err != nil {
			return 0, fileError(l.stat, err)
		}
		sum += min(n, unlimited-1)
	}
	return sum, nil
}
