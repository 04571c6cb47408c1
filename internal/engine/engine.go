// Package engine holds every rule about jobs. Package admit drives it with goroutines and files,
// and the simulator in virtual time; neither has a rule of its own.
//
// A [Job] asks for partitions of a [Circuit], and holds nothing while it waits. When it is first and
// one partition fits, the engine starts the loads of what is absent, and the job steps out of the way
// until they end. Once its SRS is resident, each [Partition] is granted all that it needs in one step.
// A preemptible one may be asked to stop, and then goes back to its job's place in the queue.
//
// The engine is the ledger's policy, and the ledger's lock guards it. It does no I/O and calls no user:
// the ledger starts loads and evictions once the lock is dropped.
//
// Read decide.go and priority.go first, and then serve.go. Each other rule has a file of its own.
package engine

import (
	"math"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/ledger/heap"
)

// Settings is the part of the configuration that admission reads.
type Settings struct {
	Total, Reserve     int64 // Reserve may be AutoReserve
	Mode               Mode
	Slots              int // partitions that may synthesize at once
	Loads              int // files that may load at once, though high work goes beyond it; 0 means any number
	MaxJobs            int // that may be queued ahead of a new one; 0 means any number
	MinIdle, MaxBypass time.Duration
	PreemptAfter       time.Duration // how long high work waits before it stops other work
	UnloadAfter        time.Duration // how long a file may stay idle; 0 means for ever
	GPUs               GPUSettings

	Runtime     ledger.Runtime                   // nil for real time
	Reclaim     func(credited, total int64)      // as in ledger.Config
	Needless    func(credited, total int64) bool // likewise
	OnResize    func(total int64)                // called under the lock
	AfterResize func()                           // called once the lock is dropped
	Changed     func()                           // as in ledger.Config
}

// An Engine admits jobs into one ledger. Its exported methods take the lock.
type Engine struct {
	*ledger.Ledger
	tx       *ledger.Tx // the same, for use under the lock
	settings Settings
	resized  bool // by the daemon

	levels [ledger.Priorities]level
	jobs   int // with partitions still to admit
	// The job at which serving last stopped, if it did, and why.
	next         *Job
	nextWaitsFor ledger.Reason

	byID    index[*link] // the newest of the unfinished jobs with each ID
	meter   meter
	shutOut [parties]shutOut
	scratch []time.Duration // for forecasts

	alarm   alarm
	running running
	loads   loads
	fetches fetches
	reserve reserve
	host    host
	trials  trials
	guess   Guess
	gpus    gpus
	share   *Share // nil without a shared budget

	runs        set[*Partition] // that Observe lists
	watched     Watched
	rising      int64           // of the watched partitions
	preemptible set[*Partition] // that are granted and not released
}

// New returns an engine with no circuits.
func New(settings Settings) (*Engine, error) {
	e := &Engine{settings: settings, host: host{math.MaxInt64, math.MaxInt64}}
	e.gpus.devices = make([]Device, max(settings.GPUs.Devices, 1))
	e.share = newShare(e)
	var err error
	e.Ledger, err = ledger.New(settings.Total, ledger.Config{
		Runtime: settings.Runtime, Reclaim: settings.Reclaim, Needless: settings.Needless, Changed: settings.Changed, Policy: (*policy)(e),
	})
	if err != nil {
		return nil, err
	}
	e.tx = e.Lock()
	defer e.tx.Unlock()
	e.planReserve()
	return e, nil
}

// SetTotal resizes the budget, unless the daemon has ever done that itself, or it is closed.
func (e *Engine) SetTotal(total int64) bool {
	defer e.Lock().Unlock()
	if e.resized {
		return false
	}
	ok := total == e.tx.Total() || e.tx.Resize(total) == nil
	e.resized = false
	return ok
}

// policy is the face that the engine shows its ledger.
type policy Engine

func (p *policy) Serve(end ledger.Ticket) ledger.Blocked { return (*Engine)(p).serve(end) }
func (p *policy) Waiting() int                           { return p.jobs }

func (p *policy) MakeRoom(n ledger.Need) ledger.Reason {
	return (*Engine)(p).makeRoom(&request{Need: n}, p.tx.Head().Since)
}

func (p *policy) Resized() {
	e := (*Engine)(p)
	e.resized = true
	e.planReserve()
	e.refuseAllTooLarge()
	if e.settings.OnResize != nil {
		e.settings.OnResize(e.tx.Total())
	}
	if e.settings.AfterResize != nil {
		e.tx.Then(e.settings.AfterResize)
	}
}

func (p *policy) Closing() {
	e := (*Engine)(p)
	for _, ln := range e.lanes() {
		e.refuse(ln, ledger.ErrClosed)
	}
	for _, c := range e.running.circuits.Values() {
		e.refuseCircuit(c, ledger.ErrClosed)
	}
	e.alarm.clear()
}

// An alarm is the one timer for rules that change their answer with time. An early one is
// harmless: the rule is asked again, and sets it again.
type alarm struct {
	at   time.Duration
	stop func()
}

func (a *alarm) clear() {
	if a.stop != nil {
		a.stop()
		a.stop = nil
	}
}

// serveAgain has the queue served no later than at.
func (e *Engine) serveAgain(at time.Duration) {
	if a := &e.alarm; a.stop == nil || at < a.at {
		a.clear()
		a.at = at
		a.stop = e.tx.After(at-e.tx.Now(), a.clear)
	}
}

func later(t, d time.Duration) time.Duration { return t + min(d, math.MaxInt64-t) }

// A set is a heap whose order does not matter. Unlike a map, it is walked the same way in every run.
type set[T any] = heap.Heap[T]
