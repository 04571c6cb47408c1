package proctree

import "golang.org/x/sys/unix"

// listChildren asks the kernel once for every process. Gopsutil would start pgrep for each parent.
func listChildren() func(pid int) []identity {
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	byParent := map[int][]identity{}
	for i := range all {
		p, parent := &all[i].Proc, int(all[i].Eproc.Ppid)
		born := p.P_starttime.Sec*1000 + int64(p.P_starttime.Usec)/1000
		byParent[parent] = append(byParent[parent], identity{int(p.P_pid), born})
	}
	return func(pid int) []identity { return byParent[pid] }
}
