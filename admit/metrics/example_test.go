package metrics_test

import (
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/admit/metrics"
)

func Example() {
	cfg := admit.DefaultConfig()
	cfg.TotalBudget = 512 << 10
	c, err := admit.Open(cfg, admit.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(c))
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}) // serve this at /metrics

	page := httptest.NewRecorder()
	handler.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "headroom_budget_bytes") {
			fmt.Print(line)
		}
	}
	// Output: headroom_budget_bytes 524288
}
