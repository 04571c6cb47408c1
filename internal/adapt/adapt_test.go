package adapt

import (
	"math"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

const (
	mib   = size.MiB
	idle  = 10 * mib
	total = 1000 * mib
)

// A script feeds an adapter samples, 100 ms apart, of a process whose budget is total.
type script struct {
	*Adapter
	now   time.Duration
	ended map[*Estimate]int64
}

func newScript() *script { return &script{Adapter: New(idle, 50*mib), ended: map[*Estimate]int64{}} }

func (s *script) watch(workingSet int64, m Memory) *Estimate {
	return s.Watch(&engine.Circuit{Spec: engine.Spec{WorkingSet: workingSet}}, m, Key{})
}

// running is n partitions of a circuit that each really use so many MiB.
type running struct {
	*Estimate
	n    int
	each int64
}

func (s *script) sample(all ...running) *Sample {
	s.now += 100 * time.Millisecond
	m := &Sample{At: s.now, Resident: idle, Reach: NoLimit}
	for _, r := range all {
		held := int64(r.n) * r.WorkingSet()
		m.Uses = append(m.Uses, engine.Use{Circuit: r.Circuit, Partitions: r.n, Estimate: held, Held: held, Ended: s.ended[r.Estimate]})
		m.Resident, m.Used, m.Started = m.Resident+int64(r.n)*r.each*mib, m.Used+held, m.Started+r.n
	}
	m.Total, m.PartitionBytes, m.Partitions = total, m.Used, m.Started
	return m
}

// rounds has the partitions run, end and be replaced, n times. The machine is never idle.
func (s *script) rounds(n int, all ...running) {
	for range n {
		for range leastSamples {
			s.Step(s.sample(all...))
		}
		for _, r := range all {
			s.ended[r.Estimate] += int64(r.n)
		}
		s.Step(s.sample(all...))
	}
}

// wants takes the room that a partition is given, with its pad, as a multiple of the estimate.
func wants(t *testing.T, e *Estimate, state State, room float64) {
	t.Helper()
	if c := e.Correction(); e.stated.state != state || math.Abs(1+c.Charged+c.Pad-room) > 0.01 {
		t.Fatalf("state %d with %+v, want %d with room for %v times the estimate", e.stated.state, c, state, room)
	}
}

func TestARightOrGenerousEstimateIsPaddedForOneRound(t *testing.T) {
	for _, use := range []int64{5, 100, 102} {
		s := newScript()
		e := s.watch(100*mib, Memory{})
		for range 50 {
			s.Step(s.sample(running{e, 4, use}))
		}
		wants(t, e, Unmeasured, 2)
		s.rounds(1, running{e, 4, use})
		wants(t, e, Trusted, 1)
	}
}

func TestAnExcessIsChargedAtOnceBelievedWhenItRecursAndForgottenWhenItStops(t *testing.T) {
	s := newScript()
	e := s.watch(100*mib, Memory{})
	out := s.Step(s.sample(running{e, 4, 140}))
	if len(out.Changed) != 1 || e.Correction().Charged < 0.4 || e.Memory().Settled {
		t.Fatalf("%+v, with %+v", out, e.Correction())
	}
	s.rounds(1, running{e, 4, 140})
	wants(t, e, Suspected, 2)
	s.rounds(2, running{e, 4, 140})
	wants(t, e, Believed, 1.47)
	s.rounds(memorySpan/4-4, running{e, 4, 100})
	wants(t, e, Believed, 1.47)
	s.rounds(memorySpan/4+3, running{e, 4, 100})
	wants(t, e, Trusted, 1)
}

func TestOneSpikeIsForgottenWithinThreeRounds(t *testing.T) {
	s := newScript()
	e := s.watch(100*mib, Memory{})
	s.rounds(1, running{e, 4, 100})
	s.Step(s.sample(running{e, 4, 160}))
	wants(t, e, Suspected, 2)
	s.rounds(3, running{e, 4, 100})
	wants(t, e, Trusted, 1)
}

func TestASampleThatMayMisleadTeachesNothing(t *testing.T) {
	for name, spoil := range map[string]func(*Sample){
		"blurred":      func(m *Sample) { m.Blurred = true },
		"a first load": func(m *Sample) { m.Firsts = 1 },
		"a load": func(m *Sample) {
			m.Loading = 1
			m.LoadingBytes = 200 * mib
			m.Used += 200 * mib
		},
		"garbage": func(m *Sample) { m.Garbage = 200 * mib },
	} {
		s := newScript()
		e := s.watch(100*mib, Memory{})
		for range 10 {
			m := s.sample(running{e, 4, 150})
			spoil(m)
			s.ended[e] += 4
			if out := s.Step(m); len(out.Changed) > 0 || out.Reclaim != (name == "garbage") {
				t.Fatalf("%s: %+v", name, out)
			}
		}
	}
}

func TestUseBeyondAllThatMayBeGarbageIsAnExcessOfAPaddedCircuit(t *testing.T) {
	s := newScript()
	padded, trusted := s.watch(100*mib, Memory{}), s.watch(100*mib, Memory{WorkingSet: 100 * mib, Measured: 100 * mib, Settled: true})
	for _, e := range []*Estimate{padded, trusted} {
		m := s.sample(running{e, 1, 190})
		m.Garbage = 50 * mib
		s.Step(m)
	}
	lt.Equal(t, "measured", padded.Memory().Measured, 140*mib)
	lt.Equal(t, "exact", padded.stated.exact, false)
	wants(t, trusted, Trusted, 1)
}

func TestUseIsComparedWithTheProcessAtRest(t *testing.T) {
	for _, c := range []struct{ charged, resident, unexplained int64 }{{256, 0, 0}, {256, 256, 0}, {0, 200, 200}} {
		s := newScript()
		e := s.watch(100*mib, Memory{})
		step := func(all ...running) Corrections {
			m := s.sample(all...)
			m.Used, m.Resident = m.Used+c.charged*mib, m.Resident+c.resident*mib
			return s.Step(m)
		}
		lt.Equal(t, "unexplained", step().Unexplained, c.unexplained*mib)
		step(running{e, 1, 150})
		lt.Equal(t, "measured", e.Memory().Measured, 150*mib)
		lt.Equal(t, "exact", e.stated.exact, true)
	}
}

func TestAnExcessInAMixIsEveryonesUntilEachHasRunAlone(t *testing.T) {
	s := newScript()
	over, right := s.watch(100*mib, Memory{}), s.watch(100*mib, Memory{})
	s.rounds(4, running{over, 2, 180}, running{right, 2, 100})
	wants(t, over, Believed, 2)
	wants(t, right, Believed, 2)
	lt.Equal(t, "exact or settled", over.stated.exact || over.Memory().Settled, false)
	s.rounds(3, running{over, 2, 180})
	s.rounds(3, running{right, 2, 100})
	wants(t, over, Believed, 1.89)
	wants(t, right, Trusted, 1)
}

func TestAMixWhoseSumLooksRightIsPaddedAgainAfterAPause(t *testing.T) {
	s := newScript()
	over, under := s.watch(100*mib, Memory{}), s.watch(100*mib, Memory{})
	s.rounds(1, running{over, 2, 150}, running{under, 2, 50})
	wants(t, over, Trusted, 1)
	lt.Equal(t, "changed", len(s.Step(s.sample()).Changed), 2)
	wants(t, over, Unmeasured, 2)
}

func TestWhatWasRememberedHoldsOnlyForTheSameEstimate(t *testing.T) {
	s, m := newScript(), Memory{WorkingSet: 100 * mib, Measured: 140 * mib, Settled: true}
	wants(t, s.watch(100*mib, m), Believed, 1.47)
	lt.Equal(t, "the memory", s.watch(100*mib, m).Memory(), m)
	wants(t, s.watch(120*mib, m), Unmeasured, 2)
	lt.Equal(t, "an unsized one's size", s.watch(engine.Unsized, m).WorkingSet(), 0)
	m.Auto = true
	lt.Equal(t, "its size, from the one figure of an earlier release", s.watch(engine.Unsized, m).WorkingSet(), 140*mib)
}

func TestTheCeilingFollowsTheHostButNotTheProcesssOwnGrowth(t *testing.T) {
	s := newScript()
	e := s.watch(100*mib, Memory{})
	for _, use := range []int64{0, 50, 100} {
		m := s.sample(running{e, 4, use})
		m.Reach = idle + 600*mib
		out := s.Step(m)
		lt.Equal(t, "the ceiling and the limit", [2]int64{out.Ceiling, out.HostLimit}, [2]int64{550 * mib, 600 * mib})
	}
	m := s.sample()
	m.Resident += 225 * mib
	lt.Equal(t, "the ceiling beside unexplained memory", s.Step(m).Ceiling, 800*mib)
	lt.Equal(t, "the ceiling once that has gone", s.Step(s.sample()).Ceiling, NoLimit)
}

func TestSamplesAreCloseOnlyWhileAnUnsettledPartitionIsYoung(t *testing.T) {
	s := newScript()
	e := s.watch(100*mib, Memory{})
	next := func(age time.Duration, all ...running) time.Duration {
		m := s.sample(all...)
		for i := range m.Uses {
			m.Uses[i].Youngest = m.At - age
		}
		return s.Step(m).Next
	}
	one := running{e, 1, 100}
	lt.Equal(t, "idle, young and old", [3]time.Duration{next(0), next(0, one), next(time.Minute, one)}, [3]time.Duration{Idle, Fastest, Busy})
	s.rounds(1, one)
	lt.Equal(t, "young but settled", next(0, one), Busy)
}
