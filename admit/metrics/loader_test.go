package metrics_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/testkit/fixture"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestALoadersTryCloseMissesAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := admit.DefaultConfig()
		cfg.TotalBudget, cfg.Adaptive, cfg.ParamCache = 1000, false, fixture.Folder(t, map[string]string{"key": "key"})
		cfg.Circuits = map[string]admit.Circuit{"a": {SRSFile: "key", WorkingSet: 1, Partitions: 1}}
		tries := 0
		c, err := admit.Open(cfg, admit.WithLogger(slog.New(slog.DiscardHandler)), admit.WithSRSLoader(&admit.Loader[int]{
			Load:     func(context.Context, admit.File) (int, error) { return 0, nil },
			TryClose: func(int) bool { tries++; return tries > 3 },
		}))
		lt.Is(t, err, nil)
		defer c.Close()
		lt.Is(t, c.Preload(t.Context(), "a"), nil)
		all, err := c.Budget().Acquire(t.Context(), 1000)
		lt.Is(t, err, nil)
		all.Release()
		scrape(t, c, "try_lock_misses_total 3")
	})
}
