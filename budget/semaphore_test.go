package budget_test

import (
	"context"
	"os"
	"slices"
	"testing"

	"golang.org/x/sync/semaphore"
	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestMain(m *testing.M) { os.Exit(lt.Seeded(m)) }

// A twin is one request made of both a budget and a semaphore.
type twin struct {
	n      int64
	cancel func()
	ours   *lt.Call[budget.Reservation]
	theirs *lt.Call[struct{}]
}

func TestOnePriorityGrantsAsASemaphoreDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, matchSemaphore) })
}

func matchSemaphore(t *rapid.T) {
	b, err := budget.New(10)
	lt.Is(t, err, nil)
	sem := semaphore.NewWeighted(10)
	var twins []twin
	defer func() {
		for _, w := range twins {
			w.cancel()
		}
	}()
	end := func(i int) {
		w := twins[i]
		twins = slices.Delete(twins, i, i+1)
		w.cancel()
		if lt.Equal(t, "error", w.ours.Err(), w.theirs.Err()); w.ours.Err() == nil {
			w.ours.Value().Release()
			sem.Release(w.n)
		}
	}
	check := func(t *rapid.T) {
		for _, w := range twins {
			lt.Equal(t, "granted", w.ours.Done(), w.theirs.Done())
		}
	}
	bytes := rapid.Int64Range(1, 10)
	t.Repeat(map[string]func(*rapid.T){
		"": check,
		"acquire": func(t *rapid.T) {
			n := bytes.Draw(t, "bytes")
			ctx, cancel := context.WithCancel(context.Background())
			twins = append(twins, twin{
				n, cancel,
				lt.Start(t, func() (budget.Reservation, error) { return b.Acquire(ctx, n) }),
				lt.Start(t, func() (struct{}, error) { return struct{}{}, sem.Acquire(ctx, n) }),
			})
		},
		"try": func(t *rapid.T) {
			n := bytes.Draw(t, "bytes")
			r, ok := b.TryAcquire(n)
			if lt.Equal(t, "acquired", ok, sem.TryAcquire(n)); ok {
				r.Release()
				sem.Release(n)
			}
		},
		"release or cancel": func(t *rapid.T) {
			if len(twins) == 0 {
				t.Skip("no requests")
			}
			end(rapid.IntRange(0, len(twins)-1).Draw(t, "which"))
		},
	})
	for len(twins) > 0 {
		end(0)
		check(t)
	}
	lt.Is(t, b.Close(), nil)
}
