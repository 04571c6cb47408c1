package engine

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
)

// Why a job waits when it is not the one at which serving stopped.
const (
	Load   ledger.Reason = "load"   // its file is loading, or every load slot is taken
	Fetch  ledger.Reason = "fetch"  // its file is being made
	Passed ledger.Reason = "passed" // its circuit waits, and later jobs of others go first
	Behind ledger.Reason = "behind" // work that is earlier or more urgent goes first
)

// Stats is the engine's counters at one moment.
type Stats struct {
	ledger.Stats
	Jobs                     int // among Waiting
	Partitions, Synthesizing int
	FileBytes                [2]int64 // by Kind
	PartitionBytes           int64

	Started     int   // among Partitions, those that have been taken
	Adopted     int64 // the pooled buffers that the others hold
	AwaitingGPU int
	Watched     Watched // among Started

	Blocked ledger.Reason // why serving stopped
}

// Stats returns the counters.
func (e *Engine) Stats() Stats {
	defer e.Lock().Leave()
	return e.stats()
}

func (e *Engine) stats() Stats {
	s := Stats{
		Stats: e.tx.Stats(), Jobs: e.jobs, Partitions: e.running.all, Synthesizing: e.running.synthesizing,
		FileBytes: e.loads.bytes, PartitionBytes: e.running.bytes, Started: e.running.started, Adopted: e.running.adopted,
		AwaitingGPU: e.gpus.waiting, Watched: e.watched, Blocked: e.tx.Blocked().Reason,
	}
	if e.next != nil {
		s.Blocked = e.nextWaitsFor
	}
	return s
}

// A Head is the first waiter of one priority.
type Head struct {
	Label    string
	Circuit  *Circuit // nil unless it is a job
	Priority ledger.Priority
	Level    int   // of the queue, from 0
	Bytes    int64 // what its next grant would cost
	Waited   time.Duration
	Reason   ledger.Reason
	Awaited  Kind     // if the reason is Load or Fetch; the SRS unless set
	Turn     [2]int64 // changes when another becomes first, or this one is granted a partition
}

// A Report is the whole engine at one moment.
type Report struct {
	Stats
	Heads   []Head    // most urgent first
	Next    *Progress // the job at which serving stopped, if it did at one
	Holders ledger.Holders
	Devices []Device

	LongestRun time.Duration // of any partition so far
}

// Report describes the engine, with at most n holders.
func (e *Engine) Report(n int) Report {
	defer e.Lock().Leave()
	r := Report{Stats: e.stats(), Holders: e.tx.Holders(n), Devices: e.devices(), LongestRun: e.running.longest}
	if e.next != nil && e.next.queued {
		next := e.progressOf(e.next)
		r.Next = &next
	}
	for p := ledger.Reserved; p >= ledger.Low; p-- {
		lv, w := e.level(p), e.tx.First(p)
		j := earlier(earlier(first(&lv.resident), first(&lv.absent)), first(&lv.parked))
		var h Head
		switch {
		case w != nil && (j == nil || w.Before(j.ticket)):
			h = e.describeRequest(w)
		case j != nil:
			h = e.describeJob(j)
		default:
			continue
		}
		h.Level = int(p - ledger.Low)
		r.Heads = append(r.Heads, h)
	}
	return r
}

func (e *Engine) describeRequest(w *ledger.Waiter) Head {
	h := Head{Label: w.Label, Priority: w.Priority, Bytes: w.Cost(), Waited: e.tx.Now() - w.Since, Reason: Behind, Turn: [2]int64{w.Seq}}
	if b := e.tx.Blocked(); b.Priority == w.Priority {
		h.Reason = b.Reason
	}
	return h
}

func (e *Engine) describeJob(j *Job) Head {
	h := Head{
		Label: j.ID, Circuit: j.Circuit, Priority: j.Priority, Bytes: e.requestOf(j).Bytes,
		Waited: e.tx.Now() - j.Since, Turn: [2]int64{j.ticket.Seq, int64(j.admitted)},
	}
	h.Reason, h.Awaited = e.whyWaiting(j)
	return h
}

// whyWaiting returns the reason of a queued job, and the file if that is Load or Fetch.
func (e *Engine) whyWaiting(j *Job) (ledger.Reason, Kind) {
	switch v := e.awaited(j.lane()); {
	case v != nil && v.State().InEviction():
		return ledger.Eviction, SRS
	case v != nil && v.State() == ledger.Absent:
		return Fetch, SRS
	case v != nil:
		return Load, v.kind
	case !e.hasLoadSlot(j):
		return Load, SRS
	case j.lane().slowStart(j) <= 0:
		return Trial, SRS
	case j == e.next:
		return e.nextWaitsFor, SRS
	case e.next != nil && j.before(e.next):
		return Passed, SRS
	}
	return Behind, SRS
}

// Copy is an SRS or a PCE that is in memory, or on its way in or out.
type Copy struct {
	Kind           Kind
	Bytes          int64
	Loading, InUse bool
	Kept           bool
	Idle           time.Duration
}

// Describe returns how c fits, and what it has in memory.
func (e *Engine) Describe(c *Circuit) (Fit, []Copy) {
	defer e.Lock().Leave()
	var copies []Copy
	for _, values := range [...][]*value{c.values[:], c.old} {
		for _, v := range values {
			if v.State() != ledger.Absent && v.Owner != nil {
				loading := v.work != idle
				copies = append(copies, Copy{
					Kind: v.kind, Bytes: v.Charged(), Loading: loading, InUse: v.InUse() || loading, Kept: v.Kept(), Idle: e.tx.Idle(&v.Entry),
				})
			}
		}
	}
	return e.fit(c), copies
}
