package node

import (
	"fmt"

	"github.com/millpond-log/millpond/internal/httpapi"
)

func (n *Node) serveHTTP() {
	if n.httpListener == nil {
		return
	}
	config := httpapi.Config{Metrics: n.metricsHandler(), Logger: n.logger}
	n.logger.Info("serving metrics", "url", fmt.Sprintf("http://%s/metrics", n.HTTPAddr()))
	n.tasks.Go(func() {
		// Records do not depend on it, so the node goes on.
		if err := httpapi.Serve(n.ctx, n.httpListener, config); err != nil {
			n.logger.Error("the HTTP listener has stopped", "error", err)
		}
	})
}

// HTTPAddr returns the address of the HTTP listener, or "" if there is none.
func (n *Node) HTTPAddr() string {
	if n.httpListener == nil {
		return ""
	}
	return n.httpListener.Addr().String()
}
