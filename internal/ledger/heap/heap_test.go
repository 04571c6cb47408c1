package heap_test

import (
	"maps"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/internal/ledger/heap"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestMain(m *testing.M) { os.Exit(lt.Seeded(m)) }

func TestNodesMovedBetweenTwoHeapsMatchTwoMaps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var heaps [2]heap.Heap[int]
		var nodes [20]heap.Node[int]
		keys := [2]map[int]int64{{}, {}}
		forget := func() int {
			v := rapid.IntRange(1, len(nodes)-1).Draw(t, "value")
			delete(keys[0], v)
			delete(keys[1], v)
			return v
		}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				v, h, key := forget(), rapid.IntRange(0, 1).Draw(t, "heap"), rapid.Int64Range(-9, 9).Draw(t, "key")
				heaps[h].Put(&nodes[v], v, key)
				keys[h][v] = key
			},
			"remove": func(*rapid.T) { nodes[forget()].Remove() },
			"": func(t *rapid.T) {
				for i, want := range keys {
					h, values := &heaps[i], slices.Sorted(maps.Keys(want))
					ascending := slices.Collect(h.Ascending())
					if !slices.IsSortedFunc(ascending, func(a, b int) int { return int(want[a] - want[b]) }) ||
						!slices.Equal(slices.Sorted(slices.Values(ascending)), values) || !slices.Equal(slices.Sorted(slices.Values(h.Values())), values) {
						t.Fatalf("ascending %v and values %v for keys %v", ascending, h.Values(), want)
					}
					lt.Equal(t, "Len", h.Len(), len(want))
					lt.Equal(t, "Min", h.Min(), append(ascending, 0)[0])
					for v := range nodes {
						lt.Equal(t, "Has", h.Has(&nodes[v]), slices.Contains(values, v))
					}
				}
			},
		})
	})
}

func TestMovingAllocatesNothingAndTheFirstFewCostTheSameInAnyHeap(t *testing.T) {
	firstFew := map[int]float64{}
	for _, n := range []int{100, 10_000} {
		var h heap.Heap[int]
		nodes := make([]heap.Node[int], n)
		for i := range nodes {
			h.Put(&nodes[i], i, int64(i))
		}
		firstFew[n] = testing.AllocsPerRun(10, func() {
			for v := range h.Ascending() {
				if v == 8 {
					break
				}
			}
		})
		lt.Equal(t, "allocations", testing.AllocsPerRun(10, func() {
			nodes[0].Remove()
			h.Put(&nodes[0], 0, int64(n))
			h.Put(&nodes[0], 0, 0)
		}), 0)
	}
	lt.Equal(t, "allocations", firstFew[10_000], firstFew[100])
}
