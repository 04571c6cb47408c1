package admit

import (
	"github.com/headroom-go/headroom/budget"
	"github.com/headroom-go/headroom/internal/engine"
)

// maxJobs is how many running jobs, and how many waiting ones, a Status lists.
const maxJobs = 100

// JobStatus is an unfinished job at one moment.
type JobStatus struct {
	ID       string          `json:"id"`
	Circuit  string          `json:"circuit_id"`
	Tenant   string          `json:"tenant,omitempty"`
	Priority budget.Priority `json:"priority"`
	State    string          `json:"state"` // "running" while it has a partition, or else "waiting"
	// Reason and Why say what its next partition waits for, as those of a [Head] do. They are empty once it has had them all.
	Reason     string  `json:"reason,omitempty"`
	Why        string  `json:"why,omitempty"`
	WaitedSecs float64 `json:"waited_secs"` // until its first partition started, or so far
	// DeadlineSecs is the time left until its Deadline, which is negative once that has passed. It is nil if it has none.
	DeadlineSecs *float64 `json:"deadline_secs,omitempty"`

	Partitions        int   `json:"partitions"`
	PartitionsRunning int   `json:"partitions_running"`
	PartitionsDone    int   `json:"partitions_done"`
	HeldBytes         int64 `json:"held_bytes"` // charged for those that run
}

// FindJobs returns the unfinished jobs that have the given ID, oldest first. It finds no job whose ID is empty.
func (c *Controller) FindJobs(id string) []JobStatus { return describeJobs(c.engine.Find(id)) }

func describeJobs(jobs []engine.Progress) []JobStatus {
	described := make([]JobStatus, len(jobs))
	for i, j := range jobs {
		s := JobStatus{
			ID: j.ID, Circuit: j.Circuit.ID, Tenant: j.Tenant, Priority: budget.Priority(j.Priority), State: "waiting",
			Reason: string(j.Reason), Why: explain(j.Reason, j.Circuit, j.Awaited), WaitedSecs: j.Waited.Seconds(),
			Partitions: j.Partitions, PartitionsRunning: j.Running, PartitionsDone: j.Done, HeldBytes: j.Held,
		}
		if j.Running > 0 {
			s.State = "running"
		}
		if j.HasDeadline {
			left := j.TimeLeft.Seconds()
			s.DeadlineSecs = &left
		}
		described[i] = s
	}
	return described
}
