package node

import (
	"net/http"

	"github.com/millpond-log/millpond/internal/metrics"
)

func (n *Node) metricsHandler() http.Handler { return metrics.Handler(n.ctx, n.service, n.logger) }
