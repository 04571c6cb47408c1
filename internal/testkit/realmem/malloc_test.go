//go:build linux && !race && cgo

package realmem

import (
	"strings"
	"testing"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/realmem/testdata/glibc"
)

func init() { useMalloc, trimMalloc = glibc.Use, glibc.Trim }

func TestWithReclaimWhatGlibcKeepsIsGivenBackAndWithoutItTheLogSaysSo(t *testing.T) {
	if !glibc.Present {
		t.Skip("the C library is not glibc")
	}
	w := workload{Jobs: 8, Key: 1, WorkingSet: 48 * size.MiB, Factors: []float64{1}, Memory: malloced, shape: shape{Hold: 2 * life}, Reclaim: true}
	o := w.run(t)
	if t.Log(o); o.ratio() > 1.05 || o.LateAtOnce != 5 || strings.Contains(o.Log, "WithReclaim") {
		t.Errorf("with it: %v\n%s", o, o.Log)
	}
	w.Jobs, w.Reclaim = 1, false
	if o := w.run(t); !strings.Contains(o.Log, "admit.WithReclaim") {
		t.Errorf("without it: %v\n%s", o, o.Log)
	}
}
