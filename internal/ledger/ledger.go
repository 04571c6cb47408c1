// Package ledger accounts for the bytes of one budget, under one lock.
//
//   - A [Hold] is bytes that someone has been granted, or a pin on an entry.
//   - An [Entry] is a large shared value. The ledger knows its size and state; its [Owner] has the value.
//     While no one pins it, it is idle, and stays charged until its bytes are wanted.
//   - A [Waiter] is a request in the queue. It holds nothing.
//
// Every change ends in settle, which grants the head of the queue, or starts the evictions that make
// room for it, or leaves it waiting. A [Policy] may have waiters of its own take turns in that queue.
//
// The ledger never calls an owner under its lock. Loads, evictions and timers go through a [Runtime],
// and the simulator supplies one that runs in virtual time.
//
// Read queue.go and room.go first; then state.go, entry.go, lru.go, evict.go and ask.go.
package ledger

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"
)

// Config is what stays fixed for a ledger's life. The zero value suits a plain budget.
type Config struct {
	Runtime Runtime // nil means real time and goroutines
	Policy  Policy  // may be nil
	// Reclaim, if set, returns once credited bytes are no longer resident.
	// Until then they are not handed to a waiter.
	Reclaim func(credited, total int64)
	// Needless, if set, is asked first whether Reclaim would have nothing to do. That spares the waiter a wake-up.
	// It is called as [Tx.Then] calls, so it must not wait.
	Needless func(credited, total int64) bool
	// Changed is set for a member of a shared budget. It is called under the lock, after every change.
	Changed func()
}

// A Ledger is safe for concurrent use. Its methods take the lock; those of a [Tx] have it.
type Ledger struct {
	// What every acquire and release touches comes first, to share one cache line.
	mu sync.Mutex
	// Acquire skips the queue while used+n is within fastPathLimit. -1 turns the fast paths off.
	fastPathLimit int64
	used          usage // every charge: holds, and entries that are not absent
	peak          int64
	free          *record
	holds         int

	cfg     Config
	limits  limits
	queue   queue
	entries entries
	idle    idle
	retries retries
	holders holders
	reclaim reclaim
	shared  shared
	now     time.Duration
	timed   bool          // now has been read since the lock was taken
	changed chan struct{} // closed at the next change, if anyone awaits one
	tasks   []func()      // to start once the lock is dropped
	then    []func()      // to call once the lock is dropped

	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	closed   bool
	panicked error // the first panic of an evictor
}

// A Tx is a locked ledger.
type Tx Ledger

// New returns a ledger of total bytes.
func New(total int64, cfg Config) (*Ledger, error) {
	if err := checkTotal(total); err != nil {
		return nil, err
	}
	if cfg.Runtime == nil {
		cfg.Runtime = realTime{start: time.Now()}
	}
	l := &Ledger{cfg: cfg, fastPathLimit: -1, limits: limits{total: total, ceiling: math.MaxInt64, shared: math.MaxInt64}, idle: newIdle()}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l, nil
}

func checkTotal(total int64) error {
	if total <= 0 {
		return fmt.Errorf("a budget must be positive, not %d bytes", total)
	}
	return nil
}

// Lock begins a change, which ends in Unlock, or a question, which ends in Leave.
func (l *Ledger) Lock() *Tx {
	l.mu.Lock()
	return (*Tx)(l)
}

// Unlock settles, unlocks, and starts the loads and evictions that the change called for.
func (tx *Tx) Unlock() {
	tx.settle()
	tasks := tx.tasks
	then := tx.then
	tx.tasks = nil
	tx.then = nil
	tx.timed = false
	tx.mu.Unlock()
	for _, task := range tasks {
		tx.cfg.Runtime.Go(task)
	}
	for _, f := range then {
		f()
	}
}

// Go runs f in the background once the lock is dropped.
func (tx *Tx) Go(f func()) { tx.tasks = append(tx.tasks, f) }

// Then has Unlock call f once the lock is dropped. It is for brief work that reads the runtime or stops the world.
func (tx *Tx) Then(f func()) { tx.then = append(tx.then, f) }

// Leave unlocks a ledger that has not been changed.
func (tx *Tx) Leave() {
	tx.timed = false
	tx.mu.Unlock()
}

func (tx *Tx) ledger() *Ledger { return (*Ledger)(tx) }

// Resize changes the total. Waiters that can no longer ever fit are refused.
func (l *Ledger) Resize(total int64) error {
	tx := l.Lock()
	defer tx.Unlock()
	return tx.Resize(total)
}

// Resize is [Ledger.Resize].
func (tx *Tx) Resize(total int64) error {
	if err := checkTotal(total); err != nil {
		return err
	}
	if tx.closed {
		return ErrClosed
	}
	tx.limits.total = total
	if tx.cfg.Policy != nil {
		tx.cfg.Policy.Resized()
	}
	tx.refuseTooLarge()
	return nil
}

// Stats is the ledger's counters at one moment.
type Stats struct {
	Total, Used, Peak int64
	Limit             int64  // the total, or less under a ceiling
	Reserve           int64  // for critical work
	Cheap             int64  // the part of Used that is idle, cheap entries
	Unreclaimed       int64  // credited but perhaps still resident
	Credits           uint64 // changes whenever that grows
	Waiting           int    // the policy's waiters included
	Misses            int64  // of try-locks
	Loading           int    // loads under way
	LoadingBytes      int64  // their part of Used
	Freeing           bool   // an eviction or a reclaim is under way
	InFlux            bool   // a load, an eviction or a reclaim is under way
}

// Stats returns the counters.
func (l *Ledger) Stats() Stats {
	tx := l.Lock()
	defer tx.Leave()
	return tx.Stats()
}

// Stats is [Ledger.Stats].
func (tx *Tx) Stats() Stats {
	s := Stats{
		Total: tx.limits.total, Used: tx.used.all, Peak: tx.peak, Limit: tx.limits.of(Normal), Reserve: tx.limits.critical,
		Cheap: tx.idle.tiers[Cheap].all, Unreclaimed: tx.reclaim.owed, Credits: tx.reclaim.credits,
		Waiting: tx.queue.count, Misses: tx.entries.misses,
		Loading: tx.entries.loading, LoadingBytes: tx.entries.loadingBytes, InFlux: tx.inFlux(),
		Freeing: tx.idle.tiers[Going].all > 0 || tx.reclaim.running,
	}
	if tx.cfg.Policy != nil {
		s.Waiting += tx.cfg.Policy.Waiting()
	}
	return s
}
