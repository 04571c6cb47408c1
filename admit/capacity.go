package admit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/engine"
)

// Capacity is what a controller could take on at one moment.
type Capacity struct {
	// Jobs is how many more jobs would have a partition start at once, each after the one before has started all of its own.
	Jobs int `json:"jobs"`
	// Partitions is how many partitions would start at once, counting what they would evict.
	Partitions int `json:"partitions"`
	// SRSResident is whether they would start without loading the SRS.
	SRSResident bool `json:"srs_resident"`
}

// Capacity says, without waiting for room, how much more of a circuit could start now. It reserves nothing.
// The error is the one that a job would get because the circuit is unknown or too large, or its SRS file
// is missing or damaged. While that file's system does not answer, the capacity is zero.
func (c *Controller) Capacity(circuit string) (Capacity, error) {
	cc, err := c.served(circuit)
	if err != nil {
		return Capacity{}, err
	}
	capacity, _, err := cc.capacity(context.Background())
	return capacity, err
}

func (cc *served) capacity(ctx context.Context) (_ Capacity, answered bool, _ error) {
	fileErr := cc.refresh(ctx)
	if errors.Is(fileErr, errNoAnswer) {
		return Capacity{}, false, nil
	}
	if err := cc.refusal(ctx, &engine.Job{Priority: cc.Priority}, fileErr); err != nil {
		return Capacity{}, true, fmt.Errorf("circuit %q: %w", cc.ID, err)
	}
	n, resident := cc.c.engine.Vacancies(cc.Circuit, cc.Priority, maxQueuedJobs)
	return Capacity{Jobs: (n + cc.spec.Partitions - 1) / cc.spec.Partitions, Partitions: n, SRSResident: resident}, true, nil
}

// WaitCapacity waits until a job of the circuit could start, so that a worker pulls from a queue only
// what it has room for. It reserves nothing. Its errors are those of Capacity and ctx, and [budget.ErrClosed].
func (c *Controller) WaitCapacity(ctx context.Context, circuit string) (Capacity, error) {
	cc, err := c.served(circuit)
	for err == nil {
		changed := c.engine.Changed() // first, so that no change is missed
		var capacity Capacity
		var answered bool
		if capacity, answered, err = cc.capacity(ctx); err != nil || capacity.Jobs > 0 && ctx.Err() == nil {
			return capacity, err
		}
		var askAgain <-chan time.Time
		if !answered {
			askAgain = time.After(inquiryPatience)
		}
		select {
		case <-changed:
		case <-askAgain:
		case <-ctx.Done():
			err = ctx.Err()
		case <-c.engine.Context().Done():
			err = budget.ErrClosed
		}
	}
	return Capacity{}, err
}
