// Package metrics is a node's Prometheus registry. Each subject has a collector,
// which reads the node's state and counts when it is scraped.
package metrics

import (
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/millpond-log/millpond/internal/api/grpcapi/budget"
	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/security/certs"
	"github.com/millpond-log/millpond/internal/storage/datadir"
	"github.com/millpond-log/millpond/partition/served"
)

// Services is the parts of a broker that a scrape asks.
type Services struct {
	Metadata      *cluster.Metadata
	Status        *cluster.Status
	Reads         *served.Reads
	Tiers         *served.Tiers
	Lag           *coordinator.Lag
	Transactions  *coordinator.Transactions
	OffsetBackups *coordinator.OffsetBackups
}

// maxScrapes is how many can run at once. More get status 503.
const maxScrapes = 4

// Config is the parts of a node that are reported.
type Config struct {
	// Service returns the node's service, or why there is none yet.
	Service      func() (*Services, error)
	Guard        *access.Guard
	Budget       *budget.Budget
	Certs        *certs.Store // nil on a node without TLS
	Dir          *datadir.Dir
	FreeBytes    func() (int64, error)
	ReserveBytes int64
	Logger       *slog.Logger
}

// Handler serves the node's metrics. Scrapes are cut short when ctx ends.
func Handler(ctx context.Context, config Config) http.Handler {
	// asMember reports nothing until the node is in a cluster.
	asMember := func(collect func(context.Context, *Services, chan<- prometheus.Metric)) collector {
		return func(out chan<- prometheus.Metric) {
			if s, err := config.Service(); err == nil {
				collect(ctx, s, out)
			}
		}
	}
	usage := &diskUsage{dir: config.Dir}
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collector(config.collectNode),
		asMember(collectTopics), asMember(collectRequests), asMember(collectReplicas), asMember(usage.collect),
		collector(config.collectBudget), asMember(collectGroups), asMember(collectBackup), asMember(collectPipelines), asMember(collectStore),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: maxScrapes, ErrorHandling: promhttp.ContinueOnError,
		ErrorLog: slog.NewLogLogger(config.Logger.Handler(), slog.LevelWarn),
	})
}

// collector describes nothing in advance, since what it reports depends on the node's state.
type collector func(chan<- prometheus.Metric)

func (collector) Describe(chan<- *prometheus.Desc)       {}
func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("millpond_"+name, help, labels, nil)
}

func sample(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) prometheus.Metric {
	metric, err := prometheus.NewConstMetric(desc, kind, value, labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err)
	}
	return metric
}

func gauge[N int | int64 | float64](desc *prometheus.Desc, value N, labels ...string) prometheus.Metric {
	return sample(desc, prometheus.GaugeValue, float64(value), labels...)
}

func counter(desc *prometheus.Desc, count *atomic.Uint64, labels ...string) prometheus.Metric {
	return sample(desc, prometheus.CounterValue, float64(count.Load()), labels...)
}
