package metrics

import (
	"runtime"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millpond-log/millpond/internal/version"
)

var (
	buildInfo         = describe("build_info", "Always 1. The labels say which build is running.", "version", "goversion")
	diskFree          = describe("disk_free_bytes", "Space left on the disk of the data directory.")
	diskReserve       = describe("disk_reserve_bytes", "The free space below which the broker refuses records.")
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
	failed, denied := c.Guard.Refusals()
	out <- sample(loginFailures, prometheus.CounterValue, float64(failed))
	out <- sample(accessDenials, prometheus.CounterValue, float64(denied))
	if expiry, ok := c.CertificateExpiry(); ok {
		out <- gauge(certificateExpiry, expiry.Unix())
	}
}
