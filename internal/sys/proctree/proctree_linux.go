package proctree

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// searchInterval is the least time between searches that cost by the number of threads or processes.
const searchInterval = 250 * time.Millisecond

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
	if time.Since(onlyTrees.at).Abs() < searchInterval {
		return 0
	}
	all, trees := childrenOf(os.Getpid()), 0
	for _, pid := range all {
		if isRoot(pid) {
			trees++
		} else if !sharesParentsMemory(pid) {
			sum += descend(pid)
		}
	}
	if trees > 0 && trees == len(all) {
		onlyTrees.at = time.Now()
	}
	return sum
}

func descend(pid int) int64 {
	statm, _ := os.ReadFile(path(pid, "statm"))
	anonymous, _ := parseStatm(statm)
	for _, child := range childrenOf(pid) {
		anonymous += descend(child)
	}
	return anonymous
}

func path(pid int, file string) string { return "/proc/" + strconv.Itoa(pid) + "/" + file }

// childrenOf asks each thread, since a child is listed under the one that started it.
func childrenOf(pid int) (children []int) {
	for _, thread := range numbered(path(pid, "task")) {
		list, _ := os.ReadFile(path(pid, "task/"+strconv.Itoa(thread)+"/children"))
		children = appendNumbers(children, list)
	}
	return children
}

func appendNumbers(numbers []int, list []byte) []int {
	for word := range bytes.FieldsSeq(list) {
		if n, err := strconv.Atoi(string(word)); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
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

// groups is the machine's processes by process group. One search serves every tree.
var groups struct {
	sync.Mutex
	at   time.Time
	pids map[int][]int
}

// group lists the processes of a group, as they were no longer than maxAge ago.
func group(id int, maxAge time.Duration) []int {
	groups.Lock()
	defer groups.Unlock()
	if time.Since(groups.at).Abs() >= maxAge {
		groups.at, groups.pids = time.Now(), map[int][]int{}
		for _, pid := range numbered("/proc") {
			if id, err := unix.Getpgid(pid); err == nil && isRoot(id) {
				groups.pids[id] = append(groups.pids[id], pid)
			}
		}
	}
	return groups.pids[id]
}

// The fields of a process's stat file, counted from the one after the command's name.
const stateField, flagsField, threadsField = 0, 6, 17

// stat returns nil if the process has gone.
func stat(pid int) [][]byte {
	line, _ := os.ReadFile(path(pid, "stat"))
	if fields := bytes.Fields(line[bytes.LastIndexByte(line, ')')+1:]); len(fields) > threadsField {
		return fields
	}
	return nil
}

// sharesParentsMemory reports whether a child has yet to call exec. Go starts one
// with vfork, so until then its resident size is its parent's own.
func sharesParentsMemory(pid int) bool {
	const forkedNotExecuted = 0x40
	fields := stat(pid)
	if fields == nil {
		return true
	}
	flags, _ := strconv.ParseUint(string(fields[flagsField]), 10, 64)
	return flags&forkedNotExecuted != 0
}

// exited reports whether a process has given its memory back. No one may ever reap it.
func exited(pid int) bool {
	fields := stat(pid)
	return fields == nil || string(fields[stateField]) == "Z" && string(fields[threadsField]) == "1"
}

// parseStatm reads a line of page counts that begins "size resident shared". The last lumps shared memory with mapped files.
func parseStatm(line []byte) (anonymous, lumped int64) {
	var room [7]int
	counts, page := appendNumbers(room[:0], line), int64(os.Getpagesize())
	if len(counts) < 3 {
		return 0, 0
	}
	return int64(counts[1]-counts[2]) * page, int64(counts[2]) * page
}

func sharedMemory(pid int) int64 {
	status, _ := os.ReadFile(path(pid, "status"))
	_, rest, _ := bytes.Cut(status, []byte("\nRssShmem:"))
	number, _, _ := bytes.Cut(rest, []byte("kB"))
	kib, _ := strconv.ParseInt(string(bytes.TrimSpace(number)), 10, 64)
	return kib << 10
}
