package host

import (
	"cmp"
	"fmt"
	"path/filepath"
	"runtime"
	"sync"
)

// The values of [Memory].Source.
const (
	sourceHost = "host"
	sourceV1   = "cgroup-v1"
	sourceV2   = "cgroup-v2"
)

// Memory is one reading, in bytes. Limit and Room are the answer; the other
// fields explain it.
type Memory struct {
	Limit  int64  // the most that this process may use
	Room   int64  // how much more it could take now, from 0 to Limit
	Source string // what set Limit: "host", "cgroup-v1" or "cgroup-v2"

	RAM       int64    // all of the machine's memory; 0 if only the cgroup could be read
	HugePages int64    // the part of RAM set aside as huge pages, which ordinary allocations cannot use
	Available int64    // what the machine could give now without swapping
	ZFSCache  int64    // the part of Available that ZFS holds, and gives back under pressure
	Cgroups   []Cgroup // the levels that have a limit, innermost first
	Notes     []string // what could not be read or trusted, and what was done instead
}

// Cgroup is one limited level of the process's control group hierarchy.
type Cgroup struct {
	Path string // as in /proc/self/cgroup
	// File is what holds Limit: "memory.max", "memory.high" or "memory.limit_in_bytes"; or
	// "hierarchical_memory_limit", for a v1 limit that Path inherits from a level that is not mounted.
	File      string
	Limit     int64
	Room      int64 // Limit less what all of its processes use, PageCache and Slab aside
	PageCache int64 // cached files, which the kernel gives back under pressure
	Slab      int64 // the kernel's own caches, likewise; only v2 reports them
}

// Read takes one reading of this machine.
func Read() (Memory, error) { return ReadRoot("/") }

// ReadRoot takes one reading with root standing for /: a directory that holds a
// Linux machine's proc and sys, or a copy of them.
func ReadRoot(root string) (Memory, error) { return newMeter(root).Read() }

// A Meter takes repeated readings. It searches the mounts once, and again only
// when the process moves to another cgroup; limits that appear, change or go are
// seen at the next reading. It holds no open files and is safe for concurrent use.
type Meter struct {
	root     string
	procfs   bool // whether to read Linux's files under root
	meminfo  string
	arcstats string
	self     string // root's proc/self/cgroup

	mu        sync.Mutex
	buf       []byte
	hierarchy *hierarchy // nil until the first reading
}

// Open returns a Meter with root standing for /, or the error of a first
// reading. An empty root is "/".
func Open(root string) (*Meter, error) {
	w := newMeter(root)
	if _, err := w.Read(); err != nil {
		return nil, err
	}
	return w, nil
}

func newMeter(root string) *Meter {
	root = filepath.Clean(cmp.Or(root, "/"))
	return &Meter{
		root:     root,
		procfs:   runtime.GOOS == "linux" || root != string(filepath.Separator),
		meminfo:  filepath.Join(root, "proc", "meminfo"),
		arcstats: filepath.Join(root, "proc", "spl", "kstat", "zfs", "arcstats"),
		self:     filepath.Join(root, "proc", "self", "cgroup"),
	}
}

// Read takes a reading. After an error the next call tries afresh.
func (w *Meter) Read() (Memory, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	m, err := w.read()
	if err != nil {
		return Memory{}, fmt.Errorf("host memory: %w", err)
	}
	return m, nil
}

func (w *Meter) read() (Memory, error) {
	if !w.procfs {
		m, err := systemMemory()
		m.Limit, m.Room, m.Source = m.RAM, m.Available, sourceHost
		return m, err
	}
	if err := w.locate(); err != nil {
		return Memory{}, err
	}
	h := w.hierarchy
	m, machineErr := w.readMachine()
	m.Notes = append(m.Notes, h.notes...)
	if err := w.readCgroups(&m); err != nil {
		return m, err
	}

	m.Limit, m.Room, m.Source = m.RAM-m.HugePages, m.Available, sourceHost
	switch {
	case machineErr != nil && len(m.Cgroups) == 0:
		return m, machineErr
	case machineErr != nil:
		m.Notes = append(m.Notes, fmt.Sprintf("%v: only the cgroup's limit and room are used", machineErr))
		m.Limit, m.Room = cmp.Or(m.RAM, unlimited), unlimited
	case h.imitator != "" && restatesCgroup(m):
		m.Limit, m.Room = unlimited, unlimited
	}
	for _, c := range m.Cgroups {
		if c.Limit < m.Limit {
			m.Limit, m.Source = c.Limit, h.version.source
		}
		m.Room = min(m.Room, c.Room)
	}
	m.Room = min(m.Room, m.Limit)
	for _, u := range h.ulimits {
		if u.bytes <= m.Limit {
			m.Notes = append(m.Notes, u.note())
		}
	}
	return m, nil
}

// load returns a file's content, valid until the next load.
func (w *Meter) load(path string) ([]byte, error) {
	data, err := readFile(path, w.buf[:0])
	if err != nil {
		return nil, fileError(path, err)
	}
	w.buf = data
	return data, nil
}
