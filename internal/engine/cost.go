package engine

import (
	"math"
	"slices"
	"time"
)

// A partition's cost is its share of the machine's time: its run time, each moment divided by how many ran.
// Costs add up whether memory or the cores are the limit, so the work ahead of a job gives
// its wait, with no setting for how many run at once.

// costReadings is how many of a circuit's last partitions its cost is taken from.
const costReadings = 8

// mostWork is far beyond any deadline that matters, and small enough to be summed over every lane.
const mostWork = math.MaxInt64 >> 14

// recent keeps the last few readings, so that none is believed for ever.
type recent[T time.Duration | float64] struct {
	readings [costReadings]T
	count    int // of readings so far
	largest  T
}

func (r *recent[T]) all() []T { return r.readings[:min(r.count, costReadings)] }

func (r *recent[T]) add(reading T) {
	r.readings[r.count%costReadings] = reading
	r.count++
	r.largest = slices.Max(r.all())
}

// A meter measures costs.
type meter struct {
	share  time.Duration // the cost so far of a partition that had always run
	readAt time.Duration
	crowds recent[float64] // how many ran at once, on average, during a partition
}

// cost is what is known of a circuit's partitions.
type cost struct {
	costs, runTimes recent[time.Duration]
	mean            time.Duration // 0 until there is a reading
}

// metered is a partition's part of that.
type metered struct {
	shareAtStart time.Duration
	cost, ran    time.Duration // once it is freed
}

// readMeter returns the meter's share. It is called before each change in how many partitions have started.
func (e *Engine) readMeter() time.Duration {
	m, now := &e.meter, e.tx.Now()
	if e.running.started > 0 {
		m.share += (now - m.readAt) / time.Duration(e.running.started)
	}
	m.readAt = now
	return m.share
}

func (p *Partition) startMeter() { p.shareAtStart = p.engine.readMeter() }

func (p *Partition) stopMeter() {
	p.cost = p.engine.readMeter() - p.shareAtStart
	p.ran = p.engine.tx.Now() - p.Started
}

// learnCost takes a reading from a partition that has its outcome and has been freed. One that did not
// end well says only that the work costs at least so much. That must count, or a server whose
// every proof is cancelled at its client's timeout would never learn to start fewer.
func (p *Partition) learnCost() {
	e, c := p.engine, p.job.Circuit
	if p.cost == 0 || p.outcome != Done && p.cost <= c.cost.mean {
		return
	}
	e.meter.crowds.add(float64(p.ran) / float64(p.cost))
	c.cost.add(p.cost, p.ran)
	for i := range c.lanes {
		if ln := &c.lanes[i]; ln.waiting > 0 {
			e.countWork(ln)
		}
	}
}

// add makes the mean that of the last readings without the largest, so that one slow run refuses no job.
func (c *cost) add(reading, ran time.Duration) {
	c.costs.add(reading)
	c.runTimes.add(ran)
	last := c.costs.all()
	if len(last) == 1 {
		c.mean = reading
		return
	}
	var sum time.Duration
	for _, r := range last {
		sum += r
	}
	c.mean = (sum - c.costs.largest) / time.Duration(len(last)-1)
}

// doubt has the next reading replace the others.
func (c *cost) doubt() {
	c.costs.count = 0
	c.runTimes.count = 0
}

// of is the cost of so many partitions.
func (c *cost) of(partitions int) time.Duration {
	return time.Duration(min(float64(c.mean)*float64(max(partitions, 0)), mostWork))
}

// countWork keeps a level's sum of the work that waits in step with one of its lanes.
func (e *Engine) countWork(ln *lane) {
	var work time.Duration
	if e.countsAsWork(ln) {
		work = ln.circuit.cost.of(ln.waiting)
	}
	e.level(ln.priority).work += work - ln.work
	ln.work = work
}

// countsAsWork is false for a lane that waits for a load or backs off, since that blocks no one.
func (e *Engine) countsAsWork(ln *lane) bool {
	return ln.waiting > 0 && e.awaited(ln) == nil && !ln.backsOff(ln.jobs.Min())
}

// timeLeft is how long a partition of c that has cost and run so much will yet take, as one of crowd that run.
//
// Where the cores are the limit, that grows with the crowd. Where memory is, it does not, and a cost that was
// measured on a quiet machine would keep it quiet. So no run is expected to be longer than the last few,
// as long as the crowd is at most one more than has lately been measured.
func (e *Engine) timeLeft(c *Circuit, spent, ran time.Duration, crowd int) time.Duration {
	left := time.Duration(min(float64(c.cost.mean-spent)*float64(crowd), mostWork))
	if float64(crowd) <= math.Round(e.meter.crowds.largest)+1 {
		left = min(left, c.cost.runTimes.largest-ran)
	}
	return max(left, 0)
}
