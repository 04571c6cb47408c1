package adapt

import (
	"testing"

	"github.com/headroom-go/headroom/internal/size"
)

func TestACommandsSizeIsTheLargestOfItsLastReadingsAndAFailureOnlyRaisesIt(t *testing.T) {
	var m Memory
	for i, step := range []struct {
		times     int
		peak      int64
		crowd     int
		endedWell bool
		want      int64
		atOnce    int
	}{
		{1, 10, 1, false, 0, 0},
		{1, 40, 1, true, 40, 2},
		{window, 10, 2, false, 40, 2},
		{1, 90, 2, false, 90, 2},
		{window - 1, 30, 2, true, 90, 4},
		{1, 30, 1, true, 30, 4},
	} {
		for range step.times {
			m = AfterCommand(m, step.peak*size.MiB, step.crowd, step.endedWell)
		}
		if got := CommandSize(m); got.Largest != step.want*size.MiB || got.AtOnce != step.atOnce {
			t.Errorf("step %d: got %+v", i, got)
		}
	}
}
