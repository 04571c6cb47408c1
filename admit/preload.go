package admit

import (
	"context"
	"errors"
	"fmt"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/waiting"
)

// Preload loads a circuit's SRS now, and its PCE if jobs would use it, extracting that if need be.
// It waits its turn as a job of one partition does. What it loads can be evicted like anything idle, unless the circuit has KeepLoaded.
func (c *Controller) Preload(ctx context.Context, circuit string) error {
	cc, err := c.served(circuit)
	if err != nil {
		return err
	}
	if err := cc.preload(ctx); err != nil {
		return fmt.Errorf("preloading %q: %w", cc.ID, err)
	}
	return nil
}

func (cc *served) preload(ctx context.Context) error {
	e, h := cc.c.engine, &Handle{cc: cc, underRun: true}
	h.job = engine.Job{ID: "preload", Circuit: cc.Circuit, Priority: cc.Priority, Waker: (*waker)(h), Context: ctx}
	if err := h.enqueue(ctx, cc.refresh(ctx)); err != nil {
		return err
	}
	if _, err := h.take(ctx); !errors.Is(err, engine.ErrNoMore) {
		e.Stop(&h.job, err)
		return err
	}
	load := e.PCELoad(cc.Circuit)
	if load == nil {
		return nil
	}
	waiting.Begin(ctx)
	select {
	case <-load.Ended:
		return load.Err
	case <-ctx.Done():
		return ctx.Err()
	case <-e.Context().Done():
		return budget.ErrClosed
	}
}

// ErrInUse is wrapped by the error of [Controller.Evict] for an SRS or PCE that it could not free now.
var ErrInUse = errors.New("in use")

// Evict frees a circuit's PCE and SRS now. The next job loads them again from their files.
//
// One that is loading or in use stays for those who have it, but later jobs get a new one.
// One whose [Loader.TryClose] misses stays usable, and is tried again until it goes.
// Evict waits two seconds at most for a loader.
func (c *Controller) Evict(circuit string) error {
	cc, err := c.served(circuit)
	if err != nil {
		return err
	}
	asked, busy := c.engine.Evict(cc.Circuit)
	left, overdue := c.engine.AwaitAnswers(asked)
	if left != nil {
		busy = left.Label
	}
	if busy != "" {
		return errors.Join(fmt.Errorf("evicting %q: %w", busy, ErrInUse), overdue)
	}
	return nil
}
