// Package evict is a cache of large values, charged to a [budget.Budget].
//
// [Cache.Get] returns a [Lease] on a key's value. If the value is absent, Get waits until the
// budget has room for it and loads it, once however many callers ask. While any lease is out the
// value stays; after that it is idle, and is closed when someone needs its bytes. All caches of one
// budget share one least-recently-used order, so a cache needs no capacity of its own.
//
// A lease is a hold on the budget, and the budget's rule applies: a goroutine that waits in Get
// while it holds a lease or a reservation can deadlock, if the two do not fit beside the other holders.
//
// Everything is safe for concurrent use, and none of the [Loader]'s functions runs under a lock.
package evict

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/ledger"
)

// A Loader says how to make and free the values of a cache. Size and Load are required.
type Loader[K comparable, V any] struct {
	// Size estimates the bytes that loading key's value takes. They are charged before Load is called.
	Size func(key K) (int64, error)
	// Load makes the value. It serves every caller, so no caller's context ends it. Its own ends when
	// the cache or budget is closed, or when no one waits for the value any more and its bytes are wanted.
	Load func(ctx context.Context, key K) (V, error)
	// Measure returns a loaded value's true size. If that is above the estimate and the difference
	// is not free, the value is closed, and loaded again once there is room for its true size.
	Measure func(value V) int64
	// Close frees a value. Its bytes are credited when Close returns or panics.
	Close func(value V)
	// TryClose, if set, is called in place of Close. It should try-lock whatever guards the value, and
	// return false if that fails: the value then stays usable and charged, and TryClose is called again later.
	TryClose func(value V) bool
}

// A Cache maps keys to values that it loads on demand. Make one with [New].
type Cache[K comparable, V any] struct {
	loader Loader[K, V]
	ledger *ledger.Ledger
	ctx    context.Context // ends when the cache or the budget is closed
	cancel context.CancelFunc

	// The ledger's lock guards these. An item is in them while it is loaded or someone waits for it.
	items map[K]*item[K, V]        // nil once closed
	live  map[*item[K, V]]struct{} // those that were removed too
}

// New returns an empty cache whose values are charged to b.
func New[K comparable, V any](b *budget.Budget, loader Loader[K, V]) (*Cache[K, V], error) {
	if b == nil || loader.Size == nil || loader.Load == nil {
		return nil, errors.New("a cache needs a budget, and a loader with Size and Load")
	}
	c := &Cache[K, V]{loader: loader, ledger: (*ledger.Ledger)(b), items: map[K]*item[K, V]{}, live: map[*item[K, V]]struct{}{}}
	c.ctx, c.cancel = context.WithCancel(c.ledger.Context())
	return c, nil
}

type item[K comparable, V any] struct {
	cell[K, V]
	waiting int // callers in Cache.wait
}

// A Lease keeps a value from eviction. It is a small value: its copies are the same lease.
type Lease[V any] struct {
	value V
	hold  ledger.Hold
}

// Value returns the value, which must not be used after Release.
func (l Lease[V]) Value() V { return l.value }

// Release ends the lease. It never waits, and may be called twice or on a zero Lease.
func (l Lease[V]) Release() { l.hold.Release() }

// Get leases key's value, loading it if it is absent. A failed load is not remembered.
//
// A value that is present is leased at once, unless that would keep from an earlier
// waiter the room that it needs: then Get takes its turn in the budget's queue.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (Lease[V], error) {
	if err := ctx.Err(); err != nil {
		return Lease[V]{}, err
	}
	tx, it := c.lock(key)
	if it == nil {
		tx.Leave()
	} else if h, ok := tx.TryPin(it.entry); ok {
		return Lease[V]{it.value, h}, nil
	}
	for {
		if lease, err := c.wait(ctx, key); !errors.Is(err, ledger.ErrStuck) {
			return lease, err
		}
	}
}

