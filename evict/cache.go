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
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/ledger"
)

// A Loader says how to make and free the values of a cache. Size and Load are required.
type Loader[K comparable, V any] struct {
	// Size estimates the bytes that loading key's value takes. They are charged before Load is called.
	Size func(key K) (int64, error)
	// Load makes the value. It serves every caller, so its context ends only when the cache or budget is closed.
	Load func(ctx context.Context, key K) (V, error)
	// Measure returns a loaded value's true size. If that is above the estimate and the difference
	// is not free, the value is closed, and loaded again once there is room for its true size.
	Measure func(value V) int64
	// Close frees a value. Its bytes are credited when Close returns or panics.
	Close func(value V)
}

// A Cache maps keys to values that it loads on demand. Make one with [New].
type Cache[K comparable, V any] struct {
	loader Loader[K, V]
	ledger *ledger.Ledger
	ctx    context.Context
	cancel context.CancelFunc

	mu    sync.Mutex
	items map[K]*item[K, V] // nil once closed
}

// New returns an empty cache whose values are charged to b.
func New[K comparable, V any](b *budget.Budget, loader Loader[K, V]) (*Cache[K, V], error) {
	if b == nil || loader.Size == nil || loader.Load == nil {
		return nil, errors.New("a cache needs a budget, and a loader with Size and Load")
	}
	c := &Cache[K, V]{loader: loader, ledger: (*ledger.Ledger)(b), items: map[K]*item[K, V]{}}
	c.ctx, c.cancel = context.WithCancel(c.ledger.Context())
	return c, nil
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
	c.mu.Lock()
	it := c.items[key]
	c.mu.Unlock()
	if it != nil {
		if h, ok := c.ledger.TryPin(&it.entry); ok {
			return Lease[V]{it.value, h}, nil
		}
	}
	return c.wait(ctx, key)
}

func (c *Cache[K, V]) wait(ctx context.Context, key K) (Lease[V], error) {
	it, err := c.join(key, nil)
	if it == nil && err == nil {
		if it, err = c.newItem(key); err == nil {
			it, err = c.join(key, it)
		}
	}
	if err != nil {
		return Lease[V]{}, err
	}
	defer c.tidy(it, -1)
	h, err := c.ledger.Pin(ctx, &it.entry)
	if err != nil {
		return Lease[V]{}, fmt.Errorf("getting %q: %w", it.entry.Label, err)
	}
	return Lease[V]{it.value, h}, nil
}

// join counts the caller as waiting for key's item. If there is none, fresh, which may be nil, becomes it.
func (c *Cache[K, V]) join(key K, fresh *item[K, V]) (*item[K, V], error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.items == nil {
		return nil, errClosed
	}
	it := c.items[key]
	if it == nil {
		if it = fresh; it == nil {
			return nil, nil
		}
		c.items[key] = it
	}
	it.waiting++
	return it, nil
}

var errClosed = fmt.Errorf("the cache is closed: %w", budget.ErrClosed)

// tidy changes an item's count of waiters, and forgets the item if it is absent and no one waits.
func (c *Cache[K, V]) tidy(it *item[K, V], waiting int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	it.waiting += waiting
	switch c.ledger.State(&it.entry) {
	case ledger.Absent:
		c.forget(it)
	case ledger.Leaving:
		if it.evicted {
			c.forget(it)
		}
	case ledger.Loading, ledger.Ready:
		it.evicted = false
	}
}

// forget drops an item from the map unless someone waits for it: they will load it again.
func (c *Cache[K, V]) forget(it *item[K, V]) {
	if it.waiting == 0 && c.items[it.key] == it {
		delete(c.items, it.key)
	}
}

// Remove forgets key, so that the next Get loads it afresh. The old value is
// closed in the background once its leases are released.
func (c *Cache[K, V]) Remove(key K) {
	c.mu.Lock()
	it := c.items[key]
	delete(c.items, key)
	c.mu.Unlock()
	if it != nil {
		c.ledger.Doom(&it.entry)
	}
}

// Close ends the loads, closes the idle values and waits for both, so the Loader must not call it.
// Leased values are closed once released. A Get that is waiting fails with [budget.ErrClosed].
func (c *Cache[K, V]) Close() {
	c.mu.Lock()
	items := c.items
	c.items = nil
	c.mu.Unlock()
	entries := make([]*ledger.Entry, 0, len(items))
	for _, it := range items {
		entries = append(entries, &it.entry)
	}
	c.ledger.Retire(entries, errClosed)
	c.cancel()
	for _, e := range entries {
		c.ledger.AwaitDoom(e)
	}
}
