package engine

import "math"

// A Correction says what a circuit's partitions take beyond their working set, in fractions of it.
type Correction struct {
	Measured float64 // what they were seen to use
	Charged  float64 // what they are charged for that
	Pad      float64 // what must stay free beside the charge while they run, in case they use more
}

func scale(n int64, by float64) int64 { return int64(min(math.Round(float64(n)*by), 1<<61)) }

// Correct changes what c's partitions are charged. Those that run take a lower charge at once,
// and a higher one as a pad, since there may be no room to charge it.
func (e *Engine) Correct(c *Circuit, to Correction) {
	defer e.Lock().Unlock()
	c.correction = to
	for _, p := range c.partitions.Values() {
		// What is known of the partition itself goes before what is known of its circuit.
		if !p.Alone && p.Stops == 0 && !c.watched.Has(&p.inWatched) {
			p.adjust(0, min(scale(p.workingSet, to.Charged)-p.excess, 0))
		}
		p.repad()
	}
	e.refile(c) // the room kept for its jobs follows
}

func (p *Partition) repad() {
	c := p.job.Circuit.correction
	if p.job.unpadded() {
		c.Pad = 0
	}
	p.setPad(max(scale(p.workingSet, c.Charged)+scale(p.workingSet, c.Pad)-p.excess, 0))
}

func (p *Partition) setPad(n int64) {
	p.engine.running.pads += n - p.pad
	p.job.lane().pads += n - p.pad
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
