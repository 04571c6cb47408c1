package engine

import (
	"context"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/ledger"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// A bench is an engine with one keyless circuit, whose partitions a test plays by hand.
type bench struct {
	*Engine
	t     *testing.T
	world *inert
	c     *Circuit
}

func newBench(t *testing.T, total int64) *bench {
	b := &bench{t: t, world: new(inert)}
	var err error
	b.Engine, err = New(Settings{Total: total, Slots: 1000, PreemptAfter: time.Minute, Runtime: b.world})
	lt.Is(t, err, nil)
	b.c = b.Add(Spec{WorkingSet: 1, Keyless: true}, Files{}, b.world)
	return b
}

func (b *bench) submit(j Job) *Job {
	j.Circuit = b.c
	j.Partitions = 1
	j.Waker = b.world
	lt.Is(b.t, b.Submit(&j), nil)
	return &j
}

// take returns nil if j must wait.
func (b *bench) take(j *Job) *Partition {
	p, err := b.Take(j)
	lt.Is(b.t, err, nil)
	return p
}

func (b *bench) end(p *Partition, outcome Outcome) {
	p.End(outcome, nil)
	p.Free([2]*Buffers{})
}

func TestACeilingThatWandersHoldsWorkBackButStopsNone(t *testing.T) {
	b := newBench(t, 1000)
	old := b.take(b.submit(Job{WorkingSet: 500, Preemptible: true}))
	young := b.take(b.submit(Job{WorkingSet: 490, Preemptible: true}))
	b.Squeeze(980, 1000)
	lt.Equal(t, "a small job starts", b.take(b.submit(Job{})) != nil, false)
	lt.Equal(t, "stops in a ceiling 1% too low", old.Stopped()+young.Stopped(), "")
	b.Squeeze(940, 1000)
	lt.Equal(t, "stops in one 5% too low", old.Stopped()+young.Stopped(), Pressure)
}

func TestAPartitionThatGrowsSlowlyFinishesBesideWorkThatCannotBeStopped(t *testing.T) {
	b := newBench(t, 1280)
	grower := b.submit(Job{WorkingSet: 10, Priority: ledger.High, Preemptible: true})
	p := b.take(grower)
	var small []*Job
	for range 5000 {
		small = append(small, b.submit(Job{WorkingSet: 10}))
	}
	for resident := int64(0); resident < 800; resident++ {
		b.world.Advance(time.Second)
		b.Measured(Reading{p, resident})
		if p.Stopped() == "" {
			continue
		}
		b.end(p, Preempted)
		resident = 0
		for p = b.take(grower); p == nil; p = b.take(grower) {
			b.end(b.take(small[0]), Done)
			small = small[1:]
		}
	}
	if p.Stops > 10 {
		t.Errorf("it was stopped %d times", p.Stops)
	}
}

func TestChargesThatAreNotUsedAreNoPressure(t *testing.T) {
	b := newBench(t, 1000)
	old := b.take(b.submit(Job{WorkingSet: 400, Preemptible: true}))
	young := b.take(b.submit(Job{WorkingSet: 400, Preemptible: true}))
	b.Measured(Reading{old, 100}, Reading{young, 100})
	b.Squeeze(500, 500)
	lt.Equal(t, "while they use little", young.Stopped(), "")
	b.Measured(Reading{old, 250}, Reading{young, 250})
	lt.Equal(t, "once they use it all", young.Stopped(), Pressure)
}

func TestPressureStopsAPartitionThatWasStoppedOftenLast(t *testing.T) {
	b := newBench(t, 1000)
	old := b.take(b.submit(Job{WorkingSet: 400, Preemptible: true}))
	young := b.take(b.submit(Job{WorkingSet: 400, Preemptible: true}))
	young.Stops = mostStops
	b.Squeeze(500, 500)
	lt.Equal(t, "the one that was stopped often", young.Stopped(), "")
	lt.Equal(t, "the other", old.Stopped(), Pressure)
}

func TestAStoppedPartitionThatNoLongerFitsIsRefusedThoughItsCircuitIsLarger(t *testing.T) {
	b := newBench(t, 1000)
	b.c = b.Add(Spec{WorkingSet: 500, Keyless: true}, Files{}, b.world)
	j := b.submit(Job{WorkingSet: 100, Preemptible: true})
	p := b.take(j)
	b.Measured(Reading{p, 400})
	b.Squeeze(0, 0)
	b.end(p, Preempted)
	lt.Is(t, b.Resize(300), nil)
	_, err := b.Take(j)
	lt.Is(t, err, ledger.ErrTooLarge)
}

func TestAJobThatIsStoppedBeforeItsPreemptedPartitionIsFreedHasFailed(t *testing.T) {
	b := newBench(t, 1000)
	j := b.submit(Job{WorkingSet: 100, Preemptible: true})
	p := b.take(j)
	p.End(Preempted, nil) // Its commands are still cleaning up.
	b.Stop(j, context.Canceled)
	_, err := b.Result(j)
	lt.Is(t, err, context.Canceled)
	lt.Equal(t, "the job ends", p.Free([2]*Buffers{}), true)
	lt.Equal(t, "charged", b.Stats().Used, 0)
}
