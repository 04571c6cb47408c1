package proctree

import (
	"bytes"
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

func children() (sum int64) {
	// Most daemons have no child, and this finds that in one call, reaping nothing.
	if errors.Is(unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil), unix.ECHILD) {
		return 0
	}
	for _, pid := range childrenOf("self") {
		if !sharesParentsMemory(pid) {
			sum += tree(pid)
		}
	}
	return sum
}

func tree(pid string) int64 {
	sum := resident(pid)
	for _, child := range childrenOf(pid) {
		sum += tree(child)
	}
	return sum
}

// childrenOf asks each thread, since a child is listed under the one that started it.
func childrenOf(pid string) (children []string) {
	threads, _ := os.ReadDir("/proc/" + pid + "/task")
	for _, thread := range threads {
		list, _ := os.ReadFile("/proc/" + pid + "/task/" + thread.Name() + "/children")
		for child := range bytes.FieldsSeq(list) {
			children = append(children, string(child))
		}
	}
	return children
}

// sharesParentsMemory reports whether a child has yet to call exec. Go starts one
// with vfork, so until then its resident size is this process's own.
func sharesParentsMemory(pid string) bool {
	const flagsField, forkedNotExecuted = 6, 0x40 // the field counts from the one after the command's name
	stat, _ := os.ReadFile("/proc/" + pid + "/stat")
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= flagsField {
		return true
	}
	flags, _ := strconv.ParseUint(string(fields[flagsField]), 10, 64)
	return flags&forkedNotExecuted != 0
}

func resident(pid string) int64 {
	statm, _ := os.ReadFile("/proc/" + pid + "/statm")
	fields := bytes.Fields(statm)
	if len(fields) < 3 {
		return 0
	}
	pages, _ := strconv.ParseInt(string(fields[1]), 10, 64)
	shared, _ := strconv.ParseInt(string(fields[2]), 10, 64)
	return (pages - shared) * int64(os.Getpagesize())
}