// lock locks the ledger and looks key up. A key that cannot be hashed panics, and must not leave it locked.
func (c *Cache[K, V]) lock(key K) (*ledger.Tx, *item[K, V]) {
	_ = map[K]bool(nil)[key] // even a nil map checks the key
	tx := c.ledger.Lock()
	return tx, c.items[key]
}

var errClosed = fmt.Errorf("the cache is closed: %w", budget.ErrClosed)

func (c *Cache[K, V]) wait(ctx context.Context, key K) (Lease[V], error) {
	tx, it := c.lock(key)
	if it == nil && c.items != nil {
		tx.Leave()
		fresh, err := c.newItem(ctx, key)
		if err != nil {
			return Lease[V]{}, err
		}
		tx, it = c.lock(key)
		if it == nil && c.items != nil {
			it = fresh
			c.items[key] = it
			c.live[it] = struct{}{}
		}
	}
	if it == nil {
		tx.Leave()
		return Lease[V]{}, errClosed
	}
	it.waiting++
	h, err := tx.Lease(ctx, it.entry)
	tx = c.ledger.Lock()
	it.waiting--
	c.tidy(it)
	if c.items[key] == it {
		tx.Leave()
	} else {
		// The key was removed meanwhile. If that load had to be repeated, the ledger has forgotten
		// the removal, and no later call could reach the value to close it.
		tx.MarkForEviction(it.entry)
		tx.Unlock()
	}
	if err != nil {
		return Lease[V]{}, fmt.Errorf("getting %q: %w", it.entry.Label, err)
	}
	return Lease[V]{it.value, h}, nil
}

// newItem calls Size on a goroutine of its own, since that may wait for a file system and the caller must not.
func (c *Cache[K, V]) newItem(ctx context.Context, key K) (*item[K, V], error) {
	it := &item[K, V]{cell: cell[K, V]{loader: &c.loader, key: key}}
	it.entry = &ledger.Entry{Ledger: c.ledger, Label: fmt.Sprint(key), Owner: &it.cell, Changed: func(error) { c.tidy(it) }}
	sized := make(chan error, 1)
	go ledger.Guard("Size", func() (err error) {
		it.entry.Size, err = c.loader.Size(key)
		return cmp.Or(err, checkSize(it.entry.Size))
	}, func(err error) { sized <- err })
	var err error
	select {
	case err = <-sized:
	case <-ctx.Done():
		err = ctx.Err()
	case <-c.ctx.Done():
		err = errClosed
	}
	if err != nil {
		return nil, fmt.Errorf("sizing %q: %w", it.entry.Label, err)
	}
	return it, nil
}

// tidy forgets an item that is absent with no one waiting, and unlists one that is stuck on its way out.
func (c *Cache[K, V]) tidy(it *item[K, V]) {
	gone := it.entry.State() == ledger.Absent && it.waiting == 0
	if gone {
		delete(c.live, it)
	}
	if (gone || it.entry.State() == ledger.Stuck) && c.items[it.key] == it {
		delete(c.items, it.key)
	}
}

// Remove forgets key, so that the next Get loads it afresh. The old value is
// closed in the background once its leases are released.
func (c *Cache[K, V]) Remove(key K) {
	tx, it := c.lock(key)
	defer tx.Unlock()
	if it != nil {
		delete(c.items, key)
		tx.MarkForEviction(it.entry)
	}
}

// Close ends the loads and closes the idle values, and waits up to two seconds for both.
// Leased values are closed once released. A Get that is waiting fails with [budget.ErrClosed].
func (c *Cache[K, V]) Close() {
	tx := c.ledger.Lock()
	defer tx.Unlock()
	c.items = nil
	c.cancel()
	left := slices.Collect(maps.Keys(c.live))
	for _, it := range left {
		tx.Refuse(it.entry, errClosed)
		tx.MarkForEviction(it.entry)
	}
	tx.Await(func() bool {
		for len(left) > 0 && left[0].entry.Gone() {
			left = left[1:]
		}
		return len(left) == 0
	})
}
