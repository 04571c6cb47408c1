//go:build unix

package bindings

// #include "shim.h"
import "C"

import (
	"unsafe"

	"github.com/headroom-go/headroom/admit"
)

//export headroom_go_find_jobs
func headroom_go_find_jobs(h C.headroom_handle, id *C.const_char, out **C.headroom_job_status) C.headroom_code {
	return ask(h, out, func(c *controller) (*C.headroom_job_status, error) {
		wanted, err := goText("the job's ID", id)
		if err != nil {
			return nil, err
		}
		return listJobs(c.FindJobs(wanted)), nil
	})
}

// listJobs copies jobs into one block of C's memory: the entries, an empty one, and then their text.
func listJobs(jobs []admit.JobStatus) *C.headroom_job_status {
	used := (len(jobs) + 1) * C.sizeof_headroom_job_status
	size := used
	for _, j := range jobs {
		size += len(j.Circuit) + len(j.Tenant) + len(j.Reason) + len(j.Why) + 4 // and their NULs
	}
	memory := C.malloc(C.size_t(size)) // cgo's never returns nil
	block := unsafe.Slice((*byte)(memory), size)
	clear(block)
	store := func(text string) *C.char {
		start := &block[used]
		used += copy(block[used:], text) + 1
		return (*C.char)(unsafe.Pointer(start))
	}

	list := unsafe.Slice((*C.headroom_job_status)(memory), len(jobs)+1)
	for i, j := range jobs {
		list[i] = C.headroom_job_status{
			circuit:            store(j.Circuit),
			tenant:             store(j.Tenant),
			reason:             store(j.Reason),
			why:                store(j.Why),
			waited_ms:          C.uint64_t(j.WaitedSecs * 1000),
			partitions:         C.uint32_t(j.Partitions),
			partitions_running: C.uint32_t(j.PartitionsRunning),
			partitions_done:    C.uint32_t(j.PartitionsDone),
			running:            j.State == "running",
		}
	}
	return &list[0]
}
