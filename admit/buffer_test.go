package admit_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/budget"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

const tiny = "tiny"

// openTiny opens a budget of total bytes for a circuit with an SRS of 100, and a working set of 100 that frees 60 early.
func (r *rig) openTiny(total int64, opts ...admit.Option) {
	r.cfg.TotalBudget = total
	r.cfg.Circuits[tiny] = admit.Circuit{SRSFile: "tiny.params", SRSSize: 100, WorkingSet: 100, EarlyRelease: 60, Partitions: 1}
	r.withSRS(tiny).open(opts...)
}

func (r *rig) countingAllocator() admit.Option {
	return admit.WithAllocator(func(n int64) ([]byte, func(), error) {
		r.note(fmt.Sprint("alloc ", n))
		return make([]byte, n), func() { r.note(fmt.Sprint("free ", n)) }, nil
	})
}

// fill requires a zeroed buffer of n bytes, and dirties it.
func (r *rig) fill(get func(int64) ([]byte, error), n int64) {
	r.t.Helper()
	buf, err := get(n)
	lt.Is(r.t, err, nil)
	lt.Equal(r.t, "contents", string(buf), string(make([]byte, n)))
	for i := range buf {
		buf[i] = 0xff
	}
}

func TestBuffersArePaidFromTheWorkingSetThenFromWhatIsFree(t *testing.T) {
	bubble(t, 1, func(t *testing.T, r *rig) {
		r.openTiny(210)
		g := r.grant(tiny)
		r.fill(g.EarlyBuffer, 60)
		r.fill(g.Buffer, 40)
		r.uses(200)
		r.fill(g.Buffer, 10)
		r.uses(210)
		_, err := g.Buffer(1)
		lt.Mentions(t, err, "no more free")
		_, err = g.Buffer(0)
		lt.Mentions(t, err, "positive")

		g.ProveStarted()
		_, err = g.EarlyBuffer(1)
		lt.Mentions(t, err, "given that memory back")
		lt.Equal(t, "pooled", r.Status().Memory.PooledBytes, 60)
		g.Release()
		_, err = g.Buffer(1)
		lt.Mentions(t, err, "given that memory back")
		lt.Equal(t, "pooled", r.Status().Memory.PooledBytes, 110)
	})
}

func TestPooledBuffersAreReusedZeroedUnderATightBudget(t *testing.T) {
	bubble(t, 1, func(_ *testing.T, r *rig) {
		r.openTiny(200, r.countingAllocator())
		h := r.submit(tiny, 5)
		for range 5 {
			g := r.next(h).Value()
			r.fill(g.EarlyBuffer, 60)
			r.fill(g.Buffer, 40)
			g.ProveStarted()
			g.Release()
		}
		r.saw(2, "alloc")
		r.saw(0, "free")
		r.uses(200)
	})
}

func TestPooledBufferOfAnotherSizeIsFreedFirst(t *testing.T) {
	bubble(t, 1, func(_ *testing.T, r *rig) {
		r.openTiny(200, r.countingAllocator())
		g := r.grant(tiny)
		r.fill(g.EarlyBuffer, 60)
		g.Release()
		g = r.grant(tiny)
		r.fill(g.Buffer, 90)
		g.Release()
		r.saw(1, "free 60\nalloc 90")
		r.uses(190)
	})
}

func TestPooledBuffersAreEvictedBeforeAnOlderSRS(t *testing.T) {
	bubble(t, 1, func(t *testing.T, r *rig) {
		r.cfg.Circuits["older"] = admit.Circuit{SRSFile: "tiny.params", SRSSize: 100, WorkingSet: 1, Partitions: 1}
		r.openTiny(300, r.countingAllocator())
		r.grant("older").Release()
		g := r.grant(tiny)
		r.fill(g.Buffer, 100)
		g.Release()
		r.hold(100).Value().Release()
		r.saw(1, "free 100")
		r.saw(0, "-")
		lt.Equal(t, "pooled", r.Status().Memory.PooledBytes, 0)
	})
}

func TestFailingAllocatorCostsNoneOfTheWorkingSet(t *testing.T) {
	bubble(t, 1, func(t *testing.T, r *rig) {
		fault := errors.New("out of pinned memory")
		r.openTiny(200, admit.WithAllocator(func(n int64) ([]byte, func(), error) {
			if n == 99 {
				return nil, nil, fault
			}
			return make([]byte, 90), nil, nil
		}))
		g := r.grant(tiny)
		defer g.Release()
		_, err := g.Buffer(99)
		lt.Is(t, err, fault)
		_, err = g.Buffer(100)
		lt.Mentions(t, err, "returned 90 bytes")
		r.fill(g.Buffer, 80)
	})
}

func TestBuffersPooledInTheReserveDoNotAdmitOrdinaryWork(t *testing.T) {
	bubble(t, 1, func(t *testing.T, r *rig) {
		r.cfg.TotalBudget = 400
		r.cfg.Circuits[tiny] = admit.Circuit{SRSFile: "tiny.params", SRSSize: 100, WorkingSet: 100, Partitions: 1, Priority: budget.Critical}
		r.withSRS(tiny).open()
		g := r.grant(tiny)
		r.fill(g.Buffer, 100)
		g.Release()
		daemon := r.hold(200).Value()
		h, err := r.Submit(admit.Job{Circuit: tiny, Priority: low})
		lt.Is(t, err, nil)
		ordinary := r.next(h)
		ordinary.Waits()
		r.grant(tiny).Release()
		daemon.Release()
		ordinary.Value().Release()
	})
}

func TestADaemonsOwnBuffersAreReusedAndEvictedOnlyAsFarAsNeeded(t *testing.T) {
	type pinned struct{ serial int }
	bubble(t, 1, func(t *testing.T, r *rig) {
		r.openTiny(300)
		made := 0
		allocate := func(int64) (*pinned, func(), error) {
			made++
			return &pinned{made}, func() { r.note("free") }, nil
		}
		for range 3 {
			grants := r.take(r.submit(tiny, 2), 2)
			for _, g := range grants {
				_, err := admit.Reuse(g, 60, true, allocate)
				lt.Is(t, err, nil)
			}
			releaseAll(grants)
		}
		lt.Equal(t, "buffers made", made, 2)
		r.uses(220)

		r.hold(100).Value().Release()
		r.saw(1, "free")

		g := r.grant(tiny)
		r.fill(g.EarlyBuffer, 60) // the pooled one is of another type
		r.saw(2, "free")
		g.Release()
	})
}
