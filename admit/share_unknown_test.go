//go:build linux

package admit_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/size"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// joinMeasuring returns a member that is told only the size of "small". Its key takes 55 MiB
// to load and 15 MiB to keep, and work takes so many MiB for a moment.
func joinMeasuring(t *testing.T, dir string) (c *admit.Controller, work func(mib int64)) {
	var resident atomic.Int64
	work = func(mib int64) {
		resident.Add(mib * size.MiB)
		time.Sleep(20 * time.Millisecond)
		resident.Add(-mib * size.MiB)
	}
	cfg := admit.EmptyConfig()
	cfg.TotalBudget = 100 * size.MiB
	cfg.SharedBudget = dir
	cfg.ParamCache = t.TempDir()
	lt.Is(t, os.WriteFile(filepath.Join(cfg.ParamCache, "key"), []byte("key"), 0o600), nil)
	cfg.Circuits["keyed"] = admit.Circuit{WorkingSet: admit.Auto, Partitions: 1, SRSFile: "key"}
	cfg.Circuits["plain"] = admit.Circuit{WorkingSet: admit.Auto, Partitions: 1}
	cfg.Circuits["small"] = admit.Circuit{WorkingSet: 3 * size.MiB, Partitions: 1}
	loader := &admit.Loader[int]{
		Load: func(context.Context, admit.File) (int, error) {
			resident.Add(15 * size.MiB)
			work(40)
			return 0, nil
		},
		Close: func(int) { resident.Add(-15 * size.MiB) },
	}
	c, err := admit.Open(cfg, admit.WithSRSLoader(loader, "keyed"), admit.WithLogger(slog.New(slog.DiscardHandler)),
		admit.OnHost(100*size.GiB, resident.Load, func() int64 { return 0 }))
	lt.Is(t, err, nil)
	t.Cleanup(func() { c.Close() })
	return c, work
}

func TestAReadingAboveTheSharedBudgetMeansRunningAlone(t *testing.T) {
	dir := t.TempDir()
	state := filepath.Join(t.TempDir(), "state")
	const remembered = `{"version":1,"circuits":{"any":{"working_set_bytes":200000000,"measured_bytes":200000000,"auto":true}}}`
	lt.Is(t, os.WriteFile(state, []byte(remembered), 0o600), nil)
	other := join(t, dir, 0)
	m := join(t, dir, 0, unknown, func(cfg *admit.Config) { cfg.StateFile = state })
	held := other.take("any", 5)
	h := m.submit("any", 0, budget.Normal)
	other.sees("5 0+100")
	held.Release()
	m.next(h)
	other.sees("100 0")
}

// No two loads or large partitions fit together, so a job that lost its turn after its load would lose its key too, for ever.
func TestMembersThatKnowNoSizeAllFinish(t *testing.T) {
	dir := t.TempDir()
	var workers sync.WaitGroup
	for i := range uint64(3) {
		c, work := joinMeasuring(t, dir)
		for n, circuit := range []string{"keyed", "plain", "keyed", "small"} {
			random := rand.New(rand.NewPCG(i, uint64(n)))
			mib := map[string]int64{"keyed": 52, "plain": 52, "small": 3}[circuit]
			workers.Go(func() {
				for range 3 {
					priority := budget.Priority(random.IntN(3) - 1)
					job := admit.Job{Circuit: circuit, Priority: &priority, Partitions: 1 + random.IntN(2), Preemptible: random.IntN(3) == 0}
					err := c.Run(soon(t), job, func(context.Context, *admit.Grant) error {
						work(mib)
						return nil
					})
					if err != nil {
						t.Errorf("%v: %+v", err, c.Status().Shared)
						return
					}
				}
			})
		}
	}
	workers.Wait()
}
