package proctree

import (
	"os"

	"golang.org/x/sys/unix"
)

// An attachment stands in for the process group of a command that has none of its own.
type attachment struct {
	// strangers are the children that this process had already. A shell may have left it one that reads its output.
	strangers []int
}

// attach makes this process the parent of all orphans beneath it, which is how they are then found.
func attach() *attachment {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // without it, only those that were seen in time are followed
	return &attachment{strangers: childrenOf(os.Getpid(), 0)}
}

func (m *members) adoptOrphans() {
	for _, pid := range m.attached.strangers {
		m.known[pid] = true
	}
	m.add(nil, childrenOf(os.Getpid(), 0)...)
}
