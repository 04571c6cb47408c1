package proctree

import (
	"slices"
	"testing"
)

func TestAProcessOlderThanItsSupposedParentIsNoDescendant(t *testing.T) {
	// Processes 2 and 5 were started by earlier holders of the IDs 1 and 3.
	naming := map[int][]identity{
		1: {{2, 50}, {3, 100}},
		2: {{6, 300}},
		3: {{4, 200}, {5, 99}},
		4: {{1, 100}},
	}
	got := offspring(identity{1, 100}, func(pid int) []identity { return naming[pid] })
	if want := []identity{{3, 100}, {4, 200}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
