// Package ledger is the one state machine behind every budget, cache and controller.
//
// Under a single mutex it owns the bytes, the queue, the pins and the LRU order:
//
//   - A [Hold] is bytes that someone has been granted, and pins on the entries they use.
//   - An [Entry] is a large shared value. The ledger knows its size and state; its [Owner] has the value.
//   - A [Waiter] is a request as data: bytes, a priority and the entries it needs. It holds nothing.
//
// Every change ends in settle, which grants the head of the queue everything it needs in one
// step, or starts the evictions that make room for it, or leaves it waiting. Taking things one
// after another, or from two queues, would deadlock.
//
// The ledger never blocks and never calls an owner itself: loads, evictions and timers go through
// a [Runtime]. The simulator supplies one that runs in virtual time, and so drives this very code.
//
// Read ledger.go, hold.go, waiter.go and settle.go first; then entry.go and evict.go.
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
	Runtime   Runtime       // nil means real time and goroutines
	Slots     int           // partitions that may synthesize at once; 0 for a ledger that serves no jobs
	MaxJobs   int           // jobs that may be queued; 0 means any number
	MinIdle   time.Duration // an entry idle for less is spared while running partitions free enough
	MaxBypass time.Duration // how long a job that has no room for its SRS may be passed

	// Collect, if set, returns once credited bytes are no longer resident.
	// Until then they are not handed to a waiter.
	Collect func(credited, total int64)
	// OnResize lets the policy above follow the total in the same step.
	OnResize func(Tx)
}

// A Ledger accounts for the bytes of one budget.
type Ledger struct {
	// What every acquire and release writes comes first, to share one cache line.
	mu   sync.Mutex
	used int64 // every charge: holds, and entries that are not absent
	free *record
	// While there is nothing to settle, calm is how far used may rise, and plain holds
	// come and go by that alone. Otherwise it is negative.
	calm int64

	closed  bool
	total   int64
	reserve int64 // kept for critical work
	ceiling int64 // what the host allows beside running work
	lone    int64 // what the host allows when nothing else runs; at least ceiling

	// Until rationEnds, only so many more partitions below High may start.
	ration     int
	rationEnds time.Duration

	peak    int64
	urgent  int64 // the part of used that draws on the reserve
	running int64 // the part held by partitions that are not critical
	cached  int64 // the part charged to entries
	idle    int64 // the part of cached that could be evicted
	spare   int64 // the part of idle that is pooled buffers
	leaving int64 // the part of cached that is being evicted
	dirty   int64 // credited but perhaps still resident; not part of used

	records []*record // every record ever made, live or free
	// Live partitions: all, the critical ones, and those that occupy a slot.
	partitions, critical, synthesizing int

	queue   queue
	blocked Reason // why the head waits
	nextUp  *Class // the class of the partition that waits for that reason, if it can be rationed

	// Idle entries, oldest first: those to evict at once, pooled buffers, and the rest.
	doomed, pooled, lru entryList
	loading             []*Entry
	victims             []*Entry // scratch

	tasks      int // loads, evictions and collections in flight
	collecting bool
	taskEnded  sync.Cond
	stopTimer  func()
	wakeAt     time.Duration

	evictions, misses int64
	credits           uint64
	panicked          error // the first panic of an evictor

	cfg     Config
	rt      Runtime
	ctx     context.Context
	cancel  context.CancelFunc
	waiters sync.Pool // per ledger, since a channel may not leave the synctest bubble that made it
}

// New returns a ledger of total bytes.
func New(total int64, cfg Config) (*Ledger, error) {
	if err := checkTotal(total); err != nil {
		return nil, err
	}
	l := &Ledger{total: total, calm: -1, ceiling: math.MaxInt64, lone: math.MaxInt64, cfg: cfg, rt: cfg.Runtime}
	if l.rt == nil {
		l.rt = realTime{start: time.Now()}
	}
	l.taskEnded.L = &l.mu
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l, nil
}

func checkTotal(total int64) error {
	if total <= 0 {
		return fmt.Errorf("a budget must be positive, not %d bytes", total)
	}
	return nil
}

// Now is the time since the ledger was made.
func (l *Ledger) Now() time.Duration { return l.rt.Now() }

// Context ends when the ledger is closed. Loads run under it, since no one caller owns them.
func (l *Ledger) Context() context.Context { return l.ctx }

