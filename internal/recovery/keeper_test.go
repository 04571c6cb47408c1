package recovery

import (
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/internal/adapt"
)

var quiet = slog.New(slog.DiscardHandler)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "state.json") }

func use(n int64) adapt.Memory { return adapt.Memory{WorkingSet: n, Measured: n, Settled: true} }

func open(t *testing.T, path string) *Keeper {
	t.Helper()
	k, err := Open(path, quiet)
	check(t, err)
	return k
}

// closeFully waits for the last write however slow the machine is.
func closeFully(k *Keeper) {
	k.Close()
	<-k.ended.done
}

func overwrite(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.WriteFile(path, []byte(content), 0o600))
}

func wantDeaths(t *testing.T, path string, want int) {
	t.Helper()
	k := open(t, path)
	closeFully(k)
	if _, got := k.Budget(1000); got != want {
		t.Errorf("%d deaths, want %d", got, want)
	}
}

func wantCircuits(t *testing.T, path string, want map[string]Circuit) {
	t.Helper()
	got, err := Peek(path)
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("the file has %v (%v), want %v", got, err, want)
	}
}

func wantOnlyTheFile(t *testing.T, path string) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(path))
	if err != nil || len(entries) != 1 {
		t.Errorf("the folder holds %v: %v", entries, err)
	}
}

// inBubble runs a test of one file in virtual time.
func inBubble(t *testing.T, test func(t *testing.T, path string)) {
	synctest.Test(t, func(t *testing.T) { test(t, newPath(t)) })
}

func TestALiveKeeperIsNoDeathAndNeitherLosesWhatItLearnt(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		older := open(t, path)
		older.Begin(true)
		newer := open(t, path)
		newer.Begin(true)
		key := adapt.Key{FileBytes: 1, Bytes: 2, Peak: 3}
		newer.RememberUse("a", use(1))
		older.RememberKey("a", key)
		older.RememberUse("b", use(2))
		wantDeaths(t, path, 0)
		newer.Close()
		older.Close()
		wantDeaths(t, path, 0)
		wantCircuits(t, path, map[string]Circuit{"a": {Memory: use(1), Key: key}, "b": {Memory: use(2)}})
		wantOnlyTheFile(t, path)
	})
}

func TestTheNewestSizeWinsWhoeverClosesLast(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		first, second, ignorant := open(t, path), open(t, path), open(t, path)
		first.RememberUse("a", use(9))
		time.Sleep(time.Second)
		second.RememberUse("a", use(5))
		second.Close()
		time.Sleep(time.Second)
		first.RememberUse("a", use(9)) // which it has said before
		first.Close()
		ignorant.RememberUse("a", adapt.Memory{Auto: true})
		ignorant.Close()
		wantCircuits(t, path, map[string]Circuit{"a": {Memory: use(5)}})
	})
}

func TestASizeFromTheFutureCanBeReplaced(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		overwrite(t, path, `{"version":1,"circuits":{"a":{"working_set_bytes":1,"measured_bytes":1,"learnt_us":9000000000000000}}}`)
		k := open(t, path)
		k.RememberUse("a", use(5))
		k.Close()
		wantCircuits(t, path, map[string]Circuit{"a": {Memory: use(5)}})
	})
}

func TestShortLivedKeepersForgiveADeathBetweenThem(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		overwrite(t, path, `{"version":1,"deaths":2}`)
		keepers := []*Keeper{open(t, path), open(t, path), open(t, path), open(t, path)}
		for _, k := range keepers {
			wantDeaths(t, path, 2)
			for range Stretch / len(keepers) {
				k.Healthy()
			}
			k.Close()
		}
		wantDeaths(t, path, 1)
	})
}

func TestAnEarlierReleaseThatOverwritesTheFileCostsNothingThatWasLearnt(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		k := open(t, path)
		k.RememberUse("a", use(5))
		k.Begin(true)
		synctest.Wait()
		overwrite(t, path, `{"version":1,"working":true,"deaths":0,"circuits":{"b":{"working_set_bytes":2,"measured_bytes":2,"settled":true}}}`)
		k.Close()
		wantCircuits(t, path, map[string]Circuit{"a": {Memory: use(5)}, "b": {Memory: use(2)}})
		// It never wrote again, so it died at work.
		wantDeaths(t, path, 1)
		wantDeaths(t, path, 1)
	})
}

