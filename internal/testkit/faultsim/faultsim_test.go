package faultsim

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"testing"
)

var (
	seeds    = flag.Uint64("seeds", 500, "how many seeds to simulate")
	onlySeed = flag.Uint64("seed", 0, "replay this seed alone, printing every step")
	recordTo = flag.String("decisions", "", "write every seed's events to this file, for .ci/decisions")
)

// A broken promise ends a simulation by panicking.
type broken string

func require(ok bool, promise string) {
	if !ok {
		panic(broken(promise))
	}
}

func simulate(seed uint64, seen map[string]int, record io.Writer, logf func(string, ...any)) (err error) {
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
	if record != nil {
		fmt.Fprintf(record, "seed %d\n", seed)
		for _, e := range w.history {
			fmt.Fprintf(record, "%v: %s %s, %d used\n", e.at, e.what, e.who, e.used)
		}
	}
	// The second run also shows that a seed replays exactly.
	if first := w.history; seed%4 == 0 {
		w = newWorld(seed, map[string]int{}, logf)
		w.asks = true
		w.run()
		require(slices.Equal(first, w.history), "a question changes no outcome")
	}
	return nil
}

// openRecord returns nil unless the events are to be written.
func openRecord(t *testing.T) io.Writer {
	if *recordTo == "" {
		return nil
	}
	f, err := os.Create(*recordTo)
	if err != nil {
		t.Fatal(err)
	}
	buffered := bufio.NewWriter(f)
	t.Cleanup(func() {
		if err := errors.Join(buffered.Flush(), f.Close()); err != nil {
			t.Error(err)
		}
	})
	return buffered
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	seen := map[string]int{}
	if *onlySeed != 0 {
		if err := simulate(*onlySeed, seen, nil, t.Logf); err != nil {
			t.Fatal(err)
		}
		return
	}
	record := openRecord(t)
	for seed := uint64(1); seed <= *seeds; seed++ {
		if err := simulate(seed, seen, record, nil); err != nil {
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
		"child", "kill", "stop for memory", "stop for urgent", "stop for killed", "hung stop", "done all the same", "rerun", "outgrown child",
		"unused first run", "failed first run", "hung first run", "spike during a first run", "replaced readings",
	} {
		if seen[what] == 0 && *seeds >= 500 {
			t.Errorf("no seed had a %s", what)
		}
	}
}
