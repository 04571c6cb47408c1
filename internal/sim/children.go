package sim

import "time"

// A recording has the peak of a partition's child processes, but not their way there. The
// replay has them grow evenly, and reads them this many times meanwhile.
const readings = 32

// killTime is about how long child processes take to go. Were it none, a run would start again in
// the room that it had just left, before the others had grown into it.
const killTime = 25 * time.Millisecond

// grow takes p's child processes from nothing to their peak, in the given time if nothing
// else runs. One more reading shows that they have stopped growing.
func (p *partition) grow(alone time.Duration) {
	m, n, grown := p.job.m, int64(0), int64(0)
	var read func()
	read = func() {
		if p.stage == over {
			return
		}
		step := p.work.Peak - p.work.Peak/readings*max(readings-n, 0) - grown
		p.use(p.uses + step)
		n++
		grown += step
		if n <= readings+1 {
			m.clock.After(Clamp(float64(alone/readings)*Slowdown(m.s.Contention, m.cpu.tasks.Len())), read)
		}
	}
	read()
}