func TestAKeeperWhoseFolderIsDeletedIsStillNoDeath(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		k := open(t, path)
		defer k.Close()
		k.Begin(true)
		synctest.Wait()
		check(t, os.RemoveAll(filepath.Dir(path)))
		k.RememberUse("a", use(5))
		synctest.Wait()
		wantCircuits(t, path, map[string]Circuit{"a": {Memory: use(5)}})
		wantDeaths(t, path, 0)
	})
}

func TestAFileThatANewerReleaseTakesOverIsLeftAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		const newer = `{"deaths":"many","version":2}`
		k := open(t, path)
		overwrite(t, path, newer)
		k.RememberUse("a", use(5))
		k.Close()
		if got, err := os.ReadFile(path); string(got) != newer {
			t.Errorf("it now holds %q: %v", got, err)
		}
	})
}

func TestAFileWithOwnersOpensWhole(t *testing.T) {
	data, err := os.ReadFile("testdata/state-v1-owners.json")
	check(t, err)
	s, err := decode(data)
	check(t, err)
	if again, err := s.encode(); string(again) != string(data) {
		t.Errorf("it is written back as %s: %v", again, err)
	}
	inBubble(t, func(t *testing.T, path string) {
		overwrite(t, path, string(data))
		wantDeaths(t, path, 3)
		wantCircuits(t, path, map[string]Circuit{"c": {Memory: use(700), Key: adapt.Key{FileBytes: 4, Bytes: 20, Peak: 30}}})
	})
}

func TestAFileWithReadingsOpensWhole(t *testing.T) {
	data, err := os.ReadFile("testdata/state-v1-readings.json")
	check(t, err)
	want := Circuit{
		Memory: adapt.Memory{WorkingSet: 700, Measured: 700, Settled: true, Auto: true, KeyBytes: 4, Readings: adapt.Readings{650, 700, 600}, AtOnce: 4},
		Key:    adapt.Key{FileBytes: 4, Bytes: 20, Peak: 30, Reported: true},
	}
	inBubble(t, func(t *testing.T, path string) {
		overwrite(t, path, string(data))
		wantCircuits(t, path, map[string]Circuit{"c": want})
	})
}

func TestOneCircuitWithImpossibleSizesCostsTheOthersNothing(t *testing.T) {
	for _, bad := range []string{
		`{"working_set_bytes":0,"measured_bytes":0}`, `{"working_set_bytes":5,"measured_bytes":-9223372036854775808}`,
		`{"working_set_bytes":5,"measured_bytes":1e30}`, `"large"`, `null`,
	} {
		inBubble(t, func(t *testing.T, path string) {
			file := `{"version":1,"deaths":1,"circuits":{"bad":` + bad + `,"good":{"working_set_bytes":2,"measured_bytes":2,"settled":true}}}`
			overwrite(t, path, file)
			var log strings.Builder
			k, err := Open(path, slog.New(slog.NewTextHandler(&log, nil)))
			check(t, err)
			k.Close()
			if k.Circuit("good").Memory != use(2) || !strings.Contains(log.String(), "circuits=[bad]") {
				t.Errorf("%s: the good one is %v, and the log says %q", bad, k.Circuit("good"), &log)
			}
			if kept, err := os.ReadFile(path + ".damaged"); string(kept) != file {
				t.Errorf("%s: it is kept as %q: %v", bad, kept, err)
			}
			wantDeaths(t, path, 1)
			wantCircuits(t, path, map[string]Circuit{"good": {Memory: use(2)}})
		})
	}
}

func TestImpossibleSizesAreNeverWritten(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		k := open(t, path)
		k.RememberUse("a", use(5))
		k.RememberUse("a", adapt.Memory{WorkingSet: 5, Measured: math.MinInt64})
		k.RememberKey("a", adapt.Key{Bytes: -1})
		k.RememberUse("huge", use(math.MaxInt64))
		k.RememberKey("only a key", adapt.Key{Bytes: 1})
		k.Close()
		wantDeaths(t, path, 0)
		wantCircuits(t, path, map[string]Circuit{"a": {Memory: use(5)}})
		wantOnlyTheFile(t, path)
	})
}

func TestAFileThatWouldBeTooLargeToReadKeepsItsNewestCircuits(t *testing.T) {
	s := emptyState()
	id := func(i int64) string { return fmt.Sprint(i, strings.Repeat("x", mostBytes/4)) }
	for i := range int64(4) {
		s.Circuits[id(i)] = entry{Circuit: Circuit{Memory: use(1)}, UseLearnt: i}
	}
	data, err := s.encode()
	check(t, err)
	if len(data) > mostBytes || !strings.Contains(string(data), id(3)) {
		t.Errorf("it has %d bytes, or lacks the newest", len(data))
	}
}
