package engine

import (
	"testing"

	"github.com/headroom-go/headroom/internal/ledger"
	"github.com/headroom-go/headroom/internal/sim/vtime"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// inert is a runtime, a driver and a waker for which nothing in the background ever happens.
type inert struct{ vtime.Clock }

func (*inert) Go(func())                {}
func (*inert) Bind(Kind, *ledger.Entry) {}
func (*inert) Fetch(Kind)               {}
func (*inert) Wake()                    {}

func TestARequestThatOvertakesAPaddedJobIsNotWaivedTheMarginTwice(t *testing.T) {
	world := new(inert)
	e, err := New(Settings{Total: 100, Slots: 4, Runtime: world})
	lt.Is(t, err, nil)
	request := func(n int64) {
		tx := e.Lock()
		defer tx.Unlock()
		lt.Is(t, tx.Submit(&ledger.Waiter{Bytes: n, Notify: world.Wake}), nil)
	}
	request(50)
	e.Squeeze(10, 100)
	loading := e.Add(Spec{ID: "loading", WorkingSet: 1}, Files{HasSRS: true, SRSBytes: 1}, world)
	padded := e.Add(Spec{ID: "padded", WorkingSet: 40, Keyless: true}, Files{}, world)
	e.Correct(loading, Correction{Pad: 1})
	lt.Is(t, e.Submit(&Job{Circuit: loading, Partitions: 1, Priority: ledger.High, Waker: world}), nil)
	lt.Is(t, e.Submit(&Job{Circuit: padded, Partitions: 1, Waker: world}), nil)
	lt.Equal(t, "the reason", e.Stats().Blocked, Padded)
	request(80)
	lt.Equal(t, "used", e.Stats().Used, 51)
}

func TestNothingStartsThatAGrowingPartitionWouldStopAtOnce(t *testing.T) {
	world := new(inert)
	e, err := New(Settings{Total: 1000, Slots: 4, Runtime: world})
	lt.Is(t, err, nil)
	submit := func(id string, workingSet int64) *Job {
		c := e.Add(Spec{ID: id, WorkingSet: workingSet, Keyless: true}, Files{}, world)
		j := &Job{Circuit: c, Partitions: 1, Preemptible: true, Waker: world}
		lt.Is(t, e.Submit(j), nil)
		return j
	}
	growing, err := e.Take(submit("growing", 100))
	lt.Is(t, err, nil)
	e.Measured(Reading{growing, 600})
	submit("next", 350)
	lt.Equal(t, "partitions while the first grows", e.Stats().Partitions, 1)
	e.Measured(Reading{growing, 600})
	lt.Equal(t, "partitions once it is steady", e.Stats().Partitions, 2)
}

func TestAPaddedPartitionWaitsForGarbageThatLiesInItsPad(t *testing.T) {
	var clock vtime.Clock
	world := new(inert)
	e, err := New(Settings{Total: 100, Slots: 4, Runtime: &clock, Reclaim: func(int64, int64) {}})
	lt.Is(t, err, nil)
	c := e.Add(Spec{WorkingSet: 30, Keyless: true}, Files{}, world)
	e.Correct(c, Correction{Pad: 1})
	first := &Job{Circuit: c, Partitions: 1, Waker: world}
	lt.Is(t, e.Submit(first), nil)
	p, err := e.Take(first)
	lt.Is(t, err, nil)
	p.End(Done, nil)
	p.Free([2]*Buffers{}) // It may have used 60, which are still resident.

	lt.Is(t, e.Submit(&Job{Circuit: c, Partitions: 1, Waker: world}), nil)
	lt.Equal(t, "partitions before the collection", e.Stats().Partitions, 0)
	clock.Advance(0)
	lt.Equal(t, "partitions after it", e.Stats().Partitions, 1)
}

func TestCriticalWorkWaitsForNoEvictionThatOnlyItsExcessNeeds(t *testing.T) {
	world := new(inert)
	e, err := New(Settings{Total: 100, Slots: 4, Runtime: world})
	lt.Is(t, err, nil)
	other := &Job{Circuit: e.Add(Spec{WorkingSet: 70, Keyless: true}, Files{}, world), Partitions: 1, Waker: world}
	lt.Is(t, e.Submit(other), nil)
	p, err := e.Take(other)
	lt.Is(t, err, nil)
	p.End(Done, nil)
	p.Free([2]*Buffers{Late: {Bytes: 70}}) // In this world they would never finish leaving.

	c := e.Add(Spec{WorkingSet: 20, Keyless: true}, Files{}, world)
	e.Correct(c, Correction{Measured: 1, Charged: 1})
	lt.Is(t, e.Submit(&Job{Circuit: c, Partitions: 1, Priority: ledger.Critical, Waker: world}), nil)
	lt.Equal(t, "partitions", e.Stats().Partitions, 1)
}

func TestHighWorkWaitsForNoRoomToExtractIn(t *testing.T) {
	world := new(inert)
	e, err := New(Settings{Total: 100, Slots: 4, Mode: Always, Runtime: world})
	lt.Is(t, err, nil)
	running := e.Add(Spec{WorkingSet: 80, Keyless: true}, Files{}, world)
	lt.Is(t, e.Submit(&Job{Circuit: running, Partitions: 1, Waker: world}), nil)
	c := e.Add(Spec{WorkingSet: 10, Keyless: true}, Files{PCE: Extractor, PCEBytes: 30}, world)
	lt.Is(t, e.Submit(&Job{Circuit: c, Partitions: 1, Priority: ledger.High, Waker: world}), nil)
	lt.Equal(t, "partitions", e.Stats().Partitions, 2)
}

func TestAFirstRunOnAnIdleMachineWaitsForGarbageThatItCouldReuse(t *testing.T) {
	var clock vtime.Clock
	world := new(inert)
	e, err := New(Settings{Total: 100, Slots: 4, Runtime: &clock, Reclaim: func(int64, int64) {}})
	lt.Is(t, err, nil)
	earlier := &Job{Circuit: e.Add(Spec{WorkingSet: 10, Keyless: true}, Files{}, world), Partitions: 1, Waker: world}
	lt.Is(t, e.Submit(earlier), nil)
	p, err := e.Take(earlier)
	lt.Is(t, err, nil)
	p.End(Done, nil)
	p.Free([2]*Buffers{})

	c := e.Add(Spec{WorkingSet: Unsized, Keyless: true}, Files{}, world)
	lt.Is(t, e.Submit(&Job{Circuit: c, Partitions: 1, Waker: world}), nil)
	lt.Equal(t, "partitions before the collection", e.Stats().Partitions, 0)
	clock.Advance(0)
	lt.Equal(t, "partitions after it", e.Stats().Partitions, 1)
}
