package scenario_test

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/size"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func replayText(t *testing.T, text string) (*sim.Scenario, *sim.Result, *workload.Trace) {
	t.Helper()
	read, err := workload.Read(strings.NewReader(text), "trace")
	lt.Is(t, err, nil)
	s, err := scenario.Build(read, nil, scenario.Flags{})
	lt.Is(t, err, nil)
	r, err := sim.Run(s, sim.Watch{})
	lt.Is(t, err, nil)
	return s, r, read
}

// recordOverload has one tenant flood a machine that runs one proof a second, beside a modest one.
func recordOverload(t *testing.T) (recording string, counts admit.JobCounts) {
	cfg := admit.EmptyConfig()
	cfg.TotalBudget = 20 * size.MiB
	cfg.Adaptive = false
	cfg.UnloadAfter = time.Hour
	cfg.MaxQueuedJobs = 500
	key := filepath.Join(t.TempDir(), "key")
	lt.Is(t, os.WriteFile(key, nil, 0o600), nil)
	cfg.Circuits["a"] = admit.Circuit{SRSFile: key, SRSMemory: size.MiB, WorkingSet: 10 * size.MiB, Partitions: 1, KeepLoaded: true}
	var out bytes.Buffer
	synctest.Test(t, func(t *testing.T) {
		loader := &admit.Loader[int]{Load: func(context.Context, admit.File) (int, error) { return 0, nil }}
		c, err := admit.Open(cfg, admit.WithTrace(&out), admit.WithSRSLoader(loader), admit.WithLogger(slog.New(slog.DiscardHandler)))
		lt.Is(t, err, nil)
		var jobs sync.WaitGroup
		for i := range 40 {
			job := admit.Job{Circuit: "a", Tenant: "flood", Deadline: time.Now().Add(5 * time.Second)}
			if i%10 == 9 {
				job.Tenant = "modest"
			}
			jobs.Go(func() {
				_ = c.Run(t.Context(), job, func(context.Context, *admit.Grant) error { // The status counts the refusals.
					time.Sleep(time.Second)
					return nil
				})
			})
			time.Sleep(317 * time.Millisecond)
		}
		jobs.Wait()
		counts = c.Status().Circuits[0].Jobs
		lt.Is(t, c.Close(), nil)
	})
	return out.String(), counts
}

func TestAReplayRefusesAsManyAsItsRecordingDid(t *testing.T) {
	recording, counts := recordOverload(t)
	lt.Equal(t, "refusals in the recording", int64(strings.Count(recording, `"outcome":"refused"`)), counts.TooLate)
	s, r, _ := replayText(t, recording)
	lt.Equal(t, "jobs done and too late", [...]int{r.Completed, r.TooLate}, [...]int{int(counts.Done), int(counts.TooLate)})
	lt.Equal(t, "most were too late", r.TooLate > r.Completed, true)
	lt.Equal(t, "missed", r.Missed, r.TooLate)
	lt.Equal(t, "the settings came along", s.UnloadAfter == time.Hour && s.MaxJobs == 500 && s.Circuits[0].KeepLoaded, true)
}

func TestJobLinesGiveTenantsTheirTurns(t *testing.T) {
	const flood = `{"type":"job","circuit":"porep-32g","at_ms":0,"tenant":"flood"}` + "\n"
	for tenant, missed := range map[string]int{"flood": 1, "modest": 0} {
		last := `{"type":"job","circuit":"porep-32g","at_ms":300000,"deadline_ms":700000,"tenant":"` + tenant + `"}`
		_, r, _ := replayText(t, strings.Repeat(flood, 50)+last)
		lt.Equal(t, "refused as a job of "+tenant, r.TooLate, missed)
		lt.Equal(t, "missed as a job of "+tenant, r.Missed, missed)
	}
}

func TestADeadlineThatLooksLikeATimeoutDrawsAWarning(t *testing.T) {
	_, r, read := replayText(t, `{"type":"job","circuit":"porep-32g","at_ms":60000,"deadline_ms":10000}`)
	lt.Equal(t, "refused", r.TooLate, 1)
	lt.Equal(t, "warned", strings.Contains(strings.Join(read.Warnings, ""), "both count from the start"), true)
}

func TestADeadlineInALaterRunCountsFromThatRun(t *testing.T) {
	const run = `{"type":"header","version":1}` + "\n" + `{"type":"job","circuit":"porep-32g","at_ms":1000,"deadline_ms":900000}` + "\n"
	_, _, read := replayText(t, run+run)
	lt.Equal(t, "the second job's time", read.Jobs[1].Deadline-read.Jobs[1].At, 899*time.Second)
}
