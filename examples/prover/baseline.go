package main

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/consensys/gnark/constraint"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/headroom-go/headroom/admit"
)

// A baseline proves as a daemon without Headroom would. It loads each key and compiles each
// circuit once, when first needed, and keeps them. A semaphore bounds the partitions' working sets.
type baseline struct {
	total    int64
	room     *semaphore.Weighted
	circuits map[string]kept
}

type kept struct {
	keys       func() (keys, error)
	system     func() (constraint.ConstraintSystem, error)
	workingSet int64
}

func newBaseline(cfg admit.Config, total int64) baseline {
	b := baseline{total, semaphore.NewWeighted(total), map[string]kept{}}
	for id, spec := range cfg.Circuits {
		file := admit.File{Path: filepath.Join(cfg.ParamCache, spec.SRSFile)}
		b.circuits[id] = kept{
			keys:       sync.OnceValues(func() (keys, error) { return keyLoader.Load(context.Background(), file) }),
			system:     sync.OnceValues(circuits[id].compile),
			workingSet: spec.WorkingSet,
		}
	}
	return b
}

func (b baseline) prove(ctx context.Context, req request) ([]proof, error) {
	circuit, held := circuits[req.Circuit], b.circuits[req.Circuit]
	if held.workingSet > b.total { // the semaphore would wait for ever
		return nil, fmt.Errorf("a partition of %q is larger than the budget", req.Circuit)
	}
	proofs := make([]proof, circuit.partitions)
	group, ctx := errgroup.WithContext(ctx)
	for i := range proofs {
		group.Go(func() error {
			if err := b.room.Acquire(ctx, held.workingSet); err != nil {
				return err
			}
			defer b.room.Release(held.workingSet)
			k, err := held.keys()
			if err != nil {
				return err
			}
			system, err := held.system()
			if err != nil {
				return err
			}
			proofs[i], err = proveAndVerify(k, system, circuit.assign(req.Secret, i))
			return err
		})
	}
	return proofs, group.Wait()
}
