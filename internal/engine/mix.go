package engine

import (
	"math"
	"slices"

	"github.com/headroom-go/headroom/internal/ledger"
)

// mixSize bounds the circuits that are weighed at once, since every combination of their roles is tried.
const mixSize = 4

// A role is what a mix does with one of its circuits.
type role uint8

const (
	runs           role = iota // beside the others that do, with its PCE if it would use that alone
	runsWithoutPCE             // to leave them room, or to save the load
	waits                      // for a stretch of its own
)

// A mix is the circuits that keep arriving at one priority, and the fastest way to serve them.
//
// Circuits that do not fit side by side would evict each other at every job, and those that barely do
// would leave no room for partitions. One rule decides about both, and about their PCEs: each
// circuit gets the role with which a round of everyone's work, switches included, takes the least time.
type mix struct {
	members []member // the first leads, and never waits
	roles   [mixSize]role
	room    float64 // for partitions, beside the files of those that run
	forecast
}

func (m *mix) index(c *Circuit) int {
	return slices.IndexFunc(m.members, func(o member) bool { return o.circuit == c })
}

// role is ln's in the last plan of its priority.
func (e *Engine) role(ln *lane) role {
	m := &e.level(ln.priority).mix
	if i := m.index(ln.circuit); i >= 0 {
		return m.roles[i]
	}
	return runs
}

// planMix gives roles to lead, to head, and to those of the last plans that have jobs or are expected back.
// More urgent circuits count too, though only for what is to become of their files.
func (e *Engine) planMix(lead, head *lane) {
	lanes := append(make([]*lane, 0, 2+mixSize), lead, head)
	for p := lead.priority; p < ledger.Critical; p++ {
		last := e.level(p).mix.members
		for i := range last {
			if ln := last[i].lane; ln.priority == lead.priority && ln.jobs.Len() > 0 || e.usedLately(ln.circuit) {
				lanes = append(lanes, ln)
			}
		}
	}
	lv := e.level(lead.priority)
	m := &lv.mix
	*m = mix{members: m.members[:0]}
	for _, ln := range lanes {
		if len(m.members) < mixSize && m.index(ln.circuit) < 0 {
			m.members = append(m.members, member{lane: ln})
		}
	}
	if len(m.members) == 1 {
		return
	}
	m.forecast = e.forecast(lv)
	s := search{engine: e, mix: m, least: math.Inf(1)}
	m.roles = [...]role{runs, waits, waits, waits} // in case no roles leave room for a partition
	s.try([mixSize]role{}, 0)
}

func (e *Engine) usedLately(c *Circuit) bool {
	srs := c.values[SRS]
	return srs.State().Usable() && e.tx.Idle(&srs.Entry) < e.settings.MinIdle
}

// A search finds a mix's best roles. Of equal ones it keeps the first, so nothing waits or loses its PCE for no gain.
type search struct {
	engine *Engine
	*mix
	least float64
}

// try weighs every combination of roles for the members from i on.
func (s *search) try(roles [mixSize]role, i int) {
	if i == len(s.members) {
		if seconds, left := s.weigh(roles); seconds < s.least {
			s.least, s.roles, s.room = seconds, roles, left
		}
		return
	}
	s.try(roles, i+1)
	if roles[i] = runsWithoutPCE; s.timed && s.members[i].usesPCE && s.engine.settings.Mode == Auto {
		s.try(roles, i+1)
	}
	if roles[i] = waits; i > 0 {
		s.try(roles, i+1)
	}
}

// weigh returns how long a round takes in the given roles, and the room that they leave for partitions.
func (s *search) weigh(roles [mixSize]role) (seconds, left float64) {
	left, switches := s.bytes, slices.Contains(roles[:], waits)
	for i := range s.members {
		if roles[i] != waits {
			left -= s.members[i].fileBytes(roles[i] == runs)
		}
	}
	for i := range s.members {
		o, pce := &s.members[i], roles[i] != runsWithoutPCE
		if switches {
			seconds += o.switchTime(pce)
		}
		if roles[i] == waits {
			seconds += o.alone
			continue
		}
		// Counting what must be loaded first keeps a close call from flipping. A lone job
		// bears only a share of that, or a load that pays over several would never be made.
		first := o.absentTime(pce)
		if !s.backlog {
			first /= stretchFactor
		}
		seconds += first + s.engine.workTime(o, pce, left)
	}
	return seconds, left
}
