package admit_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/admit"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// BenchmarkAmongTenants times three calls beside ten jobs of ten tenants, and beside 100,000 jobs of 10,000.
// Each call is about a tenant or a job drawn at random, so that it does not find its path in the cache.
func BenchmarkAmongTenants(b *testing.B) {
	for _, jobs := range []int{10, 100_000} {
		c := openScaled(b, b.TempDir(), 1, 2, false)
		first, err := c.Submit(admit.Job{Circuit: "0"})
		lt.Is(b, err, nil)
		g, err := first.Next(b.Context())
		lt.Is(b, err, nil)
		time.Sleep(100 * time.Millisecond) // That is the circuit's cost from now on.
		g.Release()

		queued := make([]admit.Job, jobs)
		for i := range queued {
			queued[i] = admit.Job{ID: fmt.Sprint("job-", i), Circuit: "0", Tenant: fmt.Sprint("tenant-", i%10_000)}
			_, err := c.Submit(queued[i])
			lt.Is(b, err, nil)
		}
		// A caller has its request at hand, so the requests are copied in the order in which they are made.
		requests := make([]admit.Job, 100_000)
		for i := range requests {
			job := queued[rand.IntN(jobs)]
			requests[i] = admit.Job{ID: strings.Clone(job.ID), Circuit: "0", Tenant: strings.Clone(job.Tenant)}
		}
		run := func(name string, call func(admit.Job)) {
			b.Run(fmt.Sprintf("%s/jobs=%d", name, jobs), func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					call(requests[i%len(requests)])
				}
			})
		}
		submit := func(job admit.Job) {
			h, err := c.Submit(job)
			if err != nil {
				b.Fatal(err)
			}
			h.Cancel()
		}
		run("submit", submit)
		run("estimate", func(job admit.Job) {
			job.Deadline = time.Now().Add(24 * time.Hour)
			submit(job)
		})
		run("find", func(job admit.Job) {
			if len(c.FindJobs(job.ID)) != 1 {
				b.Fatal("not found")
			}
		})
		lt.Is(b, c.Close(), nil)
	}
}
