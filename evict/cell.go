package evict

import (
	"context"
	"fmt"

	"github.com/headroom-go/headroom/internal/ledger"
)

// A cell is one key's value, and the owner of its ledger entry.
type cell[K comparable, V any] struct {
	entry  *ledger.Entry
	loader *Loader[K, V]
	key    K
	value  V // written only while the entry is loading or leaving, read only under a pin
}

// Bind has loader load and close key's value for e, and returns the function that reads it under a pin.
// It is for package admit, which pins an SRS and a PCE in one step with a partition's bytes, as Get cannot.
// Other programs have no entry to give it, and use a [Cache].
func Bind[K comparable, V any](e *ledger.Entry, loader *Loader[K, V], key K) (value func() V) {
	c := &cell[K, V]{entry: e, loader: loader, key: key}
	e.Owner = c
	return func() V { return c.value }
}

func checkSize(n int64) error {
	if n < 0 {
		return fmt.Errorf("a size of %d bytes is negative", n)
	}
	return nil
}

// Load implements [ledger.Owner].
func (c *cell[K, V]) Load(ctx context.Context) {
	made := false
	load := func() error {
		value, err := c.loader.Load(ctx, c.key)
		if err != nil {
			return err
		}
		c.value = value
		made = true
		return c.measure()
	}
	ledger.Guard("the load", load, func(err error) {
		if made && err != nil {
			c.entry.Discard(err)
		} else {
			c.entry.Finish(err)
		}
	})
}

// measure makes the charge the new value's true size, if the loader can tell that.
func (c *cell[K, V]) measure() error {
	if c.loader.Measure == nil {
		return nil
	}
	size := c.loader.Measure(c.value)
	if err := checkSize(size); err != nil {
		return err
	}
	return c.entry.Refit(size)
}

// Evict implements [ledger.Owner].
func (c *cell[K, V]) Evict() bool {
	var zero V
	value := c.value
	c.value = zero // first, so that a panic leaves nothing either
	switch {
	case c.loader.TryClose != nil:
		if !c.loader.TryClose(value) {
			c.value = value
			return false
		}
	case c.loader.Close != nil:
		c.loader.Close(value)
	}
	return true
}
