package engine

import (
	"time"

	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// A Cause says why a partition was asked to stop.
type Cause string

// The causes.
const (
	Pressure Cause = "memory" // real use neared what is allowed
	Urgency  Cause = "urgent" // more urgent work waited
	Kill     Cause = "killed" // the kernel got there first
)

// stopTime is how long a partition that was asked to stop is counted on to free its memory.
// After that others are asked, so that one that hangs does not shield the rest.
const stopTime = time.Minute

// stop is a preemptible partition's state: it runs, or it has been asked to stop and has a cause.
// The driver then ends it as Preempted, or as Done if its work ended well after all.
type stop struct {
	cause         Cause
	asked         time.Duration
	onStop        func()
	inPreemptible heap.Node[*Partition]
}

// OnStop has f run in the background when p is asked to stop, or now if it has been.
func (p *Partition) OnStop(f func()) {
	defer p.engine.Lock().Unlock()
	p.onStop = f
	if p.cause != "" {
		p.engine.tx.Go(f)
	}
}

// Stopped returns why p was asked to stop, or "" if it was not. It may be called after Free.
func (p *Partition) Stopped() Cause {
	defer p.engine.Lock().Leave()
	return p.cause
}

// Killed says that the kernel has ended the work of a preemptible partition.
func (p *Partition) Killed() {
	defer p.engine.Lock().Unlock()
	if p.cause == "" {
		p.ask(Kill)
	}
}

func (p *Partition) ask(cause Cause) {
	p.cause = cause
	p.asked = p.engine.tx.Now()
	if p.onStop != nil {
		p.engine.tx.Go(p.onStop)
	}
}
