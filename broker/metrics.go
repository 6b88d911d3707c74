package broker

import (
	"net/http"

	"github.com/millpond-log/millpond/internal/api/metrics"
)

func (n *Node) metricsHandler() http.Handler {
	return metrics.Handler(n.ctx, metrics.Config{
		Service: servicesOf(n, func(m *member) *metrics.Services { return m.metrics }), Guard: n.chain.Guard, CertificateExpiry: n.certificateExpiry, Budget: n.budget, Logger: n.logger,
		Dir: n.dir, ReserveBytes: n.options.ReserveBytes, FreeBytes: func() (int64, error) { return n.options.FS.FreeBytes(n.dir.Path()) },
	})
}
