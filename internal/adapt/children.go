package adapt

import (
	"slices"
	"time"

	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
)

// mostPeaks is how many partitions' child processes a circuit is judged by.
const mostPeaks = 32

// leaveOutWatched makes the partitions whose child processes are measured look like any other
// charge that is resident, so that what they use is blamed on no circuit but their own.
// It returns when the next sample is due: with no other work, only the host is left to follow.
func (s *Sample) leaveOutWatched() (next time.Duration) {
	w := s.Watched
	s.Resident, s.PartitionBytes, s.Started = s.Resident+w.Charged, s.PartitionBytes-w.Charged, s.Started-w.Partitions
	if s.Watched = (engine.Watched{}); w.Partitions > 0 && w.Partitions == s.Partitions {
		return Idle / 2
	}
	return Busy
}

// ChildrenUsed learns from the peak of one partition's child processes. Its job had the given working
// set of its own, or 0. That is exact, so it is believed at once, and sizes an unsized circuit with
// no need to run alone. A partition that failed may have stopped short, so it can only raise the charge.
func (e *Estimate) ChildrenUsed(peak, jobsWorkingSet int64, endedWell bool) {
	if jobsWorkingSet > 0 {
		peak = int64(min(float64(peak)/float64(jobsWorkingSet)*float64(e.workingSet), 1<<60))
	}
	if !endedWell && peak <= e.childrensPeak() || jobsWorkingSet > 0 && e.workingSet == 0 {
		return
	}
	if e.peaks = append(e.peaks, peak); len(e.peaks) > mostPeaks {
		e.peaks = e.peaks[1:]
	}
	if !endedWell {
		return
	}
	if e.workingSet == 0 {
		e.workingSet = max(e.Size(), peak, size.MiB)
	}
	if e.state == Unmeasured {
		e.state = Trusted
	}
}

func (e *Estimate) childrensPeak() int64 {
	if len(e.peaks) == 0 {
		return 0
	}
	return slices.Max(e.peaks)
}

// withChildren raises c to the largest recent peak.
func (e *Estimate) withChildren(c engine.Correction) engine.Correction {
	if peak := e.childrensPeak(); e.workingSet > 0 && peak > e.workingSet {
		excess := float64(peak-e.workingSet) / float64(e.workingSet)
		c.Pad = max(c.Pad-max(excess-c.Charged, 0), 0)
		c.Measured, c.Charged = max(c.Measured, excess), max(c.Charged, excess)
	}
	return c
}