// Resize changes the total. Waiters that can no longer ever fit are refused.
func (l *Ledger) Resize(total int64) error {
	if err := checkTotal(total); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.unlock()
	if l.closed {
		return ErrClosed
	}
	l.total = total
	if l.cfg.OnResize != nil {
		l.cfg.OnResize(Tx{l})
	}
	l.refuseHopeless()
	return nil
}

// Squeeze sets how far usage may rise for now: to ceiling, or to lone for a request that would
// otherwise leave the machine idle. Unlike Resize it refuses no one, and critical work ignores it.
func (l *Ledger) Squeeze(ceiling, lone int64) {
	l.mu.Lock()
	defer l.unlock()
	l.ceiling = max(ceiling, 0)
	l.lone = max(lone, l.ceiling)
}

// Ration lets only n more partitions start before the given time, so that one can be measured
// alone. High and critical work is neither held back nor counted. Ration(0, 0) ends it sooner.
func (l *Ledger) Ration(n int, until time.Duration) {
	l.mu.Lock()
	defer l.unlock()
	l.ration, l.rationEnds = n, until
}

func (l *Ledger) rations(w *Waiter) bool {
	return l.rationEnds > 0 && w.ordinaryJob() && l.rt.Now() < l.rationEnds
}

// Update runs f under the lock, so that several settings change in one step.
func (l *Ledger) Update(f func(Tx)) {
	l.mu.Lock()
	defer l.unlock()
	f(Tx{l})
	l.refuseHopeless()
}

// View runs f under the lock, to read what Update's functions write.
func (l *Ledger) View(f func(total int64)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f(l.total)
}

// A Tx changes a locked ledger. It is valid only inside the function that received it.
type Tx struct{ l *Ledger }

// Total is the ledger's total.
func (tx Tx) Total() int64 { return tx.l.total }

// SetReserve sets the bytes that only critical work may use.
func (tx Tx) SetReserve(n int64) { tx.l.reserve = n }

// SetNeeds sets what each partition of c is granted from now on.
func (Tx) SetNeeds(c *Class, n Needs) { c.needs = n }

// SetSize sets what the next load of e is charged.
func (Tx) SetSize(e *Entry, n int64) { e.Size = n }

// unlock settles and then unlocks. Every change that may let someone start ends with it.
func (l *Ledger) unlock() {
	if l.unsettled() {
		l.settle()
	}
	l.calm = l.calmNow()
	l.mu.Unlock()
}

func (l *Ledger) calmNow() int64 {
	if l.unsettled() || l.cfg.Collect != nil || l.reserve > 0 {
		return -1
	}
	return min(l.total, l.ceiling)
}

// unsettled reports whether settle could have anything to do.
func (l *Ledger) unsettled() bool {
	return l.queue.count > 0 || l.room(false) < l.dirty || l.doomed.first != nil || l.closed
}

// room is what a request may be charged right now. It is negative when usage is over the limit.
func (l *Ledger) room(urgent bool) int64 {
	if urgent {
		return l.total - l.used
	}
	return min(l.total, l.ceiling) - l.used - max(l.reserve-l.urgent, 0)
}

// capacity is the most that a request could ever be charged.
func (l *Ledger) capacity(urgent bool) int64 {
	if urgent {
		return l.total
	}
	return l.total - l.reserve
}

// capacityNow is capacity under the present squeeze.
func (l *Ledger) capacityNow(urgent bool) int64 {
	if urgent {
		return l.total
	}
	return min(l.total, l.ceiling) - l.reserve
}

// charge adds n, which may be negative, to the bytes in use.
func (l *Ledger) charge(n int64, urgent bool) {
	l.used += n
	if urgent {
		l.urgent += n
	}
	if l.used > l.peak {
		l.peak = l.used
	}
}

// soil notes that n bytes just credited may still be resident.
func (l *Ledger) soil(n int64) {
	if l.cfg.Collect != nil {
		l.dirty = min(Sum(l.dirty, n), l.total)
		l.credits++
	}
}

// Sum adds sizes, stopping at the largest int64 so that a huge size cannot wrap into one that fits.
func Sum(sizes ...int64) int64 {
	var sum int64
	for _, n := range sizes {
		if sum += n; sum < 0 {
			return math.MaxInt64
		}
	}
	return sum
}
