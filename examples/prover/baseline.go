package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/headroom-go/headroom/admit"
)

// A baseline proves as a daemon without Headroom would. It loads each key once, when first
// needed, and keeps it. A semaphore bounds the sum of the running partitions' weights.
type baseline struct {
	room     *semaphore.Weighted
	circuits map[string]kept
	loads    atomic.Int64
}

type kept struct {
	circuit
	keys   func() (keys, error)
	weight int64
}

func newBaseline(ctx context.Context, s settings, run batch) *baseline {
	b := &baseline{room: semaphore.NewWeighted(s.TotalBudget), circuits: map[string]kept{}}
	for _, c := range run.circuits {
		held := kept{circuit: c, keys: sync.OnceValues(func() (keys, error) {
			b.loads.Add(1)
			f := admit.File{Circuit: c.id, Path: filepath.Join(s.ParamCache, c.keyFile())}
			k, err := loadKeys(ctx, f)
			if !errors.Is(err, fs.ErrNotExist) || s.keyURL == nil {
				return k, err
			}
			if err := s.fetchKeys(ctx, f); err != nil {
				return k, err
			}
			return loadKeys(ctx, f)
		})}
		if run.weighted() {
			held.weight = min(run.weights[c.id], s.TotalBudget) // with more it would wait for ever
		}
		b.circuits[c.id] = held
	}
	return b
}

func (b *baseline) prove(ctx context.Context, req request) ([]proof, error) {
	c := b.circuits[req.Circuit]
	proofs := make([]proof, c.partitions)
	group, ctx := errgroup.WithContext(ctx)
	for i := range proofs {
		group.Go(func() error {
			if err := b.room.Acquire(ctx, c.weight); err != nil {
				return err
			}
			defer b.room.Release(c.weight)
			k, err := c.keys()
			if err == nil {
				proofs[i], err = k.prove(c.assign(req.Secret, i))
			}
			return err
		})
	}
	return proofs, group.Wait()
}

// measureWeights has Headroom run one job of each circuit, in a process of its own, for a semaphore that was given no weights.
func measureWeights(ctx context.Context, args []string, circuits int) (map[string]int64, error) {
	r, err := runBatch(ctx, args, "-admission", "headroom", "-count", fmt.Sprint(circuits), "-warmup=false", "-trace", "")
	if err != nil {
		return nil, fmt.Errorf("measuring the semaphore's weights: %w", err)
	}
	return r.WorkingSets, nil
}
