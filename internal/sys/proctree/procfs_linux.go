package proctree

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// searchInterval is the usual time between searches that cost by the number of threads or processes.
const searchInterval = 250 * time.Millisecond

// The files that tests stand in for.
var (
	// KillCounter has the line "oom_kill N", which counts the kernel's kills for memory, those under a cgroup's limit included.
	KillCounter = "/proc/vmstat"
	// childrenFile lists the children of a thread. Not every kernel has it.
	childrenFile = "children"
)

var pageSize = int64(os.Getpagesize())

func path(pid int, file string) string { return "/proc/" + strconv.Itoa(pid) + "/" + file }

func childrenPath(pid, thread int) string {
	return path(pid, "task/"+strconv.Itoa(thread)+"/"+childrenFile)
}

// onlyTrees is when every child was last found to be one of Run's.
var onlyTrees struct {
	sync.Mutex
	at time.Time
}

func children() (sum int64) {
	// Most daemons have no child, and this finds that in one call, reaping nothing.
	if errors.Is(unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil), unix.ECHILD) {
		return 0
	}
	onlyTrees.Lock()
	defer onlyTrees.Unlock()
	// The search costs by the number of threads, and each tree keeps one.
	if time.Since(onlyTrees.at).Abs() < 4*searchInterval {
		return 0
	}
	all := childrenOf(os.Getpid(), searchInterval)
	inTrees := 0
	for _, pid := range all {
		// Process 1 is also the parent of a tree's orphans.
		if group, _ := unix.Getpgid(pid); isRoot(pid) || isRoot(group) {
			inTrees++
		} else {
			sum += descend(pid)
		}
	}
	if inTrees > 0 && inTrees == len(all) {
		onlyTrees.at = time.Now()
	}
	return sum
}

// descend leaves out a process that has not called exec, since most of its pages are its parent's.
func descend(pid int) (sum int64) {
	if !isProcess(pid) {
		return 0
	}
	if s, ok := statOf(pid); ok && !s.forked {
		statm, _ := os.ReadFile(path(pid, "statm"))
		sum, _ = parseStatm(statm)
	}
	for _, child := range childrenOf(pid, searchInterval) {
		sum += descend(child)
	}
	return sum
}

// childrenOf asks each thread, since a child is listed under the one that started it.
// Where the kernel has no such lists, the answer may be as old as maxAge.
func childrenOf(pid int, maxAge time.Duration) (children []int) {
	self := os.Getpid()
	if unix.Access(childrenPath(self, self), unix.F_OK) != nil {
		return byParent.find(pid, maxAge)
	}
	for _, thread := range numbered(path(pid, "task")) {
		list, _ := os.ReadFile(childrenPath(pid, thread))
		children = appendNumbers(children, list)
	}
	return children
}

// isProcess tells a process from one of its further threads, which gVisor also lists as children.
func isProcess(pid int) bool {
	status, _ := os.ReadFile(path(pid, "status"))
	group, _ := field(status, "Tgid:")
	return group == int64(pid)
}

// An index sorts the machine's processes by a key. One search serves every tree.
type index struct {
	keyOf func(pid int) int

	mu   sync.Mutex
	at   time.Time
	pids map[int][]int
}

var (
	byGroup = index{keyOf: func(pid int) int {
		group, _ := unix.Getpgid(pid)
		return group
	}}
	byParent = index{keyOf: func(pid int) int {
		s, _ := statOf(pid)
		return s.parent
	}}
)

// find lists the processes with a key, as they were no longer than maxAge ago.
func (x *index) find(key int, maxAge time.Duration) []int {
	x.mu.Lock()
	defer x.mu.Unlock()
	if time.Since(x.at).Abs() >= maxAge {
		x.pids = map[int][]int{}
		for _, pid := range numbered("/proc") {
			k := x.keyOf(pid)
			x.pids[k] = append(x.pids[k], pid)
		}
		x.at = time.Now()
	}
	return x.pids[key]
}

// numbered lists the entries of a directory whose names are numbers.
func numbered(dir string) (numbers []int) {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(0)
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

func appendNumbers(numbers []int, list []byte) []int {
	for word := range bytes.FieldsSeq(list) {
		if n, err := strconv.Atoi(string(word)); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// field returns the number after the name that begins a line, other than the first.
func field(file []byte, name string) (int64, bool) {
	_, rest, _ := bytes.Cut(file, []byte("\n"+name))
	for word := range bytes.FieldsSeq(rest) {
		n, err := strconv.ParseInt(string(word), 10, 64)
		return n, err == nil
	}
	return 0, false
}

// parseStatm reads a line of page counts that begins "size resident shared". The last lumps shared memory with mapped files.
func parseStatm(line []byte) (anonymous, lumped int64) {
	var room [7]int
	counts := appendNumbers(room[:0], line)
	if len(counts) < 3 {
		return 0, 0
	}
	return int64(counts[1]-counts[2]) * pageSize, int64(counts[2]) * pageSize
}

// A stat is what a process's file of that name says.
type stat struct {
	name            string
	parent, session int
	faults          int64
	cpu             time.Duration // its own, and that of the children that it has reaped
	forked          bool          // it has not called exec
	exited          bool          // it has given its memory back, though no one may ever reap it
	wantsTerminal   bool
}

// statOf reports false if the process has gone.
func statOf(pid int) (stat, bool) {
	line, _ := os.ReadFile(path(pid, "stat"))
	return parseStat(line)
}

func parseStat(line []byte) (stat, bool) {
	// The numbers of the fields are those of proc(5).
	const (
		state, parent, session, terminal, flags, minorFaults = 3, 4, 6, 7, 9, 10
		userTime, threads, exitCode                          = 14, 20, 52

		forkedNotExecuted = 0x40
		tick              = 10 * time.Millisecond
	)
	open, shut := bytes.IndexByte(line, '('), bytes.LastIndexByte(line, ')')
	fields := bytes.Fields(line[shut+1:])
	if open < 0 || shut < open || len(fields) <= threads-state {
		return stat{}, false
	}
	number := func(field int) int64 {
		if field-state >= len(fields) {
			return 0
		}
		n, _ := strconv.ParseInt(string(fields[field-state]), 10, 64)
		return n
	}
	// Older kernels do not show which signal has suspended a process.
	signal := syscall.Signal(number(exitCode))
	suspendedByUser := signal == syscall.SIGSTOP || signal == syscall.SIGTSTP
	return stat{
		name:          string(line[open+1 : shut]),
		parent:        int(number(parent)),
		session:       int(number(session)),
		faults:        number(minorFaults),
		cpu:           tick * time.Duration(number(userTime)+number(userTime+1)+number(userTime+2)+number(userTime+3)),
		forked:        number(flags)&forkedNotExecuted != 0,
		exited:        fields[0][0] == 'Z' && number(threads) <= 1,
		wantsTerminal: fields[0][0] == 'T' && number(terminal) != 0 && !suspendedByUser,
	}, true
}

// kills is the last reading of KillCounter.
var kills struct {
	sync.Mutex
	count          int64
	readAt, roseAt time.Time
}

// lastKill returns when the kernel was last seen to have killed for memory, by a reading no older than maxAge.
func lastKill(maxAge time.Duration) time.Time {
	kills.Lock()
	defer kills.Unlock()
	if time.Since(kills.readAt).Abs() < maxAge {
		return kills.roseAt
	}
	file, _ := os.ReadFile(KillCounter)
	kills.readAt = time.Now()
	if count, ok := field(file, "oom_kill "); ok {
		if count > kills.count {
			kills.roseAt = kills.readAt
		}
		kills.count = count
	}
	return kills.roseAt
}
