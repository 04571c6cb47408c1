package proctree

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// prepare gives the command a process group of its own, and has it die with this process.
// The kernel ties that to the thread that starts it, so the goroutine keeps its thread until done.
func prepare(cmd *exec.Cmd) (done func()) {
	var attr syscall.SysProcAttr
	if cmd.SysProcAttr != nil {
		attr = *cmd.SysProcAttr
	}
	attr.Setpgid = attr.Setpgid || !attr.Setsid // a session is a group already
	if attr.Pdeathsig == 0 {
		attr.Pdeathsig = syscall.SIGKILL
	}
	cmd.SysProcAttr = &attr
	runtime.LockOSThread()
	return runtime.UnlockOSThread
}

// wait calls exited before it reaps the command, so that the group's ID is still the command's,
// and what it left behind cannot keep cmd.Wait waiting for a pipe.
func wait(cmd *exec.Cmd, exited func()) error {
	for errors.Is(unix.Waitid(unix.P_PID, cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	exited()
	return cmd.Wait()
}

// members is the processes of a tree that have been found. A reading costs two preads for each: its
// size, and the children of its main thread. Those of other threads, and orphans, take a search.
type members struct {
	root           int
	list           []*member
	known          map[int]bool
	born, searched time.Time
}

// A member keeps its files open, which is quicker, and ties them to the process and not to its ID.
type member struct {
	pid             int
	statm, children int
	parent          *member // nil for the root and for orphans
	fresh           bool    // it has not been read yet

	anonymous, lumped, shared int64
}

func (m *members) init(root int) {
	m.root, m.known, m.born = root, map[int]bool{}, time.Now()
	m.add(nil, root)
}

func (m *members) add(parent *member, pids ...int) {
	for _, pid := range pids {
		if m.known[pid] {
			continue
		}
		statm, err := unix.Open(path(pid, "statm"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		children, _ := unix.Open(path(pid, "task/"+strconv.Itoa(pid)+"/children"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		m.known[pid], m.list = true, append(m.list, &member{pid: pid, statm: statm, children: children, parent: parent, fresh: true})
		// If memory runs out all the same, the kernel is to take a child and not the daemon.
		_ = os.WriteFile(path(pid, "oom_score_adj"), []byte("1000"), 0)
	}
}

func (m *members) resident() (sum int64) {
	// Most processes are started early in a command's life.
	now := time.Now()
	search := now.Sub(m.searched) >= min(now.Sub(m.born)/4, 10*searchInterval)
	if search {
		m.searched = now
	}
	m.update(search, searchInterval)
	for _, p := range m.list {
		if !p.borrows() {
			sum += p.anonymous + p.shared
		}
		p.fresh = false
	}
	return sum
}

// borrows reports whether p shows its parent's memory, as between vfork and exec.
func (p *member) borrows() bool {
	if p.parent == nil || !p.fresh && (p.anonymous != p.parent.anonymous || p.lumped != p.parent.lumped) {
		return false
	}
	return p.fresh || sharesParentsMemory(p.pid)
}

// update reads every member, drops those that have gone, and adds their children.
func (m *members) update(search bool, maxAge time.Duration) {
	for _, pid := range group(m.root, maxAge) {
		if !m.known[pid] {
			if id, _ := unix.Getpgid(pid); id == m.root && !exited(pid) {
				m.add(nil, pid)
			}
		}
	}
	var buf [1024]byte
	for i := 0; i < len(m.list); i++ { //nolint:intrange // the list grows meanwhile
		p := m.list[i]
		if !p.read(buf[:]) {
			continue
		}
		if n, _ := unix.Pread(p.children, buf[:], 0); search || n == len(buf) {
			m.add(p, childrenOf(p.pid)...)
		} else if n > 0 {
			m.add(p, appendNumbers(nil, buf[:n])...)
		}
	}
	m.list = slices.DeleteFunc(m.list, func(p *member) bool {
		if p.statm < 0 {
			delete(m.known, p.pid)
		}
		return p.statm < 0
	})
}

// read reports whether p is still there. One that is exiting shows nothing
// before its pages are free, so it keeps its last size until they are.
func (p *member) read(buf []byte) bool {
	n, _ := unix.Pread(p.statm, buf, 0)
	anonymous, lumped := parseStatm(buf[:max(n, 0)])
	switch {
	case anonymous+lumped > 0:
		if lumped != p.lumped {
			p.shared = sharedMemory(p.pid)
		}
		p.anonymous, p.lumped = anonymous, lumped
	case n <= 0 || exited(p.pid):
		_, _ = unix.Close(p.statm), unix.Close(p.children)
		p.statm = -1
	}
	return p.statm >= 0
}

// kill stops the group first, so that it neither grows nor forks while those that have left it are found.
func (m *members) kill() {
	_ = unix.Kill(-m.root, unix.SIGSTOP)
	m.update(true, searchInterval)
	_ = unix.Kill(-m.root, unix.SIGKILL)
	m.killMembers()
}

func (m *members) killMembers() {
	for _, p := range m.list {
		_ = unix.Kill(p.pid, unix.SIGKILL)
	}
}

// awaitEnd returns once every process has exited. The root has been reaped.
func (m *members) awaitEnd() {
	maxAge := searchInterval
	if unix.Kill(-m.root, 0) == nil {
		maxAge = 0 // the group has members that may not have been found
	}
	m.update(true, maxAge)
	for pause := time.Millisecond; len(m.list) > 0; pause = min(2*pause, searchInterval) {
		m.killMembers()
		time.Sleep(pause)
		m.update(true, searchInterval)
	}
}
