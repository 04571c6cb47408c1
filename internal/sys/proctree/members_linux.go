package proctree

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// members is the processes of a tree that have been found. A reading costs two preads for each: its
// size, and the children of its main thread. Those of other threads, and orphans, take a search.
type members struct {
	root           int
	list           []*member
	known          map[int]bool
	groups         map[int]lifeline // the process groups that members lead, or did
	born, searched time.Time
	sharing        sharing
	attached       *attachment // nil if the root has a group of its own

	waitsForTerminal bool
	killedForMemory  bool // a member went just as the kernel killed some process for memory
}

// A member keeps its files open, which is quicker, and ties them to the process and not to its ID.
type member struct {
	pid                   int // 0 once it has been dropped
	statm, stat, children int
	parent                *member   // nil for the root and for orphans
	seen                  time.Time // when it last had memory
	line                  lifeline  // only in an attached tree
	fresh                 bool      // it has not been counted yet
	forked                bool      // it has not called exec
	exiting               bool
	memory
}

// memory is what a member was last read to map.
type memory struct {
	anonymous, lumped, shared int64
	share                     share
}

func (m *members) init(root int, attached *attachment) {
	m.attached = attached
	m.root = root
	m.born = time.Now()
	m.known = map[int]bool{}
	m.groups = map[int]lifeline{}
	if attached == nil {
		m.groups[root] = tie(root)
	}
	m.add(nil, root)
}

func (m *members) add(parent *member, pids ...int) {
	for _, pid := range pids {
		if m.known[pid] || pid != m.root && !isProcess(pid) {
			continue
		}
		p := &member{pid: pid, parent: parent, seen: time.Now(), fresh: true, forked: pid != m.root}
		p.statm = open(path(pid, "statm"))
		p.stat = open(path(pid, "stat"))
		p.children = open(childrenPath(pid, pid))
		if m.attached != nil && pid != m.root {
			p.line = tie(-pid)
		}
		m.known[pid] = true
		m.list = append(m.list, p)
		// If memory runs out all the same, the kernel is to take a child and not the daemon.
		_ = os.WriteFile(path(pid, "oom_score_adj"), []byte("1000"), 0)
	}
}

// open returns -1 if it fails. Reading that fails in turn, as for a process that has gone.
func open(path string) int {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	return fd
}

func pread(fd int, buf []byte) []byte {
	n, _ := unix.Pread(fd, buf, 0)
	return buf[:max(n, 0)]
}

func (p *member) readStat() (stat, bool) {
	var buf [1024]byte
	return parseStat(pread(p.stat, buf[:]))
}

func (m *members) resident() int64 {
	// Most processes are started early in a command's life.
	now := time.Now()
	age := now.Sub(m.born)
	search := now.Sub(m.searched) >= min(age/4, 10*searchInterval)
	exact := m.sharing.collect() // before the quick reading, which must be the newer
	m.update(search, min(max(age/4, searchInterval/10), 2*searchInterval))
	if search {
		m.searched = now
		m.waitsForTerminal = m.attached == nil && slices.ContainsFunc(m.list, func(p *member) bool {
			s, _ := p.readStat()
			return s.wantsTerminal
		})
	}
	return m.sharing.size(m.list, exact)
}

// update reads every member, drops those that have gone, and adds their children.
// What takes a search of the machine's processes may be as old as maxAge.
func (m *members) update(search bool, maxAge time.Duration) {
	lastKill(searchInterval)
	m.findOrphans(maxAge)
	if search && m.attached != nil {
		m.adoptOrphans()
	}
	var buf [1024]byte
	for i := 0; i < len(m.list); i++ { //nolint:intrange // the list grows meanwhile
		p := m.list[i]
		if !p.read(buf[:]) {
			m.drop(p)
			continue
		}
		m.noteGroup(p.pid)
		listed := pread(p.children, buf[:])
		if search || p.children < 0 || len(listed) == len(buf) {
			m.add(p, childrenOf(p.pid, maxAge)...)
		} else {
			m.add(p, appendNumbers(nil, listed)...)
		}
	}
	m.list = slices.DeleteFunc(m.list, func(p *member) bool { return p.pid == 0 })
}

func (m *members) findOrphans(maxAge time.Duration) {
	for group := range m.groups {
		if !m.groupExists(group) {
			continue
		}
		for _, pid := range byGroup.find(group, maxAge) {
			if m.known[pid] {
				continue
			}
			if id, _ := unix.Getpgid(pid); id == group {
				m.add(nil, pid)
			}
		}
	}
}

// read reports whether p is still there. One that is exiting shows nothing
// before its pages are free, so it keeps its last size until they are.
func (p *member) read(buf []byte) bool {
	if p.forked {
		// This comes first, so that a size from before exec is never taken for the new program's.
		s, _ := p.readStat()
		p.forked = s.forked
		if !p.forked {
			p.memory = memory{} // that was its parent's, and would stay if the new program is exiting already
		}
	}
	anonymous, lumped := parseStatm(pread(p.statm, buf))
	p.exiting = anonymous+lumped == 0
	if p.exiting {
		s, ok := p.readStat()
		return ok && !s.exited
	}
	if lumped != p.lumped {
		status, _ := os.ReadFile(path(p.pid, "status"))
		kib, _ := field(status, "RssShmem:")
		p.shared = kib << 10
	}
	p.anonymous, p.lumped = anonymous, lumped
	p.seen = time.Now()
	return true
}

// drop forgets a member that has exited.
func (m *members) drop(p *member) {
	// The counter is the whole machine's, and does not say whom the kernel killed. A victim is gone soon afterwards.
	const dying = time.Second
	if kill := lastKill(0); kill.After(m.born) && kill.After(p.seen.Add(-dying)) {
		m.killedForMemory = true
	}
	// Process 1 inherits orphans. Package exec reaps the root.
	if s, ok := p.readStat(); ok && p.pid != m.root && s.parent == os.Getpid() {
		_, _ = unix.Wait4(p.pid, nil, unix.WNOHANG, nil)
	}
	for _, fd := range []int{p.statm, p.stat, p.children} {
		_ = unix.Close(fd)
	}
	p.line.cut()
	delete(m.known, p.pid)
	p.pid = 0
}

// gone reports whether every process has exited, given that the root has.
func (m *members) gone() bool {
	m.search()
	// A process that forks and exits during one search hides its child from that search.
	for range 2 {
		if len(m.list) == 0 {
			m.update(true, 0)
		}
	}
	return len(m.list) == 0
}

func (m *members) leftovers() map[int]leftover {
	own, _ := unix.Getsid(0)
	left := map[int]leftover{}
	for _, p := range m.list {
		if s, ok := p.readStat(); ok {
			left[p.pid] = leftover{name: s.name, cpu: s.cpu, daemon: s.session != own && s.session != m.root}
		}
	}
	return left
}
