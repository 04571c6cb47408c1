package vtime

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestEventsRunByTimeThenByOrderOfScheduling(t *testing.T) {
	type event struct {
		at time.Duration
		n  int
	}
	var c Clock
	var want, got []event
	rng := rand.New(rand.NewPCG(1, 0))
	for n := range 1000 {
		at := time.Duration(rng.IntN(50))
		want = append(want, event{at, n})
		c.At(at, func() { got = append(got, event{c.Now(), n}) })
	}
	c.Advance(50)
	slices.SortStableFunc(want, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	if !slices.Equal(got, want) || c.Step() {
		t.Errorf("ran %v, want %v", got, want)
	}
}

func TestTimeNeverGoesBackOrWraps(t *testing.T) {
	var c Clock
	var ran []time.Duration
	note := func() { ran = append(ran, c.Now()) }
	c.Advance(10)
	c.At(3, note)
	c.After(math.MaxInt64, note)
	c.After(1, note)()
	c.After(2, note)
	c.Advance(5)
	if next, _ := c.Next(); !slices.Equal(ran, []time.Duration{10, 12}) || c.Now() != 15 || next != math.MaxInt64 {
		t.Errorf("ran at %v; now %d, next %d", ran, c.Now(), next)
	}
}
