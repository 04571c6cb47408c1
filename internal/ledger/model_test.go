package ledger_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/vtime"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestMain(m *testing.M) { os.Exit(lt.Seeded(m)) }

// A request is one waiter, and then its hold, as the model sees it.
type request struct {
	ledger.Waiter
	hold     ledger.Hold
	bytes    int64
	notified bool
}

// An offer is idle memory whose evictor misses a few times first.
type offer struct {
	m      *model
	entry  *ledger.Entry
	bytes  int64
	misses int
}

func (*offer) Load(context.Context) {}

func (o *offer) Evict() bool {
	if o.misses--; o.misses >= 0 {
		return false
	}
	o.m.offers = remove(o.m.offers, o)
	o.m.evicted = true
	return true
}

func remove[T comparable](list []T, x T) []T {
	return slices.DeleteFunc(list, func(y T) bool { return y == x })
}

// model is a priority queue for bytes. Idle memory plays no part in who is granted: it only has to go.
type model struct {
	clock       vtime.Clock
	l           *ledger.Ledger
	total       int64
	queue, held []*request
	offers      []*offer
	evicted     bool // since the last check
}

func (m *model) inUse() (n int64) {
	for _, r := range m.held {
		n += r.bytes
	}
	return n
}

func (m *model) free() int64 {
	n := m.total - m.inUse()
	for _, o := range m.offers {
		n -= o.bytes
	}
	return n
}

func (m *model) submit(t *rapid.T) {
	r := &request{bytes: rapid.Int64Range(0, 14).Draw(t, "bytes")}
	r.Bytes, r.Priority = r.bytes, ledger.Priority(rapid.IntRange(-1, 2).Draw(t, "priority"))
	r.Notify = func() { r.notified = true }
	tx := m.l.Lock()
	err := tx.Submit(&r.Waiter)
	if tx.Unlock(); errors.Is(err, ledger.ErrTooLarge) != (r.bytes > m.total) {
		t.Fatalf("asking for %d of %d: %v", r.bytes, m.total, err)
	} else if err == nil {
		m.queue = append(m.queue, r)
		slices.SortStableFunc(m.queue, func(a, b *request) int { return int(b.Priority - a.Priority) })
	}
}

func draw[T any](t *rapid.T, from []T) T {
	if len(from) == 0 {
		t.Skip("nothing to act on")
	}
	return from[rapid.IntRange(0, len(from)-1).Draw(t, "which")]
}

func (m *model) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"": m.check, "submit": m.submit, "submit more": m.submit,
		"cancel": func(t *rapid.T) {
			r := draw(t, m.queue)
			tx := m.l.Lock()
			tx.Withdraw(&r.Waiter, errors.New("cancelled"))
			tx.Unlock()
			m.queue = remove(m.queue, r)
		},
		"release": func(t *rapid.T) {
			r := draw(t, m.held)
			r.hold.Release()
			r.hold.Release()
			m.held = remove(m.held, r)
		},
		"shrink": func(t *rapid.T) {
			r, n := draw(t, m.held), rapid.Int64Range(-1, 8).Draw(t, "bytes")
			ok := 0 <= n && n <= r.bytes
			lt.Equal(t, "shrank", r.hold.Shrink(n) == nil, ok)
			if ok {
				r.bytes -= n
			}
		},
		"grow": func(t *rapid.T) {
			r, n := draw(t, m.held), rapid.Int64Range(1, 5).Draw(t, "bytes")
			ok := n <= m.free()
			lt.Equal(t, "grew", r.hold.TryGrow(n), ok)
			if ok {
				r.bytes += n
			}
		},
		"try": func(t *rapid.T) {
			n := rapid.Int64Range(0, 8).Draw(t, "bytes")
			h, ok := m.l.TryAcquire(n)
			if lt.Equal(t, "acquired", ok, len(m.queue) == 0 && n <= m.free()); ok {
				m.held = append(m.held, &request{hold: h, bytes: n})
			}
		},
		"offer": func(t *rapid.T) {
			r := draw(t, m.held)
			o := &offer{m: m, bytes: r.bytes, misses: rapid.IntRange(0, 12).Draw(t, "misses")}
			o.entry = r.hold.Offer(o)
			m.held, m.offers = remove(m.held, r), append(m.offers, o)
		},
		"withdraw": func(t *rapid.T) {
			o := draw(t, m.offers)
			h, ok := o.entry.Withdraw()
			lt.Equal(t, "withdrawn", ok, true)
			m.held, m.offers = append(m.held, &request{hold: h, bytes: o.bytes}), remove(m.offers, o)
		},
		"resize": func(t *rapid.T) {
			m.total = rapid.Int64Range(4, 20).Draw(t, "total")
			lt.Is(t, m.l.Resize(m.total), nil)
			m.queue = slices.DeleteFunc(m.queue, func(r *request) bool {
				if r.bytes <= m.total {
					return false
				}
				lt.Equal(t, "told of its refusal", errors.Is(r.Err, ledger.ErrTooLarge) && r.notified, true)
				return true
			})
		},
	}
}

func (m *model) check(t *rapid.T) {
	needed := m.free() < 0
	m.clock.Advance(time.Minute)
	var granted []*request
	for len(m.queue) > 0 && m.inUse()+m.queue[0].bytes <= m.total {
		granted, m.held, m.queue = append(granted, m.queue[0]), append(m.held, m.queue[0]), m.queue[1:]
	}
	for _, r := range granted {
		if r.Err != nil || !r.notified {
			t.Fatalf("the head fits, but was not granted its %d bytes: %v", r.bytes, r.Err)
		}
		r.hold = r.Hold
	}
	if m.evicted && !needed && len(granted) == 0 {
		t.Fatal("an eviction let no one start")
	}
	m.evicted = false
	if m.free() < 0 && slices.ContainsFunc(m.offers, func(o *offer) bool { return o.bytes > 0 }) {
		t.Fatal("idle memory stays though usage is over the total")
	}
	s := m.l.Stats()
	lt.Equal(t, "used", s.Used, m.total-m.free())
	lt.Equal(t, "waiting", s.Waiting, len(m.queue))
	lt.Is(t, m.l.Audit(), nil)
}

func TestLedgerMatchesAPriorityQueue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{total: 12}
		var err error
		m.l, err = ledger.New(m.total, ledger.Config{Runtime: &m.clock})
		lt.Is(t, err, nil)
		t.Repeat(m.actions())
		for len(m.held) > 0 {
			m.held[0].hold.Release()
			m.held = m.held[1:]
			m.check(t)
		}
		tx := m.l.Lock()
		tx.Shut()
		tx.Unlock()
		m.clock.Advance(time.Minute)
		lt.Equal(t, "used and waiting at the end", m.l.Stats().Used+int64(len(m.queue)), 0)
	})
}
