// Package host finds how much memory this process may use, and how much of that
// is free now.
//
// The limit is the smallest of the machine's RAM (less reserved huge pages) and
// every memory.max, memory.high or v1 limit on the process's cgroup and its
// visible ancestors. On v1 a limit inherited from a hidden ancestor counts too.
// It is what to size a budget from.
//
// The room is the smallest of the machine's available memory and, for each
// limited cgroup, its limit less its usage. What the kernel gives back under
// pressure counts as room: page cache, reclaimable slab, and ZFS's cache above its
// minimum. Tmpfs and other shared memory do not, and nor does swap. Room shrinks
// as this process grows and as its neighbours do; [Resident] tells the two apart.
//
// [Read] answers once. A [Meter] answers again and again, cheaply. A file that
// cannot be read is an error, or a fallback stated in [Memory].Notes. A cgroup's
// limit is enough by itself, so it is trusted over a /proc/meminfo that is broken,
// or that lxcfs or the like imitates. An imitation has a second to answer.
//
// # What a container cannot see
//
//   - On cgroup v2, limits above the top of its cgroup mount, such as a Kubernetes
//     pod's or the node's allocatable memory. On either version, what its siblings
//     use of such a limit.
//   - Any limit at all, when no cgroup file system is mounted. /proc/meminfo
//     then shows the whole machine, and a note says so.
//   - Limits that are not the kernel's: a kubelet's eviction threshold,
//     systemd-oomd, a batch scheduler that polls, a hypervisor's balloon.
//
// In those cases name the budget yourself: pass a size to budget.New, or set
// total_budget (or a larger safety_margin) under [memory] in admit's config.
// A ulimit -v or -d within the limit gives a note: it bounds what is mapped, not what
// is used. Strict overcommit and NUMA bindings are not read.
//
// # Other systems
//
// Outside Linux there are no cgroups: the limit is the machine's RAM and the room
// its available memory, both from gopsutil. Windows job objects are not read. On
// macOS without cgo gopsutil starts a program for each answer, so an answer is
// reused for 500 times as long as it took to get.
package host
