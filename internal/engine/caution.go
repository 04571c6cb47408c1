package engine

import "math"

// A Correction says what partitions take beyond their stated working set, in fractions of it.
type Correction struct {
	Measured float64 // what they were seen to use
	Charged  float64 // what they are charged for that
	Outlier  float64 // the part of Charged that one reading shows, which work that can be stopped is let off
	Pad      float64 // what must stay free beside the charge while they run, in case they use more
	// UpTo, if positive, is the small working set at which the excess was seen. That may be an overhead, so a larger one gets no more.
	UpTo int64
}

// Of is the given fraction of a working set, as far as an excess scales with it.
func (c Correction) Of(workingSet int64, fraction float64) int64 {
	if c.UpTo > 0 {
		workingSet = min(workingSet, c.UpTo)
	}
	return scale(workingSet, fraction)
}

// Excess is what follows from a partition of s that stated one size and used another. Only Measured and UpTo are set.
func (s *Spec) Excess(stated, used int64) Correction {
	c := Correction{Measured: float64(max(used-stated, 0)) / float64(stated)}
	if stated < s.WorkingSet || s.WorkingSet == Unsized {
		c.UpTo = stated
	}
	return c
}

func scale(n int64, by float64) int64 { return int64(min(math.Round(float64(n)*by), 1<<61)) }

// caution returns the excess and the pad of a partition with a stated working set. The job may be nil.
func (c *Circuit) caution(workingSet int64, j *Job) (excess, pad int64) {
	by := c.correction
	if j != nil && j.Preemptible {
		by.Charged -= by.Outlier
	}
	if j != nil && j.unpadded() {
		by.Pad = 0
	}
	return by.Of(workingSet, by.Charged), scale(workingSet, by.Pad)
}

// Correct changes what c's partitions are charged. Those that run take a lower charge at once,
// and a higher one as a pad, since there may be no room to charge it.
func (e *Engine) Correct(c *Circuit, to Correction) {
	defer e.Lock().Unlock()
	c.correction = to
	for _, p := range c.partitions.Values() {
		// What is known of the partition itself goes before what is known of its circuit.
		if !p.Measured && p.Stops == 0 && !c.watched.Has(&p.inWatched) {
			excess, _ := c.caution(p.workingSet, p.job)
			p.adjust(0, min(excess-p.excess, 0))
		}
		p.repad()
	}
	e.refile(c) // The room that is kept for its jobs follows.
}

func (p *Partition) repad() {
	if !p.Measured {
		excess, pad := p.job.Circuit.caution(p.workingSet, p.job)
		p.setPad(max(excess+pad-p.excess, 0))
	}
}

func (p *Partition) setPad(n int64) {
	p.engine.running.pads += n - p.pad
	p.job.lane().pads += n - p.pad
	if !p.critical() {
		p.engine.running.ordinaryPads += n - p.pad
	}
	p.pad = n
}

// host is what the machine allows for now.
type host struct {
	ceiling int64 // less a margin
	limit   int64 // with no margin; at least ceiling
}

// Squeeze sets how far usage may rise for now: to ceiling, or to limit if the machine would
// otherwise stand idle. Unlike Resize it refuses no one, and critical work ignores it.
func (e *Engine) Squeeze(ceiling, limit int64) {
	defer e.Lock().Unlock()
	e.host = host{max(ceiling, 0), max(limit, ceiling, 0)}
	e.tx.SetCeiling(ceiling)
}
