// Package httpapi is the HTTP front end: a node's routes, and the limits that they share.
package httpapi

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"
)

const (
	maxConnections = 256
	maxHeaderBytes = 16 << 10
	readTimeout    = 10 * time.Second
	writeTimeout   = 30 * time.Second
	idleTimeout    = 2 * time.Minute
	// stopTimeout is how long a stop waits for the answers that are under way.
	stopTimeout = time.Second
)

// Config has what the routes serve.
type Config struct {
	Metrics http.Handler
	Logger  *slog.Logger
}

// Serve answers requests until ctx ends or the listener fails, and closes the listener.
func Serve(ctx context.Context, listener net.Listener, config Config) error {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", config.Metrics)
	server := &http.Server{
		Handler: routes, MaxHeaderBytes: maxHeaderBytes, ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    slog.NewLogLogger(config.Logger.Handler(), slog.LevelInfo),
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(netutil.LimitListener(listener, maxConnections)) }()
	select {
	case err := <-served:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	if server.Shutdown(stopping) != nil {
		_ = server.Close() // it can only fail to close the listener again
	}
	<-served
	return nil
}
