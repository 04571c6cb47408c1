package plan

import (
	"strings"
	"testing"

	"github.com/headroom-go/headroom/internal/sim"
	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/testkit/simtest"
)

func TestTheDiagnosisNamesWhatWouldHelp(t *testing.T) {
	rare := simtest.JobLine(simtest.PoRep, 0) + simtest.JobLine(simtest.PoRep, 9000)
	for name, c := range map[string]struct {
		lines      string
		flags      scenario.Flags
		contention float64
		want       sim.Limit
		both       bool
	}{
		"a small budget":         {lines: simtest.Batch(20, simtest.PoRep), flags: scenario.Flags{Budget: 123 * size.GiB}, want: sim.Memory},
		"few slots":              {lines: simtest.Batch(20, simtest.PoRep), flags: scenario.Flags{Slots: 4}, want: sim.Slots},
		"few of both":            {lines: simtest.Batch(20, simtest.PoRep), flags: scenario.Flags{Slots: 7, Budget: 190 * size.GiB, Warm: true}, want: sim.Memory, both: true},
		"plenty":                 {lines: simtest.Batch(20, simtest.PoRep), want: sim.GPU},
		"one core":               {lines: simtest.Batch(20, simtest.PoRep), contention: 1, want: sim.CPU},
		"one core, all admitted": {lines: simtest.JobLine(simtest.PoRep, 0) + simtest.JobLine(simtest.PoRep, 330), contention: 1, want: sim.CPU},
		"rare jobs":              {lines: rare, flags: scenario.Flags{Budget: 400 * size.GiB}, want: sim.Arrivals},
		"rare jobs that wait":    {lines: rare, flags: scenario.Flags{Budget: 200 * size.GiB}, want: sim.Memory},
		"no room for two SRSs": {
			lines: `{"type":"header","version":1,"max_bypass_ms":0}` + "\n" + strings.ReplaceAll(simtest.Batch(9, simtest.PoRep, simtest.Snap), "}", `,"partitions":1}`),
			flags: scenario.Flags{Budget: 70 * size.GiB}, want: sim.Reloading,
		},
	} {
		s := simtest.Build(t, c.lines, nil, c.flags)
		s.Contention = max(s.Contention, c.contention)
		got, err := Diagnose(s, simtest.Run(t, s))
		simtest.Check(t, err)
		if got.Limit != c.want || got.Both != c.both {
			t.Errorf("%s: got %+v, want %v", name, got, c.want)
		}
	}
}
