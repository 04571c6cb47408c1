package engine

import "github.com/headroom-go/headroom/internal/ledger"

// A class is what a priority means, beyond its place in the queue. The ledger adds only that
// Critical and Reserved work ignores the ceiling, and may use its reserve.
type class struct {
	// What it waits for.
	needsSlot   bool // a synthesis slot; its loads also take a load slot
	patient     bool // a load or fetch slot, a shorter GPU queue, a spared entry, and room for a PCE or an extraction
	pceLoad     age  // its PCE's load, until that is this old
	mindsOthers bool // all other work's pads and measurements, and not only those of its own lane

	passable  bool // later jobs of a loaded circuit may go first
	refusable bool // a full queue or a deadline refuses it
	keepsRoom bool // less urgent work leaves it room while it waits for a load; Reserved work has its reserve
	preempts  preemption
}

// A preemption says when a waiter has less urgent, preemptible work stopped.
type preemption uint8

const (
	never preemption = iota
	afterAWait
	atOnce
)

var (
	ordinary = class{
		needsSlot: true, patient: true, pceLoad: late, mindsOthers: true,
		passable: true, refusable: true, keepsRoom: true, preempts: never,
	}
	// High work must not stand behind what only makes other work faster.
	high = class{
		needsSlot: true, pceLoad: late, mindsOthers: true,
		passable: true, refusable: true, keepsRoom: true, preempts: afterAWait,
	}
	// Critical work has seconds, so it waits for nothing but its own memory and its SRS.
	critical = class{pceLoad: slow, keepsRoom: true, preempts: atOnce}
	reserved = class{pceLoad: slow, preempts: atOnce}

	classes = [ledger.Priorities]*class{&ordinary, &ordinary, &high, &critical, &reserved}
)

func classOf(p ledger.Priority) *class { return classes[p-ledger.Low] }

// rank is the ledger's priority for a job of c. Critical jobs of a critical circuit go before all
// other critical work, which could otherwise take their reserve, or stand in front of it.
func (c *Circuit) rank(p ledger.Priority) ledger.Priority {
	if p == ledger.Critical && c.critical() {
		return ledger.Reserved
	}
	return p
}

// critical reports whether c has a part in the reserve.
func (c *Circuit) critical() bool { return c.Priority == ledger.Critical }

func (j *Job) class() *class { return classOf(j.ticket.Priority) }

// critical reports whether p is outside what ordinary work may wait for, or count on to end.
func (p *Partition) critical() bool { return p.job.ticket.Priority >= ledger.Critical }
