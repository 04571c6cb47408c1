package cuzklog

import (
	"cmp"
	"slices"
	"time"
)

// stepSize tells a step of the wall clock from the jitter between two lines.
const stepSize = time.Second

// An anchor is a stdout event whose time on the daemon's own clock is known.
type anchor struct {
	index  int
	offset time.Duration // wall time less daemon time
}

// joinClocks moves stdout's events to the clock of stderr's, starts that clock at 0
// and sorts stderr. Stdout keeps the file's order.
func (c *capture) joinClocks() {
	c.undoStepsBack()
	sortByTime(c.stderr)

	anchors := c.anchors()
	next := 0 // the first anchor not before event i
	var floor time.Duration
	for i := range c.stdout {
		e := &c.stdout[i]
		for next < len(anchors) && anchors[next].index < i {
			next++
		}
		a := anchors[min(next, len(anchors)-1)]
		// If the wall clock stepped between two anchors, the event belongs with the
		// later one unless that would put it before the earlier.
		if 0 < next && next < len(anchors) && a.index != i {
			if before := anchors[next-1]; (a.offset-before.offset).Abs() < stepSize || e.at-a.offset < floor {
				a = before
			}
		}
		e.at -= a.offset
		if a.index == i {
			floor = e.at
		}
	}
	c.startAtZero()
}

func sortByTime(events []event) {
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
}

// undoStepsBack keeps wall time from running backwards. A step forwards looks like
// idleness, and only an anchor can reveal it.
func (c *capture) undoStepsBack() {
	const century = 100 * 365 * 24 * time.Hour
	var shift, previous time.Duration
	for i := range c.stdout {
		e := &c.stdout[i]
		if e.at < previous-stepSize {
			shift = min(shift+previous-e.at, century)
		}
		previous = e.at
		e.at += shift
	}
}

// anchors returns at least one anchor, unless stdout is empty. The engine's start is
// one. So is each end of a phase that both streams report, and those also serve when
// the capture begins in mid-run or the wall clock has stepped.
func (c *capture) anchors() []anchor {
	if len(c.stdout) == 0 {
		return nil
	}
	type twin struct{ name, partition, tookMS int32 }
	twinOf := func(e event) twin {
		if e.partition == whole {
			e.name = anonymous
		}
		return twin{e.name, e.partition, e.tookMS}
	}
	ends := map[twin]time.Duration{}
	for _, e := range c.stderr {
		if e.kind != synthEnd {
			continue
		}
		if _, repeated := ends[twinOf(e)]; repeated {
			e.at = Unknown
		}
		ends[twinOf(e)] = e.at
	}

	var anchors []anchor
	for i, e := range c.stdout {
		if e.kind == engineStart {
			anchors = append(anchors, anchor{i, e.at})
		} else if at, ok := ends[twinOf(e)]; e.kind == synthEnd && ok && at != Unknown {
			anchors = append(anchors, anchor{i, e.at - at})
		}
	}
	if len(anchors) > 0 {
		return anchors
	}
	if len(c.stderr) == 0 {
		return []anchor{{0, c.stdout[0].at}}
	}
	// Failing those, the first TIMELINE line came just after the line above it.
	first := c.stderr[0]
	i, _ := slices.BinarySearchFunc(c.stdout, first.line, func(e event, line int32) int { return cmp.Compare(e.line, line) })
	i = max(i-1, 0)
	return []anchor{{i, c.stdout[i].at - first.at}}
}

// startAtZero drops the time before a capture that begins in mid-run.
func (c *capture) startAtZero() {
	streams := [][]event{c.stdout, c.stderr}
	origin := time.Duration(0)
	if !c.engineStarted {
		origin = time.Duration(1<<63 - 1)
		for _, events := range streams {
			for _, e := range events {
				origin = min(origin, e.at-e.took())
			}
		}
	}
	for _, events := range streams {
		for i := range events {
			events[i].at = max(events[i].at-origin, 0)
		}
	}
}
