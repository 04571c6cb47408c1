package evict

import (
	"fmt"

	"github.com/headroom-go/headroom/internal/ledger"
)

// An item is one key's value and the owner of its ledger entry.
type item[K comparable, V any] struct {
	entry ledger.Entry
	cache *Cache[K, V]
	key   K
	value V // written only while the entry is loading or leaving, read only under a pin

	// The cache's lock guards these.
	waiting int  // callers in Cache.wait
	evicted bool // Evict has committed to closing the value
}

func (c *Cache[K, V]) newItem(key K) (*item[K, V], error) {
	label := fmt.Sprint(key)
	size, err := c.loader.Size(key)
	if err == nil {
		err = checkSize(size)
	}
	if err != nil {
		return nil, fmt.Errorf("sizing %q: %w", label, err)
	}
	it := &item[K, V]{cache: c, key: key}
	it.entry = ledger.Entry{Label: label, Owner: it, Size: size}
	return it, nil
}

func checkSize(n int64) error {
	if n < 0 {
		return fmt.Errorf("a size of %d bytes is negative", n)
	}
	return nil
}

// Load implements [ledger.Owner].
func (it *item[K, V]) Load(ledger.Load) {
	ledger.Guard("the load", it.load, func(err error) {
		it.cache.ledger.Finish(&it.entry, err)
		it.cache.tidy(it, 0)
	})
}

func (it *item[K, V]) load() error {
	c := it.cache
	value, err := c.loader.Load(c.ctx, it.key)
	if err != nil {
		return err
	}
	it.value = value
	kept := false
	defer func() {
		if !kept {
			it.close()
		}
	}()
	if c.loader.Measure != nil {
		size := c.loader.Measure(value)
		if err := checkSize(size); err != nil {
			return err
		}
		if !c.ledger.Refit(&it.entry, size) {
			return ledger.ErrOutgrown
		}
	}
	kept = true
	return nil
}

// Evict implements [ledger.Owner].
func (it *item[K, V]) Evict() bool {
	c := it.cache
	if !c.mu.TryLock() {
		return false
	}
	it.evicted = true
	c.forget(it)
	c.mu.Unlock()
	it.close()
	return true
}

func (it *item[K, V]) close() {
	var zero V
	value := it.value
	it.value = zero
	if it.cache.loader.Close != nil {
		it.cache.loader.Close(value)
	}
}
