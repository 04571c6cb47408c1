package evict

import (
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/ledger"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestMain(m *testing.M) { os.Exit(lt.Seeded(m)) }

// lruModel is two caches of one budget, whose values all take one byte. Even keys are in one cache
// and odd keys in the other; golang-lru holds the one order in which idle keys must go.
type lruModel struct {
	b      *budget.Budget
	caches [2]*Cache[int, int]
	total  int
	idle   *simplelru.LRU[int, struct{}]
	pins   map[int]int
	leases []Lease[int]

	mu     sync.Mutex
	loaded map[int]int // loads less closes
}

func (m *lruModel) count(key, n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.loaded[key] += n
}

func (m *lruModel) shrinkTo(n int) {
	for m.idle.Len() > 0 && m.idle.Len()+len(m.pins) > n {
		m.idle.RemoveOldest()
	}
}

func (m *lruModel) get(t *rapid.T) {
	key := rapid.IntRange(0, 9).Draw(t, "key")
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	call := lt.Start(t, func() (Lease[int], error) { return m.caches[key%2].Get(ctx, key) })
	if m.pins[key] == 0 && len(m.pins) >= m.total {
		call.Waits()
		cancel()
		lt.Is(t, call.Err(), context.Canceled)
		return
	}
	lt.Equal(t, "value", call.Value().Value(), key)
	m.leases = append(m.leases, call.Value())
	m.pins[key]++
	m.idle.Remove(key)
}

func (m *lruModel) release(i int) {
	lease := m.leases[i]
	m.leases = slices.Delete(m.leases, i, i+1)
	key := lease.Value()
	lease.Release()
	lease.Release()
	if m.pins[key]--; m.pins[key] == 0 {
		delete(m.pins, key)
		m.idle.Add(key, struct{}{})
	}
}

func (m *lruModel) check(t *rapid.T) {
	synctest.Wait()
	m.shrinkTo(m.total)
	want := map[int]int{}
	for _, key := range slices.AppendSeq(m.idle.Keys(), maps.Keys(m.pins)) {
		want[key] = 1
	}
	maps.DeleteFunc(m.loaded, func(_, n int) bool { return n == 0 })
	if !maps.Equal(m.loaded, want) {
		t.Fatalf("loaded %v, want %v", m.loaded, want)
	}
	lt.Equal(t, "used", m.b.Stats().Used, int64(len(want)))
	lt.Equal(t, "keys remembered", len(m.caches[0].items)+len(m.caches[1].items), len(want))
	lt.Is(t, (*ledger.Ledger)(m.b).Audit(), nil)
}

func TestCachesShareOneLRUOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, matchLRU) })
}

func matchLRU(t *rapid.T) {
	m := &lruModel{total: 4, pins: map[int]int{}, loaded: map[int]int{}}
	var err error
	m.b, err = budget.New(int64(m.total))
	lt.Is(t, err, nil)
	m.idle, err = simplelru.NewLRU[int, struct{}](100, nil)
	lt.Is(t, err, nil)
	for i := range m.caches {
		m.caches[i], err = New(m.b, Loader[int, int]{
			Size:  func(int) (int64, error) { return 1, nil },
			Load:  func(_ context.Context, key int) (int, error) { m.count(key, 1); return key, nil },
			Close: func(key int) { m.count(key, -1) },
		})
		lt.Is(t, err, nil)
	}
	release := func(t *rapid.T) {
		if len(m.leases) == 0 {
			t.Skip("no leases")
		}
		m.release(rapid.IntRange(0, len(m.leases)-1).Draw(t, "which"))
	}
	t.Repeat(map[string]func(*rapid.T){
		"": m.check, "get": m.get, "get more": m.get, "release": release, "release more": release,
		"remove": func(t *rapid.T) {
			key := rapid.IntRange(0, 9).Draw(t, "key")
			if m.pins[key] > 0 {
				t.Skip("in use")
			}
			m.caches[key%2].Remove(key)
			m.idle.Remove(key)
		},
		"reserve": func(t *rapid.T) {
			n := rapid.IntRange(1, 3).Draw(t, "bytes")
			if len(m.pins)+n > m.total {
				t.Skip("it would wait")
			}
			call := lt.Start(t, func() (budget.Reservation, error) { return m.b.Acquire(context.Background(), int64(n)) })
			call.Value().Release()
			m.shrinkTo(m.total - n)
		},
		"resize": func(t *rapid.T) {
			m.total = rapid.IntRange(2, 7).Draw(t, "total")
			lt.Is(t, m.b.Resize(int64(m.total)), nil)
		},
	})
	for len(m.leases) > 0 {
		m.release(0)
	}
	lt.Is(t, m.b.Close(), nil)
	m.idle.Purge()
	m.check(t)
}
