package metrics_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/admit/metrics"
	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

func TestACircuitsSeriesComeAndGoWithItAndCountItsTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, nil)
		lt.Is(t, c.AddCircuit("a", admit.Circuit{WorkingSet: 10, Partitions: 2}), nil)
		h, err := c.Submit(admit.Job{Circuit: "a"})
		lt.Is(t, err, nil)
		var grants [2]*admit.Grant
		for i := range grants {
			grants[i], err = h.Next(t.Context())
			lt.Is(t, err, nil)
			lt.Start(t, func() (admit.Turn, error) { return grants[i].GPU(t.Context()) })
		}
		scrape(t, c, "partitions_awaiting_gpu 1", `gpu_turns{device="0"} 1`)
		for _, g := range grants {
			lt.Pass(3 * time.Second)
			g.Release()
		}
		scrape(t, c, `gpu_turns_total{device="0"} 2`, `gpu_busy_seconds_total{device="0"} 6`,
			`gpu_wait_seconds_sum{circuit="a"} 3`, `jobs_total{circuit="a",outcome="done"} 1`)

		lt.Is(t, c.RemoveCircuit("a"), nil)
		registry := prometheus.NewRegistry()
		registry.MustRegister(metrics.NewCollector(c))
		families, err := registry.Gather()
		lt.Is(t, err, nil)
		for _, f := range families {
			if strings.Contains(f.String(), `"circuit"`) {
				t.Errorf("with no circuit, there is still %s", f)
			}
		}
	})
}
