package faultsim

import (
	"flag"
	"fmt"
	"maps"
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
			err = fmt.Errorf("at %v: %v\n%+v", w.Now(), v, w.last)
			if _, ok := v.(broken); !ok {
				err = fmt.Errorf("%w\n%s", err, debug.Stack())
			}
		}
	}()
	w.run()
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
		"cancel", "resize", "squeeze", "ration", "extra", "failed load", "outgrown load", "extraction", "miss", "panic",
		"leak", "reused buffers", "refusal", "pass", "eviction", "collection",
	} {
		if seen[what] == 0 && *seeds >= 100 {
			t.Errorf("no seed had a %s, only %q", what, slices.Sorted(maps.Keys(seen)))
		}
	}
}

func TestSeedReplaysExactly(t *testing.T) {
	var logs [2]string
	for i := range logs {
		if err := simulate(7, map[string]int{}, func(format string, args ...any) { logs[i] += fmt.Sprintf(format, args...) }); err != nil {
			t.Fatal(err)
		}
	}
	if logs[0] == "" || logs[0] != logs[1] {
		t.Errorf("two runs of one seed differ:\n%s\n%s", logs[0], logs[1])
	}
}
