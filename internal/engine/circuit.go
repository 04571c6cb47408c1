package engine

import (
	"cmp"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// Spec is what is fixed about a circuit.
type Spec struct {
	ID           string
	WorkingSet   int64
	EarlyRelease int64
	// ExtractionSet is what an extraction takes beside the PCE. Zero means as much as WorkingSet.
	ExtractionSet int64
	Priority      ledger.Priority
}

// Source is where a PCE can be had.
type Source uint8

// The sources.
const (
	Nowhere Source = iota
	File
	Extractor
)

// Files is what is known about a circuit's SRS and PCE. Sizes are of the values in memory.
type Files struct {
	SRSBytes, PCEBytes int64
	HasSRS             bool
	PCE                Source
}

// A Kind is one of a circuit's two files.
type Kind uint8

// The kinds.
const (
	SRS Kind = iota
	PCE
)

func (k Kind) String() string { return [...]string{"SRS", "PCE"}[k] }

// A Circuit is a kind of proof.
type Circuit struct {
	Spec
	bind   func(Kind, *ledger.Entry)
	files  Files
	values [2]*value // by Kind
	old    []*value  // replaced, and perhaps still in use

	lanes [ledger.Priorities]lane
	pools [2]heap.Heap[*Buffers] // by Phase, newest first
	pce   pceState

	measured int64 // what a partition is known to use beyond WorkingSet
	pad      int64 // what it is charged beyond WorkingSet: that, and a safety margin

	partitions heap.Heap[*Partition] // youngest first
	use        Use
	runTime    time.Duration // of the partition that ended last
	ranOnce    bool
	inRunning  heap.Node[*Circuit]
}

// Add adds a circuit. bind gives an entry of it an owner, now and whenever one is replaced. It runs under the lock.
func (e *Engine) Add(spec Spec, files Files, bind func(Kind, *ledger.Entry)) *Circuit {
	spec.ExtractionSet = cmp.Or(spec.ExtractionSet, spec.WorkingSet)
	c := &Circuit{Spec: spec, bind: bind}
	for i := range c.lanes {
		c.lanes[i].circuit, c.lanes[i].priority = c, ledger.Low+ledger.Priority(i)
	}
	defer e.Lock().Unlock()
	c.values = [...]*value{e.newValue(c, SRS), e.newValue(c, PCE)}
	if spec.Priority == ledger.Critical {
		e.reserve.circuits = append(e.reserve.circuits, c)
	}
	e.setFiles(c, files)
	return c
}

// UpdateFiles lets update, which runs under the lock, change what is known of c's files.
// It returns the result, and whether that is news.
func (e *Engine) UpdateFiles(c *Circuit, update func(*Files)) (f Files, changed bool) {
	defer e.Lock().Unlock()
	f = c.files
	if update(&f); e.pceRests(c) {
		f.PCE = Nowhere
	}
	changed = f != c.files
	e.setFiles(c, f)
	return f, changed
}

func (e *Engine) setFiles(c *Circuit, f Files) {
	if f == c.files {
		return
	}
	c.files = f
	c.values[SRS].Size, c.values[PCE].Size = f.SRSBytes, f.PCEBytes
	if c.Priority == ledger.Critical {
		e.planReserve()
	}
	e.refuseTooLargeOf(c)
}

func (e *Engine) refuseTooLargeOf(c *Circuit) {
	for i := range c.lanes {
		e.refuseTooLarge(&c.lanes[i])
	}
}

// fits returns nil unless no wait would let a partition of c start.
func (e *Engine) fits(c *Circuit, p ledger.Priority) error {
	return e.tx.Fits(ledger.Sum(c.WorkingSet, c.values[SRS].Bytes()), p)
}

func (e *Engine) refuseTooLarge(ln *lane) {
	if err := e.fits(ln.circuit, ln.priority); err != nil {
		e.refuse(ln, err)
	}
}

func (e *Engine) refuseAllTooLarge() {
	for _, ln := range e.lanes() {
		e.refuseTooLarge(ln)
	}
}
