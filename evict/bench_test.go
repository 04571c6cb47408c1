package evict_test

import (
	"context"
	"fmt"
	"testing"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/evict"
)

// benchKeys are used in turn, so that every hit moves an entry in the LRU order.
var benchKeys = func() (keys [8]string) {
	for i := range keys {
		keys[i] = fmt.Sprint("circuit-", i)
	}
	return keys
}()

// warmCache returns a function that leases and releases a key that is present.
func warmCache(tb testing.TB) func(key string) {
	b, err := budget.New(100)
	if err != nil {
		tb.Fatal(err)
	}
	c, err := evict.New(b, evict.Loader[string, *int]{
		Size: func(string) (int64, error) { return 1, nil },
		Load: func(context.Context, string) (*int, error) { return new(int), nil },
	})
	if err != nil {
		tb.Fatal(err)
	}
	ctx := context.Background()
	hit := func(key string) {
		lease, err := c.Get(ctx, key)
		if err != nil {
			tb.Fatal(err)
		}
		lease.Release()
	}
	for _, key := range benchKeys {
		hit(key)
	}
	return hit
}

func warmPeer(tb testing.TB) func(key string) {
	c, err := lru.New[string, *int](100)
	if err != nil {
		tb.Fatal(err)
	}
	for _, key := range benchKeys {
		c.Add(key, new(int))
	}
	return func(key string) {
		if _, ok := c.Get(key); !ok {
			tb.Fatal("a miss")
		}
	}
}

func BenchmarkCacheHit(b *testing.B) {
	run := func(warm func(testing.TB) func(string)) func(*testing.B) {
		return func(b *testing.B) {
			hit := warm(b)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				hit(benchKeys[i%len(benchKeys)])
			}
		}
	}
	b.Run("impl=peer", run(warmPeer))
	b.Run("impl=headroom", run(warmCache))
}

func TestAHitAllocatesNothing(t *testing.T) {
	hit := warmCache(t)
	if n := testing.AllocsPerRun(100, func() { hit(benchKeys[0]) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
