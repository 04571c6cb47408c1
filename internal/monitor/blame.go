package monitor

import "time"

// A tally is what a sample's partitions should be using, and what is resident beyond that.
type tally struct {
	weight  int64 // the working sets of those that run
	held    int64 // the part of those that they have not given back
	excess  int64
	pending bool // something is charged but not yet touched, which hides others' excess
}

// learn explains a sample's resident memory.
func (m *Monitor) learn(s *sample) {
	t := tally{excess: s.grown + s.unseen - s.garbage - s.stacks - s.Used, pending: s.Loading}
	for _, e := range m.running {
		e.running = 0
	}
	affected := m.running
	m.running = nil
	for _, use := range s.uses {
		e, ws := m.estimates[use.Circuit], use.Circuit.WorkingSet
		e.running, m.running, m.ran[e] = int64(use.Partitions-use.Untaken), append(m.running, e), true
		t.excess, t.pending = t.excess+use.Pad, t.pending || use.Untaken > 0
		t.weight += e.running * ws
		t.held += use.Bytes - int64(use.Untaken)*ws
	}
	if m.trial != nil {
		m.conduct(s, t)
	}
	if t.weight > 0 {
		// What the program holds of its own can be no more than what the partitions leave.
		if !t.pending {
			m.stray = min(m.stray, max(t.excess+t.held, 0))
		}
		t.excess -= m.stray
		m.blame(s, t)
	} else {
		m.last = view{}
		if s.Partitions == 0 && !s.InFlux && s.Unreclaimed == 0 {
			m.setStray(max(t.excess, 0), s.Waiting == 0)
		}
	}

	owed := m.stray + min(s.stacks, s.grown)
	for _, e := range append(affected, m.running...) {
		e.apply()
		e.report()
	}
	for _, use := range s.uses {
		owed += max(int64(use.Partitions)*m.estimates[use.Circuit].measured()-use.Pad, 0)
	}
	m.unowned = max(owed, s.grown-s.garbage-s.Used)
}

// main returns the circuit that has the process to itself, but for a tenth, or nil.
func (m *Monitor) main(weight int64) *Estimate {
	for _, e := range m.running {
		if e.running > 0 && e.running*e.circuit.WorkingSet >= weight-weight/10 {
			return e
		}
	}
	return nil
}

// blame shares the excess among the running circuits.
func (m *Monitor) blame(s *sample, t tally) {
	main, residue, faint := m.main(t.weight), t.excess, noise(t.weight)
	var unknown int64 // the weight of the circuits not yet measured by themselves
	for _, e := range m.running {
		if !e.known {
			unknown += e.running * e.circuit.WorkingSet
		}
		residue -= e.running * e.alone
	}
	watched, level := m.spans(s, t, main == nil)
	for _, e := range m.running {
		if e.running == 0 {
			continue
		}
		e.crowd = max(e.crowd, e.running)
		e.watched, e.mixed = e.watched+watched, e.mixed || e != main
		if e.running*e.circuit.WorkingSet >= t.weight/8 {
			e.level += level // a smaller share could be far out, and the sum still level
		}
		if s.garbage <= faint {
			e.clearAt = s.at
		}
		if t.excess > faint {
			e.recent = max(e.recent, t.excess/e.running)
		}
		ws, blameless := e.circuit.WorkingSet, e.measured() == 0
		switch {
		case e == main && t.excess > faint && t.excess/e.running > e.alone:
			e.alone, e.peakCrowd = t.excess/e.running, e.running
		case main == nil && residue > faint && (!e.known || unknown == 0):
			among := unknown
			if among == 0 {
				among = t.weight
			}
			e.guess = max(e.guess, e.alone+int64(float64(residue)*float64(ws)/float64(among)))
			e.bound = max(e.bound, min(ws, e.alone+residue/e.running))
			e.peakCrowd = e.running
		}
		if blameless && e.measured() > 0 && !e.Cautious() && (!e.known || e == main) {
			e.doubt() // what a sum shows of an excess may be only a part
		}
	}
}

// A view is what a sample showed of running partitions: whether nothing hid
// their use, and whether that was level at their estimate.
type view struct {
	at             time.Duration
	watched, level bool
}

// spans returns for how much of the time since the last sample each of those held.
func (m *Monitor) spans(s *sample, t tally, mixed bool) (watched, level time.Duration) {
	under := t.held / 10 // memory that grows at an even pace crosses this in a tenth of its life
	if mixed {
		under = t.held / 100 // one circuit's thrift must not hide another's excess
	}
	// Partitions that have given most of their memory back say nothing of their peak.
	telling := !t.pending && s.garbage <= noise(t.weight) && t.held >= t.weight/2
	last, now := m.last, view{s.at, !t.pending, telling && -under <= t.excess && t.excess <= noise(t.weight)}
	m.last = now
	if last.watched && now.watched {
		watched = now.at - last.at
	}
	if last.level && now.level {
		level = watched
	}
	return watched, level
}

// setStray notes what is resident with nothing running. If that has grown, the
// partitions that ran meanwhile were blamed for it wrongly.
func (m *Monitor) setStray(stray int64, idle bool) {
	grown := stray - m.stray
	m.stray = stray
	for e := range m.ran {
		if e.peakCrowd > 0 && grown > 0 {
			lower := func(n int64) int64 {
				if n -= grown / e.peakCrowd; n*e.peakCrowd <= noise(e.circuit.WorkingSet*e.peakCrowd) {
					return 0
				}
				return n
			}
			e.alone, e.guess, e.bound = max(lower(e.alone), e.firm), lower(e.guess), lower(e.bound)
		}
		e.firm, e.peakCrowd = e.alone, 0
		// A neighbour that used less than its estimate may have hidden this circuit's excess,
		// and on an empty machine the next burst may be all its own.
		if idle && !e.known && !e.Cautious() && !e.found.hopeless() {
			e.settled.Store(false)
		}
		e.apply()
		e.report()
	}
	if idle {
		clear(m.ran)
	}
}
