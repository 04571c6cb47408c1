//go:build !linux

package proctree

import (
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v3/process"
)

// readInterval is the least time between readings of a tree, each of which lists the machine's processes.
const readInterval = 100 * time.Millisecond

func children() int64 { return residentOf(descendants(&process.Process{Pid: int32(os.Getpid())})) }

func descendants(parent *process.Process) (all []*process.Process) {
	children, _ := parent.Children()
	for _, child := range children {
		if !isRoot(int(child.Pid)) {
			all = append(append(all, child), descendants(child)...)
		}
	}
	return all
}

func residentOf(list []*process.Process) (sum int64) {
	for _, p := range list {
		if memory, err := p.MemoryInfo(); err == nil {
			sum += int64(memory.RSS)
		}
	}
	return sum
}

// prepare bounds the wait for pipes that are held by what the command left behind, which is killed only afterwards.
func prepare(cmd *exec.Cmd) (done func()) {
	if cmd.WaitDelay == 0 {
		cmd.WaitDelay = 5 * time.Second
	}
	return func() {}
}

func wait(cmd *exec.Cmd, exited func()) error {
	defer exited()
	return cmd.Wait()
}

// members is the processes of a tree that have been found.
type members struct {
	list []*process.Process
	size int64
	read time.Time
}

func (m *members) init(root int) {
	if p, err := process.NewProcess(int32(root)); err == nil {
		m.list = append(m.list, p)
	}
}

// update drops the members that have gone, and adds the children of the others.
func (m *members) update() {
	m.list = slices.DeleteFunc(m.list, func(p *process.Process) bool {
		running, _ := p.IsRunning()
		return !running
	})
	for i := 0; i < len(m.list); i++ { //nolint:intrange // the list grows meanwhile
		children, _ := m.list[i].Children()
		for _, child := range children {
			if !slices.ContainsFunc(m.list, func(p *process.Process) bool { return p.Pid == child.Pid }) {
				m.list = append(m.list, child)
			}
		}
	}
}

func (m *members) resident() int64 {
	if time.Since(m.read) >= readInterval {
		m.update()
		m.size, m.read = residentOf(m.list), time.Now()
	}
	return m.size
}

func (m *members) kill() {
	m.update()
	for _, p := range m.list {
		_ = p.Kill()
	}
}

func (m *members) awaitEnd() {
	for m.kill(); len(m.list) > 0; m.kill() {
		time.Sleep(readInterval)
	}
}
