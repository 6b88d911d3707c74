package metrics

import (
	"runtime"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/version"
)

var (
	buildInfo         = describe("build_info", "Always 1. The labels say which build is running.", "version", "goversion")
	diskFree          = describe("disk_free_bytes", "Space left on the disk of the data directory.")
	diskReserve       = describe("disk_reserve_bytes", "The free space below which the broker refuses records.")
	conflicts         = describe("conflicts", "Copies kept of replicas whose groups went on without entries that may have been acknowledged.")
	loginFailures     = describe("login_failures_total", "Logins refused, in any protocol.")
	accessDenials     = describe("access_denials_total", "Requests that the ACLs denied.")
	certificateExpiry = describe("certificate_expiry_timestamp_seconds", "When the broker's certificate expires.")
)

// collectNode reports what a node has before it is in a cluster.
func (c Config) collectNode(out chan<- prometheus.Metric) {
	out <- gauge(buildInfo, 1, version.String(), runtime.Version())
	if free, err := c.FreeBytes(); err == nil {
		out <- gauge(diskFree, free)
	}
	out <- gauge(diskReserve, c.ReserveBytes)
	if paths, err := c.Dir.Conflicts(); err == nil {
		out <- gauge(conflicts, len(paths))
	}
	failed, denied := c.Guard.Refusals()
	out <- sample(loginFailures, prometheus.CounterValue, float64(failed))
	out <- sample(accessDenials, prometheus.CounterValue, float64(denied))
	if c.Certs != nil {
		out <- gauge(certificateExpiry, c.Certs.Expiry().Unix())
	}
}

var (
	grpcInFlight = describe("grpc_in_flight_bytes", "What gRPC clients have borrowed from the shared memory.", "direction")
	grpcWaiting  = describe("grpc_waiting_messages", "gRPC messages that wait for that memory.", "direction")
	grpcClosed   = describe("grpc_stalled_closes_total", "gRPC connections closed because they stalled while others needed their memory.")
	grpcRefused  = describe("grpc_refused_requests_total", "gRPC requests that found no memory in time.")
)

func (c Config) collectBudget(out chan<- prometheus.Metric) {
	usage := c.Budget.Usage()
	for direction, pool := range map[string]admit.Usage{"request": usage.Requests, "response": usage.Responses} {
		out <- gauge(grpcInFlight, pool.Borrowed, direction)
		out <- gauge(grpcWaiting, pool.Waiting, direction)
	}
	out <- sample(grpcClosed, prometheus.CounterValue, float64(usage.Closed))
	out <- sample(grpcRefused, prometheus.CounterValue, float64(usage.Refused))
}
