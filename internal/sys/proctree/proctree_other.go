//go:build !linux

package proctree

import (
	"os"

	"github.com/shirou/gopsutil/v3/process"
)

func children() int64 { return descendants(&process.Process{Pid: int32(os.Getpid())}) }

func descendants(parent *process.Process) (sum int64) {
	children, _ := parent.Children()
	for _, child := range children {
		if memory, err := child.MemoryInfo(); err == nil {
			sum += int64(memory.RSS)
		}
		sum += descendants(child)
	}
	return sum
}
