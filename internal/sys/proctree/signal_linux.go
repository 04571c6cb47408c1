package proctree

import (
	"context"
	"errors"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// terminate also wakes the members that are suspended, which could not clean up otherwise.
func (m *members) terminate() {
	m.search()
	m.send(unix.SIGTERM)
	m.send(unix.SIGCONT)
}

// kill freezes the known members first, so that they neither grow nor fork while the others are found.
func (m *members) kill() {
	m.freeze()
	m.search()
	m.send(unix.SIGKILL)
}

func (m *members) search() { m.update(true, searchInterval) }

func (m *members) freeze() { m.send(unix.SIGSTOP) }

func (m *members) thaw() {
	m.send(unix.SIGCONT)
	m.waitsForTerminal = false // on an older kernel, a frozen member looks like one that does
}

// send signals each process once. A signal to a group also reaches those that have not been found.
func (m *members) send(signal unix.Signal) {
	for group := range m.groups {
		_ = unix.Kill(-group, signal)
	}
	for _, p := range m.list {
		group, _ := unix.Getpgid(p.pid)
		if _, sent := m.groups[group]; !sent {
			_ = unix.Kill(p.pid, signal)
		}
	}
}

// noteGroup follows a member that starts a process group of its own, as timeout and setsid do.
func (m *members) noteGroup(pid int) {
	if _, known := m.groups[pid]; known {
		return
	}
	if group, _ := unix.Getpgid(pid); group == pid {
		m.groups[pid] = tie(pid)
	}
}

// groupExists forgets a group that has emptied, since a stranger may get its ID.
func (m *members) groupExists(group int) bool {
	if !errors.Is(unix.Kill(-group, 0), unix.ESRCH) {
		return true
	}
	m.groups[group].cut()
	delete(m.groups, group)
	return false
}

func (m *members) close() {
	for _, line := range m.groups {
		line.cut()
	}
	m.groups = nil
}

// A lifeline has the kernel kill a process group when this process dies, even of SIGKILL. Pdeathsig reaches only
// the direct child. It is both ends of a pipe: when either is closed, the kernel signals the owner of the other,
// and the owner and the signal can be chosen.
type lifeline []int

// tie takes a negative group for one process. It returns an empty lifeline if there is no descriptor to spare.
func tie(group int) lifeline {
	ends := make(lifeline, 2)
	if unix.Pipe2(ends, unix.O_CLOEXEC) != nil {
		return nil
	}
	for _, fd := range ends {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETOWN, -group)
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(unix.SIGKILL))
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_ASYNC)
	}
	return ends
}

// cut closes a lifeline whose group has no live process.
func (l lifeline) cut() {
	for _, fd := range l {
		_ = unix.Close(fd)
	}
}

// ReapOrphans reaps, until ctx ends, every child that [Run] has not started. It is for
// process 1, which inherits all orphans, in a program that starts no child in any other way.
func ReapOrphans(ctx context.Context) {
	died := make(chan os.Signal, 1)
	signal.Notify(died, unix.SIGCHLD)
	defer signal.Stop(died)
	for {
		select {
		case <-died:
			reapOrphans()
		case <-ctx.Done():
			return
		}
	}
}

func reapOrphans() {
	// Behind the gate, no command has started that is not yet known as a root.
	gate.Lock()
	defer gate.Unlock()
	for _, pid := range childrenOf(os.Getpid(), 0) {
		if !isRoot(pid) {
			_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
		}
	}
}
