package goheap

import (
	"runtime/debug"
	"testing"

	"pgregory.net/rapid"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/offheap"
)

func currentLimit() int64 { return debug.SetMemoryLimit(-1) }

func withoutLimit(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "")
	old := debug.SetMemoryLimit(noLimit)
	t.Cleanup(func() { debug.SetMemoryLimit(old) })
}

func share(n int64) func() int64 { return func() int64 { return n } }

func wantLimit(t rapid.TB, want int64) {
	t.Helper()
	if got := currentLimit(); got != want {
		t.Errorf("the limit is %d, want %d", got, want)
	}
}

func TestTheLimitFollowsItsShareAboveAFloorUntilClosed(t *testing.T) {
	withoutLimit(t)
	l := NewLimit()
	l.Set(share(size.GiB))
	wantLimit(t, size.GiB)
	l.Set(share(-1))
	if currentLimit() < 8*mib || currentLimit() >= size.GiB {
		t.Errorf("limit %d with no share at all", currentLimit())
	}
	l.Close()
	l.Set(share(size.GiB))
	wantLimit(t, noLimit)
}

func TestSeveralSharesAddUpInAnyOrderOfOpeningAndClosing(t *testing.T) {
	withoutLimit(t)
	rapid.Check(t, func(t *rapid.T) {
		var limits [3]*Limit
		var shares [3]int64
		for _, i := range rapid.SliceOf(rapid.IntRange(0, 2)).Draw(t, "opened or closed") {
			if limits[i] == nil {
				shares[i] = size.GiB << i
				limits[i] = NewLimit()
				limits[i].Set(share(shares[i]))
			} else {
				shares[i] = 0
				limits[i].Close()
				limits[i] = nil
			}
			if sum := shares[0] + shares[1] + shares[2]; sum > 0 {
				wantLimit(t, sum)
			} else {
				wantLimit(t, noLimit)
			}
		}
		for _, l := range limits {
			l.Close()
		}
		wantLimit(t, noLimit)
	})
}

func TestMappedBytesComeOffTheSumOnce(t *testing.T) {
	withoutLimit(t)
	region, err := offheap.Alloc(mib)
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		l := NewLimit()
		defer l.Close()
		l.Set(share(size.GiB))
	}
	wantLimit(t, 2*size.GiB-mib)
	if err := region.Free(); err != nil {
		t.Error(err)
	}
}

func TestAUsersOwnLimitIsLeftAlone(t *testing.T) {
	withoutLimit(t)
	first, second := NewLimit(), NewLimit()
	first.Set(share(size.GiB))
	debug.SetMemoryLimit(3 * size.GiB)
	if NewLimit() != nil {
		t.Error("a limit that was set over ours is overridden")
	}
	second.Set(share(size.GiB))
	first.Close()
	second.Close()
	wantLimit(t, 3*size.GiB)

	debug.SetMemoryLimit(noLimit)
	later := NewLimit()
	later.Set(share(size.GiB))
	wantLimit(t, size.GiB)
	later.Close()

	t.Setenv("GOMEMLIMIT", "off")
	if NewLimit() != nil {
		t.Error("GOMEMLIMIT=off is overridden")
	}
}
