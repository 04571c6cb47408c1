//go:build linux && !race

package realmem

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headroom-go/headroom/admit"
)

// A fullQueue is the simulator's workload for unknown sizes, on real memory: six circuits that take
// from 1% to 45% of the budget come into the queue one after another.
type fullQueue struct {
	Seed   uint64
	Proofs int
	Stated bool // the true sizes are, and nothing is measured
	Spike  bool // 40% of the budget is taken elsewhere during the first run
}

func (q *fullQueue) run() error {
	const circuits = 6
	random := rand.New(rand.NewPCG(q.Seed, 22))
	cfg := admit.EmptyConfig()
	cfg.TotalBudget = budget
	cfg.Adaptive = !q.Stated
	cfg.SynthesisSlots = 1000
	var sizes [circuits]int64
	for i := range sizes {
		sizes[i] = budget / 100 * (1 + random.Int64N(45))
		circuit := admit.Circuit{WorkingSet: admit.Auto, Partitions: 1}
		if q.Stated {
			circuit.WorkingSet = sizes[i]
		}
		cfg.Circuits[fmt.Sprint(i)] = circuit
	}
	c, err := admit.Open(cfg, admit.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	o := outcome{Idle: procStatus("VmRSS"), Total: budget}
	start := time.Now()
	var all errgroup.Group
	for i := range q.Proofs {
		circuit := random.IntN(1 + i*circuits/q.Proofs)
		lasts := life + time.Duration(random.Int64N(int64(life/2)))
		hold := func() error {
			time.Sleep(lasts)
			return nil
		}
		work := hold
		if q.Spike && i == 0 {
			work = func() error { return huge.use(budget*40/100, 0, hold) }
		}
		h, err := c.Submit(admit.Job{Circuit: fmt.Sprint(circuit)})
		if err != nil {
			return err
		}
		all.Go(func() error {
			g, err := h.Next(context.Background())
			if err != nil {
				return err
			}
			defer g.Release()
			return huge.use(int(sizes[circuit]), 0, work)
		})
	}
	err = all.Wait()
	o.Took = time.Since(start)
	o.Peak = procStatus("VmHWM")
	return errors.Join(err, c.Close(), json.NewEncoder(os.Stdout).Encode(o))
}

func BenchmarkUnknownSizes(b *testing.B) {
	for seed := range uint64(3) {
		b.Run(fmt.Sprint(seed), func(b *testing.B) {
			const proofs = 1000
			for b.Loop() {
				stated := workload{Queue: &fullQueue{Seed: seed, Proofs: proofs, Stated: true}}.run(b)
				for name, spike := range map[string]bool{"calm": false, "spike": true} {
					o := workload{Queue: &fullQueue{Seed: seed, Proofs: proofs, Spike: spike}}.run(b)
					b.ReportMetric(stated.Took.Seconds()/o.Took.Seconds(), name+"-throughput")
					b.ReportMetric(o.ratio(), name+"-peak/budget")
				}
			}
		})
	}
}
