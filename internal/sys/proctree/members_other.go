//go:build !linux

package proctree

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v3/process"
)

func processOf(pid int) *process.Process { return &process.Process{Pid: int32(pid)} }

func identify(pid int) (identity, bool) {
	born, err := processOf(pid).CreateTime()
	return identity{pid, born}, err == nil
}

// A pacedSize reuses a reading for 100 ms, or for 20 times as long as it took.
// Each lists the machine's processes, and on macOS without cgo starts ps for each member.
type pacedSize struct {
	size  int64
	stale time.Time
}

func (s *pacedSize) of(list func() []identity) int64 {
	began := time.Now()
	if began.Before(s.stale) {
		return s.size
	}
	s.size = 0
	for _, p := range list() {
		if memory, err := processOf(p.pid).MemoryInfo(); err == nil {
			s.size += int64(memory.RSS)
		}
	}
	s.stale = began.Add(max(100*time.Millisecond, 20*time.Since(began)))
	return s.size
}

var ownChildren struct {
	sync.Mutex
	pacedSize
}

func children() int64 {
	ownChildren.Lock()
	defer ownChildren.Unlock()
	return ownChildren.of(func() []identity {
		self, ok := identify(os.Getpid())
		if !ok {
			return nil
		}
		return offspring(self, listChildren())
	})
}

// start bounds the wait for pipes that are held by what the command left behind. That is no failure of the command's.
func start(cmd *exec.Cmd, _ bool) (exited <-chan struct{}, wait func() error, err error) {
	if cmd.WaitDelay == 0 {
		cmd.WaitDelay = Grace
	}
	if err := cmd.Start(); err != nil {
		return nil, nil, err
	}
	ended := make(chan struct{})
	var result error
	go func() {
		defer close(ended)
		result = cmd.Wait()
	}()
	return ended, func() error {
		<-ended
		if errors.Is(result, exec.ErrWaitDelay) {
			return nil
		}
		return result
	}, nil
}

// An attachment is empty here, where no command has a process group of its own.
type attachment struct{}

func attach() *attachment { return nil }

// members is the processes of a tree that have been found.
type members struct {
	list []identity
	size pacedSize

	// Only Linux can tell these.
	waitsForTerminal, killedForMemory bool
}

func (m *members) init(root int, _ *attachment) {
	if id, ok := identify(root); ok {
		m.list = append(m.list, id)
	}
}

// update drops the members that have gone, and adds the descendants of the others.
func (m *members) update() []identity {
	m.list = slices.DeleteFunc(m.list, func(p identity) bool {
		exists, _ := process.PidExists(int32(p.pid))
		now, _ := identify(p.pid)
		return !exists || now != p
	})
	naming := listChildren()
	for _, p := range m.list {
		for _, child := range offspring(p, naming) {
			if !slices.Contains(m.list, child) {
				m.list = append(m.list, child)
			}
		}
	}
	return m.list
}

func (m *members) send(signal func(*process.Process) error) {
	for _, p := range m.update() {
		_ = signal(processOf(p.pid))
	}
}

func (m *members) resident() int64 { return m.size.of(m.update) }
func (m *members) gone() bool      { return len(m.update()) == 0 }
func (m *members) terminate()      { m.send((*process.Process).Terminate) }
func (m *members) kill()           { m.send((*process.Process).Kill) }
func (m *members) freeze()         { m.send((*process.Process).Suspend) }
func (m *members) thaw()           { m.send((*process.Process).Resume) }
func (m *members) search()         { m.update() }
func (m *members) close()          {}

func (m *members) leftovers() map[int]leftover {
	left := map[int]leftover{}
	for _, p := range m.list {
		var l leftover
		l.name, _ = processOf(p.pid).Name()
		if times, err := processOf(p.pid).Times(); err == nil {
			l.cpu = time.Duration((times.User + times.System) * float64(time.Second))
		}
		left[p.pid] = l
	}
	return left
}

// ReapOrphans does nothing, since only on Linux is a program ever process 1.
func ReapOrphans(context.Context) {}
