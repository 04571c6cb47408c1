package admit

import (
	"cmp"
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
	if fileErr == nil {
		cc.c.fitCircuit(cc)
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
	if err != nil {
		return Capacity{}, err
	}
	for {
		capacity, answered, err := cc.capacity(ctx)
		if err != nil || capacity.Jobs > 0 && ctx.Err() == nil {
			return capacity, err
		}
		if err := cc.awaitVacancy(ctx, answered); err != nil {
			return Capacity{}, err
		}
	}
}

// awaitVacancy waits until the engine has room for a partition, or never will. It looks at no file.
// If the files have not answered, it only waits a moment.
func (cc *served) awaitVacancy(ctx context.Context, answered bool) error {
	e := cc.c.engine
	defer e.Share().AskForVacancy(cc.Circuit, cc.Priority)()
	for ctx.Err() == nil && !cc.c.closed() {
		var changed <-chan struct{}
		var askAgain <-chan time.Time
		if answered {
			changed = e.Changed() // first, so that no change is missed
			if n, _ := e.Vacancies(cc.Circuit, cc.Priority, 1); n > 0 || e.Fits(cc.Circuit, 0, cc.Priority) != nil {
				return nil
			}
		} else {
			askAgain = time.After(callPatience)
		}
		select {
		case <-askAgain:
			return nil
		case <-changed:
		case <-ctx.Done():
		case <-e.Context().Done():
		}
	}
	return cmp.Or(ctx.Err(), budget.ErrClosed)
}
