package admit

import "testing"

func TestAGraceThatBeganBeyondTheBudgetAllowsLessOnceUseHasFallen(t *testing.T) {
	s := cleanup{most: -9}
	for _, step := range []struct{ leeway, floor int64 }{{-9, -19}, {-15, -19}, {26, 10}, {5, 10}} {
		if got := s.floor(step.leeway, 400); got != step.floor {
			t.Errorf("at a leeway of %d the floor is %d, want %d", step.leeway, got, step.floor)
		}
	}
}
