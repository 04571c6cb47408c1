package adapt

import (
	"testing"

	"github.com/headroom-go/headroom/internal/engine"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func alone(n int64) reading { return reading{bound: n * mib, share: n * mib} }

func beside(bound, share int64) reading { return reading{bound: bound * mib, share: share * mib} }

func seriesOf(first reading, then ...reading) *series {
	s := new(series)
	s.add(first, 0, 0)
	for _, r := range then {
		s.add(r, 0, 0)
	}
	return s
}

func repeat(n int, r reading) (all []reading) {
	for range n {
		all = append(all, r)
	}
	return all
}

func TestASizeIsTheLargestOfTheLastFewReadings(t *testing.T) {
	for name, c := range map[string]struct {
		*series
		want int64
	}{
		"a first bound stands":                     {seriesOf(beside(50, 0)), 50},
		"a higher bound raises nothing":            {seriesOf(alone(30), beside(90, 30)), 30},
		"a lower bound lowers it in time":          {seriesOf(alone(90), repeat(window, beside(40, 20))...), 40},
		"a low share lowers nothing":               {seriesOf(alone(30), repeat(window, beside(90, 5))...), 30},
		"a share of an excess raises it":           {seriesOf(alone(30), beside(90, 45)), 45},
		"and is forgotten":                         {seriesOf(beside(30, 0), append([]reading{beside(90, 45)}, repeat(window, beside(60, 30))...)...), 30},
		"a run alone raises it":                    {seriesOf(alone(30), alone(70)), 70},
		"an outlier lasts for a window":            {seriesOf(alone(90), repeat(window-1, alone(30))...), 90},
		"and no longer":                            {seriesOf(alone(90), repeat(window, alone(30))...), 30},
		"an empty run does not become the size":    {seriesOf(alone(30), append([]reading{alone(0)}, repeat(window, beside(90, 30))...)...), 30},
		"children count, whatever the process did": {seriesOf(reading{children: 70 * mib}), 70},
	} {
		lt.Equal(t, name, c.largest()/mib, c.want)
	}
}

func TestOnlySeveralExactReadingsAgreeOnASize(t *testing.T) {
	least := func(s *series) int64 {
		n, _ := s.agreed()
		return n / mib
	}
	lt.Equal(t, "two", least(seriesOf(alone(90), alone(90))), 0)
	lt.Equal(t, "three, one of them a bound", least(seriesOf(alone(90), beside(90, 40), alone(90))), 0)
	lt.Equal(t, "three", least(seriesOf(alone(90), alone(70), alone(80))), 70)
}

func TestWhatIsRememberedOfAnUnsizedCircuitComesBackWhole(t *testing.T) {
	m := Memory{WorkingSet: 42 * mib, Measured: 42 * mib, Settled: true, Auto: true, KeyBytes: 7, Readings: Readings{21 * mib, 42 * mib}, AtOnce: 6}
	e := newScript().watch(engine.Unsized, m)
	lt.Equal(t, "the memory", e.Memory(), m)
	lt.Equal(t, "the size", e.measured.size(), engine.Size{Largest: 42 * mib, Usual: 21 * mib, AtOnce: 6})
}
