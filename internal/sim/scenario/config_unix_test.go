//go:build unix

package scenario_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/testkit/simtest"
)

func TestAConfigFromAPipeStillGivesItsKeys(t *testing.T) {
	r, w, err := os.Pipe()
	simtest.Check(t, err)
	defer r.Close()
	_, err = w.WriteString(defaultSlots)
	simtest.Check(t, err)
	simtest.Check(t, w.Close())
	cfg, err := scenario.LoadConfig(fmt.Sprint("/dev/fd/", r.Fd()))
	simtest.Check(t, err)
	wantOnlySlotsFrom(t, cfg)
}
