package admit

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/recovery"
	"github.com/headroom-go/headroom/internal/size"
)

func newRememberingHost(t *testing.T) *pretendHost {
	p := newPretendHost(t)
	p.cfg.StateFile = filepath.Join(t.TempDir(), "new folder", "state.json")
	return p
}

func (p *pretendHost) readState() []byte {
	data, err := os.ReadFile(p.cfg.StateFile)
	if err != nil {
		p.t.Error(err)
	}
	return data
}

func (p *pretendHost) writeState(data []byte) {
	if err := os.MkdirAll(filepath.Dir(p.cfg.StateFile), 0o700); err != nil {
		p.t.Fatal(err)
	}
	if err := os.WriteFile(p.cfg.StateFile, data, 0o600); err != nil {
		p.t.Fatal(err)
	}
}

// die leaves the state file as a kill in a partition's first instant would.
func (p *pretendHost) die() {
	c := p.open()
	var left []byte
	if err := c.Run(p.t.Context(), Job{Circuit: "c"}, func(context.Context, *Grant) error {
		left = p.readState()
		return nil
	}); err != nil {
		p.t.Fatal(err)
	}
	p.close(c)
	p.writeState(left)
}

func (p *pretendHost) close(c *Controller) {
	if err := c.Close(); err != nil {
		p.t.Error(err)
	}
}

func wantTotalGiB(t *testing.T, c *Controller, want int64) {
	t.Helper()
	if got := c.Budget().Stats().Total; got < want*size.GiB-1 || got > want*size.GiB+1 {
		t.Errorf("the budget is %s, want %d GiB", size.Format(got), want)
	}
}

func TestEachDeathTakesATenthAndHealthyWorkWinsItBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newRememberingHost(t)
		p.die()
		p.die()
		c := p.open()
		wantTotalGiB(t, c, 81)
		p.run(c, recovery.Stretch-1, size.GiB)
		wantTotalGiB(t, c, 81)
		p.run(c, 1, size.GiB)
		wantTotalGiB(t, c, 90)
		p.close(c)

		c = p.open()
		wantTotalGiB(t, c, 90)
		p.run(c, recovery.Stretch, size.GiB)
		wantTotalGiB(t, c, 100)
		p.wantLog(`died with work running`, `deaths=2 total_budget="81 GiB"`, "climbs back")
	})
}

func TestDeathsNeverTakeTheBudgetBelowOnePartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newRememberingHost(t)
		p.cfg.TotalBudget = 12 * size.GiB
		for range 4 {
			p.die()
		}
		wantTotalGiB(t, p.open(), 10)
	})
}

func TestAfterADeathAJobThatNeedsNearlyTheWholeBudgetRunsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newRememberingHost(t)
		p.cfg.Adaptive = false
		p.die()
		c := p.open()
		var running atomic.Int64
		var jobs sync.WaitGroup
		for _, gib := range []int64{1, 95, 2, 93, 95, 3} {
			jobs.Go(func() {
				err := c.Run(t.Context(), Job{Circuit: "c", WorkingSet: gib * size.GiB}, func(context.Context, *Grant) error {
					if sum := running.Add(gib); sum > 95 {
						t.Errorf("%d GiB run at once", sum)
					}
					time.Sleep(time.Second)
					running.Add(-gib)
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			})
			synctest.Wait()
		}
		jobs.Wait()
		wantTotalGiB(t, c, 90)

		if _, err := c.Submit(Job{Circuit: "c", WorkingSet: 101 * size.GiB}); !errors.Is(err, budget.ErrTooLarge) {
			t.Errorf("a job beyond the whole budget: %v", err)
		}
		h, err := c.Submit(Job{Circuit: "c", WorkingSet: 100 * size.GiB})
		if err != nil {
			t.Fatal(err)
		}
		h.Cancel()
		wantTotalGiB(t, c, 90)
	})
}

func TestAfterADeathACircuitThatJustFitsBesideTheReserveHasCapacityAndPreloads(t *testing.T) {
	for name, ask := range map[string]func(context.Context, *Controller) error{
		"Preload": func(ctx context.Context, c *Controller) error { return c.Preload(ctx, "c") },
		"WaitCapacity": func(ctx context.Context, c *Controller) error {
			_, err := c.WaitCapacity(ctx, "c")
			return err
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := newRememberingHost(t)
			p.die()
			c := p.open()
			critical := Circuit{WorkingSet: 85 * size.GiB, Partitions: 1, Priority: budget.Critical}
			if err := c.AddCircuit("critical", critical); err != nil {
				t.Fatal(err)
			}
			wantTotalGiB(t, c, 90)
			if err := ask(t.Context(), c); err != nil {
				t.Errorf("%s: %v", name, err)
			}
			wantTotalGiB(t, c, 95)
		})
	}
}

