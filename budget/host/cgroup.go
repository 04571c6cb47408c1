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

// inheritedLimit is the line of v1's memory.stat with the tightest limit of a cgroup and all its ancestors.
const inheritedLimit = "hierarchical_memory_limit"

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

// readCgroups adds every level that has a limit to m.Cgroups.
func (w *Meter) readCgroups(m *Memory) error {
	h := w.hierarchy
	for i, l := range h.levels {
		limit, file, err := w.readLimit(l)
		if err != nil {
			return err
		}
		if limit < unlimited {
			if err := w.addCgroup(m, l, file, limit); err != nil {
				return err
			}
		}
		if h.inherits && i == len(h.levels)-1 {
			// The usage of the level with that limit is hidden too, but is at least this one's.
			stat, _ := w.load(l.stat)
			if inherited, err := field(stat, inheritedLimit); err == nil && inherited < limit {
				return w.addCgroup(m, l, inheritedLimit, inherited)
			}
		}
	}
	return nil
}

func (w *Meter) addCgroup(m *Memory, l level, file string, limit int64) error {
	data, err := w.load(l.usage)
	if err != nil {
		return err
	}
	used, err := parseBytes(data)
	if err != nil {
		return fileError(l.usage, err)
	}
	c := Cgroup{Path: l.path, File: file, Limit: limit}
	if c.PageCache, c.Slab, err = w.readReclaimable(l); err != nil {
		m.Notes = append(m.Notes, fmt.Sprintf("%v: this cgroup's page cache counts as used", err))
	}
	used -= min(c.PageCache, used) // the two files are not read at one instant
	used -= min(c.Slab, used)
	c.Room = max(limit-used, 0)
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

// readReclaimable returns the parts of l's usage that the kernel frees before it kills anything.
func (w *Meter) readReclaimable(l level) (pageCache, slab int64, err error) {
	data, err := w.load(l.stat)
	if err != nil {
		return 0, 0, err
	}
	for _, key := range w.hierarchy.version.cache {
		n, err := field(data, key)
		if err != nil {
			return 0, 0, fileError(l.stat, err)
		}
		pageCache += min(n, unlimited-1)
	}
	if w.hierarchy.version == v2 { // v1 lumps it with the kernel memory that cannot be freed
		slab, _ = field(data, "slab_reclaimable") // without the line, it counts as used
	}
	return pageCache, slab, nil
}
