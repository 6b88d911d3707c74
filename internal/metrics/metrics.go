// Package metrics is a node's Prometheus registry. Each subject has a collector,
// which reads the node's state when it is scraped and keeps none of its own.
package metrics

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/millpond-log/millpond/internal/service"
)

// maxScrapes is how many can run at once. More get status 503.
const maxScrapes = 4

// Source returns the node's service, or why there is none yet.
type Source func() (*service.Service, error)

// Handler serves the node's metrics. Scrapes are cut short when ctx ends.
func Handler(ctx context.Context, source Source, logger *slog.Logger) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(groups{ctx, source}, backup{ctx, source})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: maxScrapes, ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	})
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("millpond_"+name, help, labels, nil)
}

func gauge(desc *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err)
	}
	return metric
}
