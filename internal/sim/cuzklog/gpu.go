package cuzklog

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const defaultWorkersPerGPU = 2

// shareGPUs sets each partition's GPU time.
//
// The span from GPU_START to GPU_END includes waiting for the GPU's lock and CPU work
// after it, so spans overlap and their sum is about twice the busy time. Each GPU's
// union of spans is dealt out instead, in order of start, which is the order in
// which the lock was asked for.
func (a *assembler) shareGPUs(c *capture) {
	var spans []*Work
	lastWorker := 0
	for _, j := range a.jobs {
		for i := range j.Work {
			// Among several GPUs, a span with no worker cannot be placed.
			if w := &j.Work[i]; w.Ended != Unknown && (w.worker != noWorker || c.gpus <= 1) {
				spans, lastWorker = append(spans, w), max(lastWorker, w.worker)
			}
		}
	}
	perGPU := max(c.workersPerGPU, 1)
	if c.gpus == 0 {
		perGPU = defaultWorkersPerGPU
		if lastWorker >= perGPU {
			a.run.GPUs = lastWorker/perGPU + 1
			a.note(fmt.Sprintf("the number of GPUs is not in the log: it follows from the workers seen, at cuzk's default of %d to a GPU", perGPU))
		}
	}
	slices.SortStableFunc(spans, func(x, y *Work) int { return cmp.Compare(x.gpuStart, y.gpuStart) })

	// A worker takes its next partition as soon as it has let go of the lock, which
	// tells the end of the GPU's part from the end of the CPU's.
	released := make([]time.Duration, len(spans))
	nextStart := map[int]time.Duration{}
	for i, w := range slices.Backward(spans) {
		released[i] = w.Ended
		if next, ok := nextStart[w.worker]; ok && w.worker != noWorker {
			released[i] = min(w.Ended, next)
		}
		nextStart[w.worker] = w.gpuStart
	}

	busyUntil := map[int]time.Duration{}
	for i, w := range spans {
		gpu := max(w.worker, 0) / perGPU
		if served := released[i] - max(w.gpuStart, busyUntil[gpu]); served > 0 {
			w.GPU, busyUntil[gpu] = served, released[i]
		}
	}
}
