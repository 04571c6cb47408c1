package faultsim

import (
	"flag"
	"fmt"
	"runtime/debug"
	"slices"
	"testing"
)

var (
	seeds    = flag.Uint64("seeds", 500, "how many seeds to simulate")
	onlySeed = flag.Uint64("seed", 0, "replay this seed alone, printing every step")
)

// A broken promise ends a simulation by panicking.
type broken string

func require(ok bool, promise string) {
	if !ok {
		panic(broken(promise))
	}
}

func simulate(seed uint64, seen map[string]int, logf func(string, ...any)) (err error) {
	w := newWorld(seed, seen, logf)
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("seed %d at %v: %v", seed, w.Now(), v)
			if _, ok := v.(broken); !ok {
				err = fmt.Errorf("%w\n%s", err, debug.Stack())
			}
		}
	}()
	w.run()
	// The second run also shows that a seed replays exactly.
	if first := w.history; seed%4 == 0 {
		w = newWorld(seed, map[string]int{}, logf)
		w.asks = true
		w.run()
		require(slices.Equal(first, w.history), "a question changes no outcome")
	}
	return nil
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	seen := map[string]int{}
	if *onlySeed != 0 {
		if err := simulate(*onlySeed, seen, t.Logf); err != nil {
			t.Fatal(err)
		}
		return
	}
	for seed := uint64(1); seed <= *seeds; seed++ {
		if err := simulate(seed, seen, nil); err != nil {
			t.Fatalf("%v\nreplay: go test ./internal/testkit/faultsim -run Promises -seed %d", err, seed)
		}
	}
	t.Logf("%d seeds: %v", *seeds, seen)
	for _, what := range []string{
		"cancel", "late cancel", "deadline", "resize", "squeeze", "pad", "leak", "panic", "refusal", "pass", "lease",
		"failed load", "outgrown load", "hung load", "cancelled load", "ignored cancellation", "changed file", "replaced value",
		"extraction", "failed extraction", "hung extraction", "eviction", "miss", "hung evictor", "reused buffers", "collection",
		"shut while stuck", "blocked log", "dropped lines", "failed partition", "growth", "slow task",
		"job's own size", "added circuit", "removed circuit", "keyless circuit", "fetch", "failed fetch", "hung fetch",
		"measured circuit", "measured load", "spoiled measurement", "eviction beside a pad",
		"turn", "shared GPU", "cancelled turn", "turn ended by a release",
	} {
		if seen[what] == 0 && *seeds >= 500 {
			t.Errorf("no seed had a %s", what)
		}
	}
}
