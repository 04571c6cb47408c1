package admit_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/ledger"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestMain(m *testing.M) { os.Exit(lt.Seeded(m)) }

type modelJob struct {
	handle   *admit.Handle
	circuit  string
	priority budget.Priority
	left     int
}

type modelGrant struct {
	*admit.Grant
	circuit      string
	bytes, early int64
	slot         bool
}

// admission is the model: with no passing, sparing or reserve, the head starts exactly when it has a
// slot, and its working set and SRS fit beside what is in use. What is idle never stands in its way.
// Only a job whose SRS was loading or leaving may be overtaken, and only while that lasted.
type admission struct {
	c       *admit.Controller
	cfg     admit.Config
	queue   []*modelJob
	running []*modelGrant
	loaded  map[string]*atomic.Int64 // loads less closes
	loading map[string]*atomic.Bool  // since the last check
}

// fits reports whether a partition of j may start.
func (m *admission) fits(j *modelJob) bool {
	need, slots := m.cfg.Circuits[j.circuit].WorkingSet, 0
	inUse := map[string]bool{j.circuit: true}
	for _, g := range m.running {
		need, inUse[g.circuit] = need+g.bytes, true
		if g.slot {
			slots++
		}
	}
	for id := range inUse {
		need += m.cfg.Circuits[id].SRSSize
	}
	return need <= m.cfg.TotalBudget && (j.priority == budget.Critical || slots < m.cfg.SynthesisSlots)
}

func (m *admission) tooLarge(circuit string) bool {
	return m.cfg.Circuits[circuit].WorkingSet+m.cfg.Circuits[circuit].SRSSize > m.cfg.TotalBudget
}

func nextOf(t *rapid.T, h *admit.Handle) *lt.Call[*admit.Grant] {
	return lt.Start(t, func() (*admit.Grant, error) { return h.Next(context.Background()) })
}

func (m *admission) check(t *rapid.T) {
	synctest.Wait()
	blocked := false // by an earlier job that waits for more than a load
	for _, j := range m.queue {
		for ; j.left > 0; j.left-- {
			ctx, cancel := context.WithCancel(context.Background())
			next := lt.Start(t, func() (*admit.Grant, error) { return j.handle.Next(ctx) })
			if cancel(); next.Err() != nil {
				lt.Is(t, next.Err(), context.Canceled)
				break
			}
			lt.Equal(t, "it fits, and overtakes no one", m.fits(j) && !blocked, true)
			c := m.cfg.Circuits[j.circuit]
			m.running = append(m.running, &modelGrant{next.Value(), j.circuit, c.WorkingSet, c.EarlyRelease, j.priority != budget.Critical})
		}
		blocked = blocked || j.left > 0 && !m.loading[j.circuit].Load()
	}
	for _, loading := range m.loading {
		loading.Store(false)
	}
	m.queue = slices.DeleteFunc(m.queue, func(j *modelJob) bool { return j.left == 0 })
	lt.Equal(t, "the head waits though it fits", len(m.queue) > 0 && m.fits(m.queue[0]), false)
	var used int64
	for _, g := range m.running {
		used += g.bytes
		lt.Equal(t, "copies of an SRS in use", m.loaded[g.circuit].Load(), 1)
	}
	for id, n := range m.loaded {
		used += n.Load() * m.cfg.Circuits[id].SRSSize
	}
	s := m.c.Status()
	lt.Equal(t, "used", s.Memory.UsedBytes, used)
	lt.Equal(t, "partitions and jobs", [2]int{s.Queue.Running, s.Queue.Jobs}, [2]int{len(m.running), len(m.queue)})
	lt.Is(t, (*ledger.Ledger)(m.c.Budget()).Audit(), nil)
}

func (m *admission) submit(t *rapid.T) {
	j := &modelJob{
		circuit: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "circuit"), left: rapid.IntRange(1, 4).Draw(t, "partitions"),
		priority: budget.Priority(rapid.IntRange(-1, 2).Draw(t, "priority")),
	}
	var err error
	j.handle, err = m.c.Submit(admit.Job{Circuit: j.circuit, Partitions: j.left, Priority: &j.priority})
	if m.tooLarge(j.circuit) {
		lt.Is(t, err, budget.ErrTooLarge)
		return
	}
	lt.Is(t, err, nil)
	m.queue = append(m.queue, j)
	slices.SortStableFunc(m.queue, func(a, b *modelJob) int { return int(b.priority - a.priority) })
}

