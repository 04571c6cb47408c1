package adapt

import (
	"time"

	"github.com/headroom-go/headroom/internal/engine"
)

// State is how far a stated working set is believed. It is judged once a round: when as many of the circuit's
// partitions have ended as ran at once.
//
//	Unmeasured → Trusted     a round shows no excess
//	Unmeasured → Suspected   a sample shows an excess; from Trusted too
//	Suspected  → Believed    a later round shows one too, recurrence or more after the first
//	Suspected  → Unmeasured  a round shows none
//	Believed   → Unmeasured  memorySpan partitions show less than half of it
//
// The first two are padded to twice their estimate. The excess is charged in Suspected and Believed.
type State uint8

// The states.
const (
	Unmeasured State = iota
	Suspected
	Trusted
	Believed
)

const (
	// leastSamples is how many samples a round needs, which for brief partitions makes it longer.
	leastSamples = 3
	// recurrence tells an excess from one spike elsewhere in the process.
	recurrence = time.Second
	// memorySpan is how many partitions an excess is remembered for.
	memorySpan = 100
)

// stated is what is known of the partitions whose working set is stated.
type stated struct {
	state  State
	excess float64 // as a fraction of the working set
	upTo   int64   // as in [engine.Correction]
	mixed  bool    // it was found beside other circuits, so it may be theirs, or be hidden by them
	exact  bool    // it was seen in one partition by itself, and not in a sum, whose peaks may not coincide

	firstSeen   time.Duration // the first excess of the span; negative if there has been none
	round, span period

	// These two are of the last sample.
	ended  int64
	hidden bool // a load, a first run or garbage may have hidden an excess
}

// A period is what the samples have shown since some of a circuit's partitions had ended.
type period struct {
	ended   int64
	samples int
	crowd   int // the most that ran at once
	mixed   bool
	excess  float64
}

func (s *stated) recall(m Memory) {
	s.excess = float64(m.Measured-m.WorkingSet) / float64(m.WorkingSet)
	switch {
	case m.Settled && s.excess > 0:
		s.state = Believed
	case m.Settled:
		s.state = Trusted
	case s.excess > 0:
		s.state = Suspected
	}
}

func (s *stated) correction() engine.Correction {
	c := engine.Correction{Measured: s.excess}
	if s.excess > 0 {
		c.Charged = s.excess + shortfall*(1+s.excess)
		c.UpTo = s.upTo
	}
	// An excess that was found in a mix may be all this circuit's.
	if s.state < Trusted || s.excess > 0 && s.mixed {
		c.Pad = max(1-c.Charged, 0)
	}
	return c
}

// excessOf is the known excess of the partitions of u, as a fraction of their working sets.
func (s *stated) excessOf(u *engine.Use) float64 {
	if most := s.upTo * int64(u.Partitions); s.upTo > 0 && u.Estimate > most {
		return s.excess * float64(most) / float64(u.Estimate)
	}
	return s.excess
}

// learnFromUses shows each circuit how the use of its stated partitions compares with their estimates.
func (a *Adapter) learnFromUses(sample *Sample, v *view, out *Corrections) {
	for i := range sample.Uses {
		u := &sample.Uses[i]
		e := a.estimates[u.Circuit]
		if e == nil {
			continue
		}
		s := &e.stated
		before := s.state
		s.skipUnseen(u.Ended, v)
		if u.Partitions > 0 && !v.ambiguous {
			e.compare(u, v)
		}
		if s.round.samples >= leastSamples && u.Ended-s.round.ended >= int64(s.round.crowd) {
			s.judge(u.Ended, v.at)
		}
		if s.state == Trusted && before != Trusted && s.mixed {
			a.mixed = append(a.mixed, e)
		}
		if u.Partitions > 0 && s.state < Trusted {
			out.watchClosely(v, u.Youngest)
		}
		out.touch(e)
	}
}

// skipUnseen keeps the partitions that ended while samples were misleading from counting toward a round.
// The first few samples of the next partitions, which have not grown yet, would otherwise take the pad away.
func (s *stated) skipUnseen(ended int64, v *view) {
	if s.hidden && s.state < Trusted {
		s.round.ended += ended - s.ended
	}
	s.ended = ended
	s.hidden = v.loading || v.ambiguous || !v.littleGarbage
}

// compare shares what is not yet explained among the running partitions, by their estimates.
func (e *Estimate) compare(u *engine.Use, v *view) {
	s, r := &e.stated, &e.stated.round
	r.crowd = max(r.crowd, u.Partitions)
	if !v.showsExcess(s.state >= Trusted) {
		return
	}
	mixed := u.Estimate < v.weight-v.weight/10
	r.mixed = r.mixed || mixed
	if v.clear {
		r.samples++
	}
	if v.clear && !mixed {
		e.advised.seeSum(v.use, u)
	}
	floor := float64(noise(v.weight))
	known, fresh := s.excessOf(u), float64(v.over)-v.known
	if float64(v.over) <= floor || known == 0 && fresh <= floor {
		return // There is no excess, or it is another circuit's.
	}
	excess := known + fresh/float64(v.weight)
	r.excess = max(r.excess, excess)
	if fresh <= floor && (mixed || excess <= s.excess) {
		return
	}
	s.excess = excess
	s.upTo = u.Circuit.Excess(u.Estimate/int64(u.Partitions), 0).UpTo
	s.mixed = mixed
	s.exact = v.started == 1 && v.clear
	if s.state != Believed {
		s.state = Suspected
	}
	if s.firstSeen < 0 {
		s.firstSeen = v.at
		s.span = period{ended: u.Ended}
	}
}

// judge ends a round.
func (s *stated) judge(ended int64, now time.Duration) {
	r := s.round
	s.round = period{ended: ended}
	s.span.excess = max(s.span.excess, r.excess)
	if s.mixed && !r.mixed && s.excess > 0 {
		// By itself, it has shown what is its own.
		s.excess = r.excess
		s.mixed = false
	}
	switch {
	case s.state == Unmeasured, s.state == Trusted:
		s.mixed = r.mixed && (s.mixed || s.state == Unmeasured)
		s.state = Trusted
	case s.excess == 0, s.state == Suspected && r.excess == 0:
		s.forget()
	case s.state == Suspected && now-s.firstSeen >= recurrence && ended-s.span.ended > int64(r.crowd):
		s.state = Believed
	}
	if ended-s.span.ended < memorySpan {
		return
	}
	if s.span.excess < s.excess/2 {
		s.forget()
	}
	if s.span.excess == 0 {
		s.firstSeen = -1
	}
	s.span = period{ended: ended}
}

func (s *stated) forget() {
	s.state = Unmeasured
	s.excess = 0
}

// doubtMixed pads again the circuits that have been measured only beside others. One may use more than
// its estimate and another less, so that their sum looks right, and the next burst may be all the first's.
func (a *Adapter) doubtMixed(out *Corrections) {
	for _, e := range a.mixed {
		if e.stated.state == Trusted && e.stated.mixed {
			e.stated.state = Unmeasured
			out.touch(e)
		}
	}
	a.mixed = nil
}
