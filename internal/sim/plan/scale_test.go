package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headroom-go/headroom/internal/sim/scenario"
	"github.com/headroom-go/headroom/internal/testkit/fixture"
	"github.com/headroom-go/headroom/internal/testkit/simtest"
)

// BenchmarkPlanOneJobForEachCircuit runs at two sizes, to show how the cost grows.
func BenchmarkPlanOneJobForEachCircuit(b *testing.B) {
	for _, n := range []int{30, 300} {
		b.Run(fmt.Sprintf("n=%d", n), func(b *testing.B) {
			var toml, lines strings.Builder
			for i := range n {
				fmt.Fprintf(&toml, "[circuits.c%d]\nsrs_file = \"c%[1]d\"\nsrs_size = \"%dGiB\"\nworking_set = \"%dGiB\"\npartitions = 4\n", i, 5+i%7, 2+i%5)
				lines.WriteString(simtest.JobLine(fmt.Sprint("c", i), 0))
			}
			cfg, err := scenario.LoadConfig(fixture.Folder(b, map[string]string{"c.toml": toml.String()}) + "/c.toml")
			simtest.Check(b, err)
			s, runs := simtest.Build(b, lines.String(), cfg, scenario.Flags{Sweep: true}), 0
			for b.Loop() {
				_, err := Budgets(s, 0, 0, func(done, _ int) { runs = done })
				simtest.Check(b, err)
			}
			b.ReportMetric(float64(runs), "budgets")
		})
	}
}
