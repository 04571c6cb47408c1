package admit_test

import (
	"fmt"
	"testing"
	"time"

	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestFindJobsFollowsEachJobWithAnIDUntilItEnds(t *testing.T) {
	seats(t, 1, func(t *testing.T, d *daemon) {
		d.hangLoads("b SRS")
		d.boot()
		found := func(want ...string) {
			t.Helper()
			got := []string{}
			for _, j := range d.FindJobs("twin") {
				got = append(got, fmt.Sprintf("%s %s %s(%s) %d+%d/%d after %vs",
					j.Circuit, j.Tenant, j.State, j.Reason, j.PartitionsDone, j.PartitionsRunning, j.Partitions, j.WaitedSecs))
			}
			lt.Equal(t, "found", fmt.Sprintf("%q", got), fmt.Sprintf("%q", want))
		}
		loading := d.queue(1, order{id: "twin", circuit: "b", tenant: "x"})[0]
		d.queue(2, order{id: "twin", circuit: "a", tenant: "y", partitions: 2, length: 10 * time.Second})
		lt.Pass(5 * time.Second)
		found("b x waiting(load) 0+0/1 after 5s", "a y running(slot) 0+1/2 after 0s", "a y waiting(behind) 0+0/2 after 5s")
		lt.Pass(10 * time.Second)
		found("b x waiting(load) 0+0/1 after 15s", "a y running() 1+1/2 after 0s", "a y waiting(slot) 0+0/2 after 15s")
		loading.cancel()
		lt.Pass(10 * time.Second)
		found("a y running(slot) 0+1/2 after 20s")
		lt.Pass(time.Minute)
		found()
	})
}

func TestStatusListsTheRunningJobsAndTheFirstWaitingOnesInOrder(t *testing.T) {
	seats(t, 2, func(t *testing.T, d *daemon) {
		d.boot()
		d.queue(1, order{id: "runs", circuit: "a", partitions: 3, length: forever})
		for i := range 150 {
			d.queue(1, order{id: fmt.Sprint(i), circuit: "a"})
		}
		d.queue(1, order{id: "modest", circuit: "a", tenant: "modest", due: time.Hour})
		d.queue(1, order{id: "urgent", circuit: "a", priority: high})
		jobs := d.Status().Jobs
		lt.Equal(t, "jobs listed", len(jobs), 101)
		for i, id := range []string{"runs", "urgent", "modest", "0", "1"} {
			lt.Equal(t, fmt.Sprint("job ", i), jobs[i].ID, id)
		}
		lt.Equal(t, "time left", *jobs[2].DeadlineSecs, 3600)
		lt.Equal(t, "a job beyond the list", d.FindJobs("149")[0].State, "waiting")
	})
}
