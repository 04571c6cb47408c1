package evict

import (
	"context"
	"fmt"
	"time"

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
	ledger.Guard("the load", func() error { return c.load(ctx) }, c.entry.Finish)
}

func (c *cell[K, V]) load(ctx context.Context) error {
	value, err := c.loader.Load(ctx, c.key)
	if err != nil {
		return err
	}
	if c.value = value; c.loader.Measure == nil {
		return nil
	}
	kept := false
	defer func() {
		// The value is still charged as a load, so no one else will close it.
		for !kept && !c.Evict() {
			time.Sleep(10 * time.Millisecond)
		}
	}()
	size := c.loader.Measure(value)
	if err = checkSize(size); err == nil {
		err = c.entry.Refit(size)
	}
	kept = err == nil
	return err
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
