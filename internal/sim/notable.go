package sim

import (
	"cmp"
	"slices"
	"time"
)

// The most jobs that a Notable lists.
const (
	mostLate    = 1000
	mostWaiting = 10
)

// Notable is the jobs of a run that fared worst.
type Notable struct {
	Late    []JobResult // those that missed a deadline: the latest first, and then the rejected
	Waiting []JobResult // those that waited longest, the longest first
}

// A JobResult is what happened to one job.
type JobResult struct {
	Index         int           // in Scenario.Jobs
	Arrived       time.Duration // later than in the scenario, if it waited for a restart
	Wait, Latency time.Duration // as in CircuitResult
	Allowed       time.Duration // by its deadline, if it has one
	HasDeadline   bool
	Refusal       error // why it was rejected, if it was
}

// lateness is 0 for a job that was rejected.
func (j JobResult) lateness() time.Duration {
	if j.Refusal != nil {
		return 0
	}
	return j.Latency - j.Allowed
}

func (j JobResult) wait() time.Duration { return j.Wait }

func (n *Notable) add(j JobResult, missed bool) {
	if missed {
		n.Late = keepWorst(n.Late, j, JobResult.lateness, mostLate)
	}
	if j.Wait > 0 {
		n.Waiting = keepWorst(n.Waiting, j, JobResult.wait, mostWaiting)
	}
}

// keepWorst puts j in its place in a list that has at most limit jobs, in falling order of a measure.
func keepWorst(list []JobResult, j JobResult, measure func(JobResult) time.Duration, limit int) []JobResult {
	i, _ := slices.BinarySearchFunc(list, j, func(a, b JobResult) int {
		return cmp.Or(cmp.Compare(measure(b), measure(a)), cmp.Compare(a.Index, b.Index))
	})
	list = slices.Insert(list, i, j)
	return list[:min(len(list), limit)]
}
