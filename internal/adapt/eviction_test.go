package adapt

import "testing"

func TestAnEvictionUnderWayDoesNotLowerTheSizeAtRest(t *testing.T) {
	const idle, key = 10 << 20, 176 << 20
	a := New(idle, 0)
	s := Sample{Resident: idle, Reach: NoLimit}
	s.Total = 512 << 20
	s.Used = key // It is freed, but not yet credited.
	s.Freeing = true
	a.Step(&s)
	if a.rest != idle {
		t.Errorf("at rest the process is taken to be %d bytes, not %d; partitions would be blamed for the rest", a.rest, idle)
	}
}