func TestAfterADeathAPartitionThatOutgrowsTheTotalRunsAgainWithTheWholeBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newRememberingHost(t)
		p.cfg.Adaptive = false
		p.die()
		c := p.open()
		runs := 0
		err := c.Run(t.Context(), Job{Circuit: "c", Preemptible: true}, func(ctx context.Context, g *Grant) error {
			runs++
			for gib := int64(89); gib <= 98 && ctx.Err() == nil; gib++ {
				c.engine.Measured(engine.Reading{Partition: g.partition, Resident: gib * size.GiB})
				time.Sleep(time.Second)
			}
			return ctx.Err()
		})
		if err != nil || runs != 2 {
			t.Errorf("it ran %d times: %v", runs, err)
		}
		wantTotalGiB(t, c, 90)
	})
}

func TestAControllerThatOpensBesideAWorkingOneHasTheWholeBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newRememberingHost(t)
		older := p.open()
		var newer *Controller
		if err := older.Run(t.Context(), Job{Circuit: "c"}, func(context.Context, *Grant) error {
			newer = p.open()
			return nil
		}); err != nil {
			t.Fatal(err)
		}
		wantTotalGiB(t, newer, 100)
		p.run(older, 10, 30*size.GiB)
		p.close(older)
		p.close(newer)

		c := p.open()
		wantTotalGiB(t, c, 100)
		if most := p.run(c, 10, 30*size.GiB); most != 3 {
			t.Errorf("%d ran at once after both had closed, want 3", most)
		}
	})
}

func TestADeathWhileIdleCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newRememberingHost(t)
		c := p.open()
		p.run(c, 1, size.GiB)
		time.Sleep(time.Second)
		left := p.readState()
		p.close(c)
		p.writeState(left)
		wantTotalGiB(t, p.open(), 100)
	})
}

func TestMeasuredUseSurvivesARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newRememberingHost(t)
		c := p.open()
		p.run(c, 10, 30*size.GiB)
		p.close(c)
		c = p.open()
		wantTotalGiB(t, c, 100)
		if most := p.run(c, 10, 30*size.GiB); most != 3 {
			t.Errorf("%d ran at once after the restart, want 3", most)
		}
	})
}

func TestAVersion1StateFileOpensWhole(t *testing.T) {
	p := newRememberingHost(t)
	data, err := os.ReadFile("testdata/state-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	p.writeState(data)
	c := p.open()
	wantTotalGiB(t, c, 81)
	if got := c.Status().Circuits[0].MeasuredBytes; got != 15*size.GiB {
		t.Errorf("measured use is %s", size.Format(got))
	}
}

func TestAVersion1StateFileWithAutoSizesOpensWhole(t *testing.T) {
	p := newRememberingHost(t)
	p.cfg.Circuits = map[string]Circuit{
		"c":     {SRSFile: "c.params", WorkingSet: Auto, Partitions: 1},
		"child": {WorkingSet: Auto, Partitions: 1},
	}
	if err := os.Truncate(filepath.Join(p.cfg.ParamCache, "c.params"), 4); err != nil { // the size that the file remembers
		t.Fatal(err)
	}
	data, err := os.ReadFile("testdata/state-v1-auto.json")
	if err != nil {
		t.Fatal(err)
	}
	p.writeState(data)
	c := p.open()
	circuits := c.Status().Circuits
	if got := circuits[0]; got.WorkingSetBytes != 10*size.GiB || got.MeasuredBytes != 12*size.GiB || got.SRS.Bytes != 2*size.GiB {
		t.Errorf("%+v", got)
	}
	if got := circuits[1]; got.WorkingSetBytes != size.GiB || got.ChargedBytes != 4*size.GiB {
		t.Errorf("%+v", got)
	}
	p.close(c)
	if got := p.readState(); !bytes.Equal(bytes.TrimSpace(got), bytes.TrimSpace(data)) {
		t.Errorf("it was written back as\n%swant\n%s", got, data)
	}
}

func TestADamagedStateFileIsAWarningAndIsKept(t *testing.T) {
	for _, damaged := range []string{
		"", "\x00\x00", `{"version":1,"work`, "{}", "null", `{"version":1,"deaths":-3}`, "[memory]\n",
		`{"version":1,"circuits":{"c":{"working_set_bytes":5,"measured_bytes":9223372036854775807}}}`,
	} {
		p := newRememberingHost(t)
		p.writeState([]byte(damaged))
		wantTotalGiB(t, p.open(), 100)
		p.wantLog("state file is damaged")
		if kept, err := os.ReadFile(p.cfg.StateFile + ".damaged"); err != nil || string(kept) != damaged {
			t.Errorf("%q is kept as %q: %v", damaged, kept, err)
		}
	}
}

func TestANewerReleasesStateFileIsLeftAlone(t *testing.T) {
	const newer = `{"version":2,"deaths":"many"}`
	p := newRememberingHost(t)
	p.writeState([]byte(newer))
	p.close(p.open())
	p.wantLog("newer release")
	if got := string(p.readState()); got != newer {
		t.Errorf("it now holds %q", got)
	}
}
