package sim

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headroom-go/headroom/internal/testkit/fixture"
)

// BenchmarkPlanOneJobForEachCircuit runs at two sizes, to show how the cost grows.
func BenchmarkPlanOneJobForEachCircuit(b *testing.B) {
	for _, n := range []int{30, 300} {
		b.Run(fmt.Sprintf("n=%d", n), func(b *testing.B) {
			var toml, lines strings.Builder
			for i := range n {
				fmt.Fprintf(&toml, "[circuits.c%d]\nsrs_file = \"c%[1]d\"\nsrs_size = \"%dGiB\"\nworking_set = \"%dGiB\"\npartitions = 4\n", i, 5+i%7, 2+i%5)
				lines.WriteString(jobLine(fmt.Sprint("c", i), 0))
			}
			cfg, err := LoadConfig(fixture.Folder(b, map[string]string{"c.toml": toml.String()}) + "/c.toml")
			check(b, err)
			s, runs := build(b, lines.String(), cfg, Flags{Sweep: true}), 0
			for b.Loop() {
				_, err := Plan(s, 0, 0, func(done, _ int) { runs = done })
				check(b, err)
			}
			b.ReportMetric(float64(runs), "budgets")
		})
	}
}
