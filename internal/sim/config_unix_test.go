//go:build unix

package sim

import (
	"fmt"
	"os"
	"testing"
)

func TestAConfigFromAPipeStillGivesItsKeys(t *testing.T) {
	r, w, err := os.Pipe()
	check(t, err)
	defer r.Close()
	_, err = w.WriteString(defaultSlots)
	check(t, err)
	check(t, w.Close())
	cfg, err := LoadConfig(fmt.Sprint("/dev/fd/", r.Fd()))
	check(t, err)
	wantOnlySlotsFrom(t, cfg)
}
