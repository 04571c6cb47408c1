package admit

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/budget/host"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/synth"
)

// A pretendHost stands in for the machine, so that these tests can speak of GiB and run in virtual time.
type pretendHost struct {
	t                         *testing.T
	cfg                       Config
	resident, limit, cotenant atomic.Int64
	err                       error

	mu  sync.Mutex
	log bytes.Buffer
}

// newPretendHost allows 105 GiB, and has one circuit, "c", of 10 GiB partitions and an empty SRS.
func newPretendHost(t *testing.T) *pretendHost {
	p := &pretendHost{t: t, cfg: DefaultConfig()}
	p.limit.Store(105 * size.GiB)
	p.cfg.ParamCache = t.TempDir()
	p.cfg.Circuits = map[string]Circuit{"c": {SRSFile: "c.params", WorkingSet: 10 * size.GiB, Partitions: 1}}
	if err := os.WriteFile(filepath.Join(p.cfg.ParamCache, "c.params"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	return p
}

func (p *pretendHost) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(b)
}

func (p *pretendHost) wantLog(parts ...string) {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, part := range parts {
		if !strings.Contains(p.log.String(), part) {
			p.t.Errorf("the log lacks %q:\n%s", part, &p.log)
		}
	}
}

func (p *pretendHost) tryOpen() (*Controller, error) {
	return Open(p.cfg, WithLogger(slog.New(slog.NewTextHandler(p, nil))),
		WithSRSLoader(&Loader[File]{Load: func(_ context.Context, f File) (File, error) { return f, nil }}),
		func(o *options) {
			o.probes = probes{
				resident: func() (int64, error) { return p.resident.Load(), nil },
				heap:     func() int64 { return 0 },
				host: func() (host.Memory, error) {
					limit := p.limit.Load()
					return host.Memory{Limit: limit, Room: max(limit-p.cotenant.Load()-p.resident.Load(), 0)}, p.err
				},
			}
		})
}

func (p *pretendHost) open() *Controller {
	p.t.Helper()
	c, err := p.tryOpen()
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { _ = c.Close() })
	return c
}

// run runs partitions that each really take the given bytes for a second, and returns the most at once.
func (p *pretendHost) run(c *Controller, partitions int, each int64) int64 {
	var mu sync.Mutex
	var most int64
	err := c.Run(p.t.Context(), Job{Circuit: "c", Partitions: partitions}, func(context.Context, *Grant) error {
		mu.Lock()
		most = max(most, p.resident.Add(each)/each)
		mu.Unlock()
		time.Sleep(time.Second)
		p.resident.Add(-each)
		return nil
	})
	if err != nil {
		p.t.Error(err)
	}
	return most
}

func TestAutoIsTheLimitLessTheMarginAndWhatIsUsableFollowsTheRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPretendHost(t)
		p.cotenant.Store(60 * size.GiB)
		c := p.open()
		if m := c.Status().Memory; m.TotalBytes != 100*size.GiB || m.UsableBytes != 40*size.GiB {
			t.Errorf("%+v", m)
		}
		if most := p.run(c, 30, 10*size.GiB); most != 4 {
			t.Errorf("%d ran beside the co-tenant, want 4", most)
		}
		p.cotenant.Store(0)
		if most := p.run(c, 30, 10*size.GiB); most != 10 {
			t.Errorf("%d ran once it had gone, want 10", most)
		}
		p.wantLog("less than the budget can be used", "room has returned")
	})
}

func TestTheSystemsOwnSmallShareIsNotLoggedAsASqueeze(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPretendHost(t)
		p.cotenant.Store(size.GiB)
		c := p.open()
		most := p.run(c, 60, 10*size.GiB)
		if p.close(c); most != 9 || strings.Contains(p.log.String(), "WARN") {
			t.Errorf("%d ran at once, want 9:\n%s", most, &p.log)
		}
	})
}

func TestMeasuredUseIsChargedLoggedAndShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPretendHost(t)
		c := p.open()
		if most := p.run(c, 60, 15*size.GiB); most != 6 {
			t.Errorf("%d ran at once, want 6", most)
		}
		if s := c.Status().Circuits[0]; s.MeasuredBytes != 15*size.GiB || s.ChargedBytes < 15*size.GiB || s.ChargedBytes > 16*size.GiB {
			t.Errorf("%+v", s)
		}
		p.wantLog(`measured="15 GiB" working_set=15680MiB`)
	})
}

func TestALonePartitionMayGrowIntoItsOwnCaution(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPretendHost(t)
		p.cfg.TotalBudget = 16 * size.GiB
		c := p.open()
		err := c.Run(t.Context(), Job{Circuit: "c"}, func(_ context.Context, g *Grant) error {
			if !g.TryGrow(6*size.GiB) || g.TryGrow(1) {
				t.Error("it should grow to the budget, and no further")
			}
			return nil
		})
		if s := c.Budget().Stats(); err != nil || s.Peak != s.Total || s.Used != 0 {
			t.Errorf("%+v: %v", s, err)
		}
	})
}

func TestAnExplicitBudgetAboveTheLimitDrawsAWarning(t *testing.T) {
	p := newPretendHost(t)
	p.cfg.TotalBudget = 200 * size.GiB
	p.open()
	p.wantLog(`total_budget is above what this process may use" total_budget="200 GiB" limit="105 GiB"`)
}

func TestAnUnreadableHostFailsAutoButNotAnExplicitBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPretendHost(t)
		p.err = errors.New("no meminfo")
		p.limit.Store(0)
		if _, err := p.tryOpen(); !errors.Is(err, p.err) {
			t.Errorf("auto gives %v", err)
		}
		p.cfg.TotalBudget = 40 * size.GiB
		if most := p.run(p.open(), 20, 10*size.GiB); most != 4 {
			t.Errorf("%d ran at once, want 4", most)
		}
		p.wantLog("taken on trust")
	})
}

func TestGoMemoryLimitIsTheBudgetLessOffHeapBytesUntilClose(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "")
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	cfg := DefaultConfig()
	cfg.TotalBudget, cfg.GoMemoryLimit, cfg.Adaptive, cfg.ParamCache = 8*size.GiB, true, false, t.TempDir()
	cfg.Circuits["c"] = Circuit{SRSFile: "c.params", WorkingSet: size.GiB, Partitions: 1}
	if err := synth.WriteSRS(filepath.Join(cfg.ParamCache, "c.params"), 4*size.MiB); err != nil {
		t.Fatal(err)
	}
	c, err := Open(cfg, WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	wantLimit := func(want int64) {
		t.Helper()
		if got := debug.SetMemoryLimit(-1); got < want-size.MiB || got-size.MiB > want {
			t.Errorf("Go's limit is %s, want %s", size.Format(got), size.Format(want))
		}
	}
	wantLimit(8 * size.GiB)
	err = c.Run(t.Context(), Job{Circuit: "c"}, func(_ context.Context, g *Grant) error {
		_, err := g.Buffer(100 * size.MiB)
		wantLimit(8*size.GiB - 104*size.MiB)
		return err
	})
	err = errors.Join(err, c.Budget().Resize(4*size.GiB))
	wantLimit(4*size.GiB - 104*size.MiB)
	if err = errors.Join(err, c.Close()); err != nil {
		t.Error(err)
	}
	wantLimit(math.MaxInt64)
}
