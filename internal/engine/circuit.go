package engine

import (
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// Spec is what is fixed about a circuit.
type Spec struct {
	ID           string
	WorkingSet   int64 // or Unsized
	EarlyRelease int64
	// ExtractionSet is what an extraction takes beside the PCE. Zero means as much as WorkingSet.
	ExtractionSet int64
	Priority      ledger.Priority
	GPUMemory     int64 // what a turn needs of its device; 0 for all of it
	Keyless       bool  // it has no SRS
	KeepLoaded    bool  // its SRS is not evicted to make room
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
	Scratch            [2]int64 // by Kind: what a load takes beyond the value's size
	Fetch              [2]bool  // by Kind: the file is missing, and the driver can make it
	MeasureSRS         bool     // its size is not known, so its load is a trial
	MeasuredSRS        bool     // its size is, or is to be, a measurement
	KeyFileBytes       int64    // the SRS on disk, if the circuit is unsized
}

// A Driver does a circuit's I/O.
type Driver interface {
	// Bind gives an entry an owner, at the start and whenever one is replaced. It runs under the lock.
	Bind(Kind, *ledger.Entry)
	// Fetch makes a missing file, in the background, and must lead to one call of Fetched.
	Fetch(Kind)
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
	driver   Driver
	removed  error    // why it takes no more jobs
	fetching [2]bool  // by Kind: its fetch is queued or under way
	fetches  [2]fetch // by Kind
	files    Files
	values   [2]*value // by Kind
	old      []*value  // replaced, and perhaps still in use

	lanes [ledger.Priorities]lane
	pools [2]heap.Heap[*Buffers] // by Phase, newest first
	pce   pceState

	workingSet int64 // 0 until an unsized one has been measured
	size       Size
	alone      aloneState
	backoff    backoff
	correction Correction // of stated working sets

	partitions heap.Heap[*Partition] // youngest first
	watched    heap.Heap[*Partition] // those that have been measured, largest peak first
	use        Use
	runTime    time.Duration // of the partition that ended last
	inRunning  heap.Node[*Circuit]

	unfinished int // jobs
	cost       cost
	lateness
}

// Driver returns what Add was given.
func (c *Circuit) Driver() Driver { return c.driver }

// Add adds a circuit.
func (e *Engine) Add(spec Spec, files Files, driver Driver) *Circuit {
	c := &Circuit{Spec: spec, driver: driver, workingSet: max(spec.WorkingSet, 0)}
	for i := range c.lanes {
		c.lanes[i].circuit = c
		c.lanes[i].priority = ledger.Low + ledger.Priority(i)
	}
	defer e.Lock().Unlock()
	c.values = [...]*value{e.newValue(c, SRS), e.newValue(c, PCE)}
	if spec.Keyless {
		// An SRS of no bytes that is always there spares every rule a special case.
		srs := c.values[SRS]
		srs.Label = ""
		srs.Owner = nil
		files.SRSBytes = 0
		files.HasSRS = true
		e.tx.Seed(&srs.Entry)
	}
	if c.critical() {
		e.reserve.circuits = append(e.reserve.circuits, c)
	}
	e.setFiles(c, files)
	return c
}

// Remove refuses c's jobs with err, now and later. Its partitions run to their end, and its memory goes as soon as it is idle.
func (e *Engine) Remove(c *Circuit, err error) {
	defer e.Lock().Unlock()
	c.removed = err
	e.refuseCircuit(c, err)
	e.refile(c)
	for _, v := range c.values {
		e.tx.MarkForEviction(&v.Entry)
	}
	if c.Keyless {
		e.tx.Absorb(&c.values[SRS].Entry)
	}
	for phase := range c.pools {
		for _, b := range c.pools[phase].Values() {
			e.tx.MarkForEviction(&b.entry)
		}
	}
	if c.partitions.Len() == 0 {
		c.inRunning.Remove()
	}
	if c.critical() {
		e.reserve.circuits = slices.DeleteFunc(e.reserve.circuits, func(other *Circuit) bool { return other == c })
		e.planReserve()
	}
}

// UpdateFiles lets update, which runs under the lock, change what is known of c's files.
// It returns the result, and whether that is news.
func (e *Engine) UpdateFiles(c *Circuit, update func(*Files)) (f Files, changed bool) {
	tx := e.Lock()
	f = c.files
	update(&f)
	if e.pcePaused(c) {
		f.PCE = Nowhere
	}
	if f == c.files {
		tx.Leave()
		return f, false
	}
	defer tx.Unlock()
	e.setFiles(c, f)
	e.refile(c)
	return f, true
}

func (e *Engine) setFiles(c *Circuit, f Files) {
	c.files = f
	c.values[SRS].Size = f.SRSBytes
	c.values[PCE].Size = f.PCEBytes
	e.replan(c)
}

// replan follows a change in c's sizes.
func (e *Engine) replan(c *Circuit) {
	if c.critical() {
		e.planReserve()
	}
	e.refuseTooLargeOf(c)
}
