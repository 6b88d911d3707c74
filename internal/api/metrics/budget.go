package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/millpond-log/millpond/internal/admit"
)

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
