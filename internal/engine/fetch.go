package engine

import (
	"context"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
)

const (
	// fetchSlots bounds how many fetches begin at once, so that a burst of new circuits does not open a download for each.
	fetchSlots = 32
	// fetchSlotTime is how long a fetch keeps its slot. Those that hang would otherwise stop all others.
	fetchSlotTime = 30 * time.Second
)

// A fetch is the making of one missing file. It is queued until it has a slot, and then under way until Fetched.
type fetch struct {
	circuit   *Circuit
	kind      Kind
	inQueue   heap.Node[*fetch]
	stopTimer func()          // nil unless it has a slot
	context   context.Context // of the job that was first when it began, until the driver has taken it
}

// fetches is what the engine knows of all fetches.
type fetches struct {
	queues [ledger.Priorities]heap.Heap[*fetch] // each in the place of its circuit's first job
	slots  int                                  // that are taken
}

// fetchMissing has the driver make the missing files of a circuit that has jobs, once for all of them.
// They wait for the SRS holding nothing, and run without the PCE meanwhile.
func (e *Engine) fetchMissing(c *Circuit) {
	for _, kind := range [...]Kind{SRS, PCE} {
		f := &c.fetches[kind]
		underWay := c.fetching[kind] && !f.inQueue.Filed()
		switch {
		case underWay:
		case e.needsFetch(c, kind):
			e.queueFetch(c, kind)
		case c.fetching[kind]: // The file has appeared while its fetch was queued.
			f.drop()
		}
	}
}

func (e *Engine) needsFetch(c *Circuit, kind Kind) bool {
	used := kind == SRS || e.settings.Mode != Never
	return c.files.Fetch[kind] && used && c.values[kind].State() == ledger.Absent
}

// queueFetch queues a fetch, or moves it to where its circuit's first job now stands.
// As with loads, high work waits for no slot.
func (e *Engine) queueFetch(c *Circuit, kind Kind) {
	f := &c.fetches[kind]
	f.circuit = c
	f.kind = kind
	c.fetching[kind] = true
	j := c.firstJob()
	if !j.class().patient || e.fetches.slots < fetchSlots {
		e.startFetch(f)
		return
	}
	fileAt(&e.fetches.queues[j.ticket.Priority-ledger.Low], &f.inQueue, f, j)
}

// firstJob returns the queued job of c that would be served first, or nil.
func (c *Circuit) firstJob() (j *Job) {
	for i := range c.lanes {
		j = earlier(j, c.lanes[i].jobs.Min())
	}
	return j
}

func (f *fetch) drop() {
	f.inQueue.Remove()
	f.circuit.fetching[f.kind] = false
}

func (e *Engine) startFetch(f *fetch) {
	f.inQueue.Remove()
	f.context = f.circuit.firstJob().Context
	e.fetches.slots++
	f.stopTimer = e.tx.After(fetchSlotTime, func() { e.freeFetchSlot(f) })
	driver, kind := f.circuit.driver, f.kind
	e.tx.Go(func() { driver.Fetch(kind) })
}

// freeFetchSlot gives f's slot, if it has one, to the first fetch in the queue. One whose jobs
// have all gone is dropped, and the circuit's next job queues it again.
func (e *Engine) freeFetchSlot(f *fetch) {
	if f.stopTimer == nil {
		return
	}
	f.stopTimer()
	f.stopTimer = nil
	e.fetches.slots--
	for p := ledger.Priorities - 1; p >= 0; p-- {
		queue := &e.fetches.queues[p]
		for queue.Len() > 0 && e.fetches.slots < fetchSlots {
			next := queue.Min()
			if next.circuit.firstJob() == nil {
				next.drop()
			} else {
				e.startFetch(next)
			}
		}
	}
}

// Fetched ends a fetch. If the SRS's failed, so do all the jobs that wait for it, and its next job
// has it fetched again. A PCE's jobs stay, so it is not fetched again until the driver finds it missing again.
func (e *Engine) Fetched(c *Circuit, kind Kind, failure error) {
	defer e.Lock().Unlock()
	if failure != nil && kind == SRS {
		e.refuseCircuit(c, failure)
	} else {
		c.files.Fetch[kind] = false
	}
	c.fetching[kind] = false
	e.freeFetchSlot(&c.fetches[kind])
	e.refile(c)
}
