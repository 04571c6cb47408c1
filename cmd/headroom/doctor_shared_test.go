//go:build linux

package main

import (
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"testing"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/size"
)

func TestDoctorShowsTheMembersOfASharedBudgetWithoutJoining(t *testing.T) {
	cfg := admit.EmptyConfig()
	cfg.TotalBudget = 100 * size.MiB
	cfg.UrgentReserve = 30 * size.MiB
	cfg.SharedBudget = t.TempDir()
	c, err := admit.Open(cfg, admit.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()

	config := doctorConfig(t, t.TempDir(), fmt.Sprintf("[memory]\nshared_budget = %q", cfg.SharedBudget))
	d, _, _ := runDoctor(t, "--config", config)
	if d.Shared == nil || len(d.Shared.Members) != 1 || d.Shared.Members[0].HeldBytes != cfg.UrgentReserve {
		t.Errorf("got %+v", d.Shared)
	}
	row := regexp.MustCompile(fmt.Sprintf(`%d +100 MiB +30 MiB +0 B`, os.Getpid()))
	if got := invoke("doctor", "--shared", cfg.SharedBudget); !row.MatchString(got.stdout) {
		t.Errorf("got %+v", got)
	}
	if d, _, _ := runDoctor(t, "--config", config, "--shared", "off"); d.Shared != nil {
		t.Errorf("with --shared off: %+v", d.Shared)
	}
}
