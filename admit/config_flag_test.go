package admit_test

import (
	"strings"
	"testing"

	"github.com/headroom-go/headroom/admit"
)

func TestSetBudgetReadsWhatTheFileWould(t *testing.T) {
	const unchanged = 7
	for _, tt := range []struct {
		text  string
		total int64
		err   string
	}{
		{"64MiB", 64 << 20, ""},
		{" Auto ", admit.Auto, ""},
		{"64", unchanged, "no unit"},
		{"0", unchanged, "more than zero"},
		{"plenty", unchanged, "neither"},
	} {
		cfg := admit.Config{TotalBudget: unchanged}
		err := cfg.SetTotalBudget(tt.text)
		if cfg.TotalBudget != tt.total || (err == nil) != (tt.err == "") || err != nil && !strings.Contains(err.Error(), tt.err) {
			t.Errorf("SetTotalBudget(%q) = %v, leaving %d; want %q and %d", tt.text, err, cfg.TotalBudget, tt.err, tt.total)
		}
	}
}
