package faultsim

import (
	"cmp"
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// A turn is a grant's request for a GPU.
type turn struct {
	g      *grant
	woken  bool
	device int // -1 while it waits
	begin  func()
}

func (t *turn) Wake() { t.woken = true }

// needsOfGPU is in the unit of which a device has gpuSize.
func (w *world) needsOfGPU(c *circuit) int64 {
	if w.settings.GPUs.Memory == 0 {
		return 1
	}
	return cmp.Or(c.GPUMemory, w.gpuSize())
}

func (w *world) gpuSize() int64 { return max(w.settings.GPUs.Memory, 1) }

// takeTurn has g wait for a GPU, use it, and then go on. It may give up, or leave the turn for its release to end.
func (w *world) takeTurn(g *grant, then func()) {
	t := &turn{g: g, device: -1}
	end := func() {
		if remove(&w.turns, t) {
			g.EndTurn()
			w.soon(0, then)
		}
	}
	t.begin = func() {
		if w.fault("turn ended by a release") {
			w.soon(10*time.Second, func() { w.release(g) })
		} else {
			w.soon(pick(w, time.Second, 20*time.Second), end)
		}
	}
	g.slot, w.turns = false, append(w.turns, t)
	require(g.RequestTurn(t) == nil, "a turn may be asked for")
	if w.fault("cancelled turn") {
		w.soon(20*time.Second, func() {
			if t.device < 0 {
				end()
			}
		})
	}
}

func turnOrder(a, b *turn) int {
	return cmp.Or(cmp.Compare(b.g.job.rank, a.g.job.rank), cmp.Compare(a.g.job.index, b.g.job.index), cmp.Compare(a.g.Index, b.g.Index))
}

func (w *world) checkTurns() {
	used := make([]int64, max(w.settings.GPUs.Devices, 1))
	var first *turn // of those that wait
	waiting := 0
	slices.SortFunc(w.turns, turnOrder)
	for _, t := range w.turns {
		device, ok := t.g.Turn()
		require(ok == t.woken && (t.device < 0 || t.device == device), "GPU: a partition is woken for its turn, and keeps its device")
		if !ok {
			first, waiting = cmp.Or(first, t), waiting+1
			continue
		}
		if t.device < 0 {
			require(first == nil, "GPU: turns go by priority, job arrival and partition")
			if w.note("turn"); used[device] > 0 {
				w.note("shared GPU")
			}
			t.device = device
			t.begin()
		}
		used[device] += w.needsOfGPU(t.g.job.c)
	}
	require(slices.Max(used) <= w.gpuSize(), "GPU: turns never need more than their device has")
	require(first == nil || slices.Min(used)+w.needsOfGPU(first.g.job.c) > w.gpuSize(), "GPU: the first waiter does not wait while it fits")
	require(waiting == w.last.AwaitingGPU, "GPU: no waiter is lost")
}

// awaitsGPUQueue reports whether j is held back by the depth of the GPUs' queue.
func (w *world) awaitsGPUQueue(j *job) bool {
	depth := w.settings.GPUs.QueueDepth
	return depth > 0 && j.rank < ledger.High && w.last.AwaitingGPU >= depth
}
