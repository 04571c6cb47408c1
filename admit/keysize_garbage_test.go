package admit

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/internal/size"
)

func TestAKeyIsMeasuredWholeThoughItsLoadCouldReuseGarbage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPretendHost(t)
		p.cfg.Circuits["c"] = Circuit{SRSFile: "c.params", WorkingSet: Auto, Partitions: 1}
		var heap pretendHeap
		c, err := Open(p.cfg, WithLogger(slog.New(slog.DiscardHandler)), OnEmptyHost(p.limit.Load),
			func(o *options) { o.probes.resident = heap.resident },
			WithReclaim(func() { heap.garbage.Store(0) }),
			WithSRSLoader(&Loader[File]{Load: func(_ context.Context, f File) (File, error) {
				heap.live.Add(size.GiB)
				return f, nil
			}}))
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		heap.garbage.Store(3 * size.GiB)
		time.Sleep(time.Second) // A sample takes it for the process at rest.
		if err := c.Run(t.Context(), Job{Circuit: "c"}, func(context.Context, *Grant) error { return nil }); err != nil {
			t.Fatal(err)
		}
		if got := c.Status().Memory.SRSBytes; got != size.GiB {
			t.Errorf("the key is charged %d bytes, want 1 GiB", got)
		}
	})
}

type pretendHeap struct{ live, garbage atomic.Int64 }

func (h *pretendHeap) resident() (int64, error) { return h.live.Load() + h.garbage.Load(), nil }
