// Package simtest builds and runs small scenarios for the simulator's tests.
package simtest

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/sim/workload"
)

// The built-in circuits.
const (
	PoRep       = "porep-32g"
	Snap        = "snap-32g"
	WindowPoSt  = "wpost-32g"
	WinningPoSt = "winning-32g"
)

// T is a test, a benchmark or a property.
type T interface {
	Helper()
	Fatal(args ...any)
}

// Check ends the test if err is not nil.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// JobLine is the line of a job that arrives at the given time.
func JobLine(circuit string, atSeconds float64) string {
	return fmt.Sprintf(`{"type":"job","circuit":%q,"at_ms":%v}`+"\n", circuit, 1000*atSeconds)
}

// Batch is n rounds of the circuits, all at 0.
func Batch(n int, circuits ...string) string {
	var round string
	for _, c := range circuits {
		round += JobLine(c, 0)
	}
	return strings.Repeat(round, n)
}

// Build makes the scenario of a trace's lines.
func Build(t T, lines string, cfg *scenario.ConfigFile, flags scenario.Flags) *sim.Scenario {
	t.Helper()
	tr, err := workload.Read(strings.NewReader(lines), "test")
	Check(t, err)
	s, err := scenario.Build(tr, cfg, flags)
	Check(t, err)
	return s
}

// Run simulates s.
func Run(t T, s *sim.Scenario) *sim.Result {
	t.Helper()
	r, err := sim.Run(s, sim.Watch{})
	Check(t, err)
	return r
}

// Simulate builds a scenario without a config, and runs it.
func Simulate(t T, lines string, flags scenario.Flags) *sim.Result {
	t.Helper()
	return Run(t, Build(t, lines, nil, flags))
}

// Config loads a config file that holds toml.
func Config(t *testing.T, toml string) *scenario.ConfigFile {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cuzk.toml")
	Check(t, os.WriteFile(path, []byte(toml), 0o600))
	cfg, err := scenario.LoadConfig(path)
	Check(t, err)
	return cfg
}

// WantSeconds checks a duration to within a millisecond.
func WantSeconds(t *testing.T, what string, got time.Duration, want float64) {
	t.Helper()
	if math.Abs(got.Seconds()-want) > 1e-3 {
		t.Errorf("%s is %v, want %.3f s", what, got, want)
	}
}
