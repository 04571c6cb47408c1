package workload

import (
	"os"
	"strings"
	"testing"
	"time"

	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestVersion1WithTenantsAndDeadlinesStaysReadable(t *testing.T) {
	data, err := os.ReadFile("../../trace/testdata/v1-tenants.jsonl")
	lt.Is(t, err, nil)
	got := mustRead(t, string(data))
	lt.Equal(t, "warnings", len(got.Warnings), 0)
	lt.Equal(t, "unload_after", got.Settings.UnloadAfter, time.Minute)
	lt.Equal(t, "max_queued_jobs", got.Settings.MaxQueuedJobs, 8)
	lt.Equal(t, "keep_loaded", got.Circuits[0].KeepLoaded, true)
	lt.Equal(t, "the tenant", got.Jobs[0].Tenant, "acme")
	lt.Equal(t, "the deadline", got.Jobs[0].Deadline, 10001*time.Millisecond)
}

func TestACommandsTenantAndDeadlineAreReportedAsIgnored(t *testing.T) {
	_, ignored, err := ReadCommands(strings.NewReader(`{"argv":["true"],"tenant":"acme","deadline_ms":5}`))
	lt.Is(t, err, nil)
	lt.Equal(t, "ignored keys", strings.Join(ignored, " "), "job.deadline_ms job.tenant")
}
