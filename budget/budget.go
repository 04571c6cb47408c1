// Package budget shares a number of bytes among goroutines.
//
// A [Budget] is a weighted semaphore that knows what memory is like. Acquire waits until the bytes
// are free and returns a [Reservation]; allocate after that, and free before its Release. Waiters
// are served by priority, then in order of arrival, and a small request never overtakes a large one.
// A request that could never fit fails at once with [ErrTooLarge].
//
// Memory that is worth keeping but not in use can stay charged until someone needs the room:
// see [Reservation.Offer], and package evict for a cache built that way.
//
// One rule keeps a program from deadlock: a goroutine that holds a reservation must not wait for
// another. It calls [Reservation.TryGrow], which succeeds or fails at once.
//
// Everything is safe for concurrent use.
package budget

import (
	"context"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sys/goheap"
)

var (
	// ErrTooLarge is wrapped by the error for a request that exceeds the total, so that no wait would help.
	ErrTooLarge = ledger.ErrTooLarge
	// ErrClosed is wrapped by the error for a request that is made, or still waiting, after Close.
	ErrClosed = ledger.ErrClosed
)

// A Budget is a total number of bytes and a queue for them. Make one with [New].
type Budget ledger.Ledger

func (b *Budget) ledger() *ledger.Ledger { return (*ledger.Ledger)(b) }

// An Option changes how [New] sets up a budget.
type Option func(*options)

type options struct{ ledger ledger.Config }

// WithHeapCollection is for budgets whose bytes are on the Go heap, where they stay resident after
// their release until the garbage collector gets to them. It has them collected and returned to the
// system, in the background, before they are granted to a waiter.
func WithHeapCollection() Option {
	return func(o *options) { o.ledger.Reclaim = goheap.NewCollector().Collect }
}

// New returns a budget of total bytes, which must be positive.
func New(total int64, opts ...Option) (*Budget, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	l, err := ledger.New(total, o.ledger)
	return (*Budget)(l), err
}

// A Request says what to reserve.
type Request struct {
	Bytes    int64
	Priority Priority
	Label    string // names the holder in errors and reports
}

// Acquire is [Budget.Reserve] for n bytes at normal priority.
func (b *Budget) Acquire(ctx context.Context, n int64) (Reservation, error) {
	h, err := b.ledger().Acquire(ctx, n)
	return Reservation{h}, err
}

// Reserve waits until the request's bytes are free, evicting idle memory if that makes them so.
// After an error nothing is held. If ctx's deadline ends the wait, the error names the largest holders.
func (b *Budget) Reserve(ctx context.Context, req Request) (Reservation, error) {
	h, err := b.ledger().Reserve(ctx, req.Label, req.Bytes, ledger.Priority(req.Priority))
	return Reservation{h}, err
}

// TryAcquire reserves n bytes if they are free now. It never overtakes a waiter and never evicts.
func (b *Budget) TryAcquire(n int64) (Reservation, bool) {
	h, ok := b.ledger().TryAcquire(n)
	return Reservation{h}, ok
}

// Resize changes the total. Waiters that exceed it get [ErrTooLarge]. If more than the new total is
// in use, idle memory is evicted and nothing is granted until usage is back under.
func (b *Budget) Resize(total int64) error { return b.ledger().Resize(total) }

// Stats is a budget at one moment.
type Stats struct {
	Total   int64
	Used    int64 // reservations, and idle memory that has not been evicted
	Peak    int64 // the most that Used has been
	Waiting int   // requests in the queue
}

// Stats returns the budget's figures.
func (b *Budget) Stats() Stats {
	s := b.ledger().Stats()
	return Stats{Total: s.Total, Used: s.Used, Peak: s.Peak, Waiting: s.Waiting}
}

// Close fails the waiters with [ErrClosed], evicts idle memory and waits up to two seconds for loads
// and evictions to end. The error names those that have not, the holders of whatever is still reserved,
// which can be released as usual, and any evictor that panicked. Later calls return nil.
func (b *Budget) Close() error { return b.ledger().Close() }