func drawIndex(t *rapid.T, n int) int {
	if n == 0 {
		t.Skip("nothing to act on")
	}
	return rapid.IntRange(0, n-1).Draw(t, "which")
}

func (m *admission) release(i int) {
	m.running[i].Release()
	m.running[i].Release()
	m.running = slices.Delete(m.running, i, i+1)
}

func (m *admission) run(t *rapid.T) {
	t.Repeat(map[string]func(*rapid.T){
		"": m.check, "submit": m.submit,
		"release": func(t *rapid.T) { m.release(drawIndex(t, len(m.running))) },
		"synthesized": func(t *rapid.T) {
			g := m.running[drawIndex(t, len(m.running))]
			g.Synthesized()
			g.slot = false
		},
		"prove started": func(t *rapid.T) {
			g := m.running[drawIndex(t, len(m.running))]
			g.ProveStarted()
			g.bytes, g.early, g.slot = g.bytes-g.early, 0, false
		},
		"cancel": func(t *rapid.T) {
			i := drawIndex(t, len(m.queue))
			m.queue[i].handle.Cancel()
			m.queue = slices.Delete(m.queue, i, i+1)
		},
		"resize": func(t *rapid.T) {
			m.cfg.TotalBudget = rapid.Int64Range(30, 120).Draw(t, "total")
			lt.Is(t, m.c.Budget().Resize(m.cfg.TotalBudget), nil)
			m.queue = slices.DeleteFunc(m.queue, func(j *modelJob) bool {
				if m.tooLarge(j.circuit) {
					lt.Is(t, nextOf(t, j.handle).Err(), budget.ErrTooLarge)
				}
				return m.tooLarge(j.circuit)
			})
		},
	})
	for len(m.running) > 0 {
		m.release(0)
		m.check(t)
	}
	lt.Equal(t, "jobs left waiting", len(m.queue), 0)
	lt.Is(t, m.c.Close(), nil)
}

func TestAdmissionMatchesOneQueueOfAllOrNothingGrants(t *testing.T) {
	file := filepath.Join(t.TempDir(), "srs.params")
	lt.Is(t, os.WriteFile(file, nil, 0o600), nil)
	property := func(t *rapid.T) {
		m := &admission{cfg: admit.DefaultConfig(), loaded: map[string]*atomic.Int64{}, loading: map[string]*atomic.Bool{}}
		cfg := &m.cfg
		cfg.TotalBudget, cfg.Adaptive, cfg.EvictionMinIdle, cfg.MaxBypass, cfg.MaxConcurrentLoads = 80, false, 0, 0, 3
		cfg.SynthesisSlots, cfg.Circuits = rapid.IntRange(1, 5).Draw(t, "slots"), map[string]admit.Circuit{}
		for _, id := range []string{"a", "b", "c"} {
			c := admit.Circuit{SRSFile: file, SRSSize: rapid.Int64Range(1, 50).Draw(t, "SRS"), WorkingSet: rapid.Int64Range(1, 20).Draw(t, "working set"), Partitions: 1}
			c.EarlyRelease = rapid.Int64Range(0, c.WorkingSet).Draw(t, "early")
			cfg.Circuits[id], m.loaded[id], m.loading[id] = c, new(atomic.Int64), new(atomic.Bool)
		}
		var err error
		m.c, err = admit.Open(m.cfg, admit.WithLogger(slog.New(slog.DiscardHandler)), admit.WithSRSLoader(&admit.Loader[string]{
			Size: func(f admit.File) int64 { return cfg.Circuits[f.Circuit].SRSSize },
			Load: func(_ context.Context, f admit.File) (string, error) {
				m.loaded[f.Circuit].Add(1)
				m.loading[f.Circuit].Store(true)
				return f.Circuit, nil
			},
			Close: func(id string) {
				m.loaded[id].Add(-1)
				m.loading[id].Store(true)
			},
		}))
		lt.Is(t, err, nil)
		defer m.c.Close()
		m.run(t)
	}
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, property) })
}
