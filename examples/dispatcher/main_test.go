package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/fixture"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
	"github.com/headroom-go/headroom/internal/testkit/synth"
)

// field returns what follows a label in the summary.
func field(t *testing.T, summary, label string) string {
	t.Helper()
	m := regexp.MustCompile(`(?m)^` + label + ` +(.*)$`).FindStringSubmatch(summary)
	if m == nil {
		t.Fatalf("no %q in:\n%s", label, summary)
	}
	return m[1]
}

func TestEveryJobFinishesWithEvictionsWithinTheBudgetPlus24MiB(t *testing.T) {
	params := filepath.Join(t.TempDir(), "my.params")
	if os.Getenv("HEADROOM_SAMPLES") != "" {
		params = fixture.Sample(t, "sapling-output.params")
	} else if err := synth.WriteSRS(params, 3*size.MiB); err != nil {
		t.Fatal(err)
	}
	// Built apart, so that the race detector's memory is not measured.
	cmd := exec.Command("go", "run", "-race=false", ".", "-params", params)
	var progress strings.Builder
	cmd.Stderr = &progress
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &progress)
	}
	summary := string(out)
	if !strings.HasPrefix(field(t, summary, "jobs done"), "14 of 14 ") || field(t, summary, "evictions") == "0" {
		t.Error(summary)
	}
	if !strings.HasSuffix(field(t, summary, "try-locks"), " missed") {
		t.Error(summary)
	}
	limits := map[string]int64{"ledger peak": 512 * size.MiB}
	if runtime.GOOS == "linux" {
		limits["peak RSS"] = 536 * size.MiB
	}
	for label, most := range limits {
		if got, err := size.Parse(field(t, summary, label)); err != nil || got > most || got < most/2 {
			t.Errorf("%s: %v\n%s", label, err, summary)
		}
	}
}

func TestTheGuardedSRSMissesItsTryLockUntilItsProofIsVerified(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key.params")
	lt.Is(t, synth.WriteSRS(path, size.MiB), nil)
	synctest.Test(t, func(t *testing.T) {
		var guarded guardedSRS
		loader := guarded.loader()
		key, err := loader.Load(t.Context(), admit.File{Path: path})
		lt.Is(t, err, nil)
		guarded.verifyLater(key)
		lt.Equal(t, "closed meanwhile", loader.TryClose(key), false)
		lt.Pass(verifyTime)
		lt.Equal(t, "closed afterwards", loader.TryClose(key), true)
	})
}

func TestJobsThatCanNeverFitAreExplainedAndTheRestRun(t *testing.T) {
	var stdout, stderr strings.Builder
	status := run(t.Context(), []string{"-scale", "4096", "-budget", "8MiB", "-jobs", "4"}, &stdout, &stderr)
	if status != 1 || !strings.HasPrefix(field(t, stdout.String(), "jobs done"), "1 of 4 ") ||
		!strings.Contains(stderr.String(), "the smallest budget that would do is 15MiB") {
		t.Errorf("status %d\n%s%s", status, &stdout, &stderr)
	}
}

func TestBadFlagsNameTheCause(t *testing.T) {
	for args, want := range map[string]struct {
		status int
		text   string
	}{
		"-budget 1,5GiB":  {2, "1,5GiB"},
		"-budget 400":     {2, "unit"},
		"-overuse NaN":    {2, "from 1 to 16"},
		"-jobs -1":        {2, "-jobs"},
		"stray":           {2, "stray"},
		"-params absent":  {1, "absent"},
		"-params main.go": {1, "main.go"},
	} {
		var stdout, stderr strings.Builder
		if status := run(t.Context(), strings.Fields(args), &stdout, &stderr); status != want.status || !strings.Contains(stderr.String(), want.text) {
			t.Errorf("%s: status %d: %s", args, status, &stderr)
		}
	}
}
