// Package httpapi is the HTTP front end: a node's routes, who may use them, and the limits that they share.
package httpapi

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/millpond-log/millpond/internal/api/chain"
	"github.com/millpond-log/millpond/internal/api/console"
)

const (
	maxConnections = 256
	maxHeaderBytes = 16 << 10
	readTimeout    = 10 * time.Second
	// workTimeout bounds a request's wait for a worker, and its work.
	workTimeout  = 15 * time.Second
	writeTimeout = 45 * time.Second
	idleTimeout  = 2 * time.Minute
	// stopTimeout is how long a stop waits for the answers that are under way.
	stopTimeout = time.Second
)

// Config has what the routes serve.
type Config struct {
	Chain *chain.Chain
	// Ready returns why the node should get no traffic, or nil. It must not wait.
	Ready   func() error
	Metrics http.Handler
	Console *console.Console
	// LocalName is set where loopback is all that protects the node. It is
	// the one host name, beyond localhost, that a request may be addressed to.
	LocalName string
	// ListenerLimit is the number of open connections at which the listener refuses new ones.
	ListenerLimit int
	Logger        *slog.Logger
}

// Serve answers requests until ctx ends or the listener fails, and closes the listener.
func Serve(ctx context.Context, listener net.Listener, config Config) error {
	// The other half is for newcomers, who must get past the listener to take a stalled client's place.
	clients := newConnections(min(max(config.ListenerLimit/2, 1), maxConnections))
	server := &http.Server{
		Handler:        &handler{config, routes(config)},
		MaxHeaderBytes: maxHeaderBytes, ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
		DisableGeneralOptionsHandler: true,

		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: clients.add,
		ConnState:   clients.observe,
		ErrorLog:    slog.NewLogLogger(config.Logger.Handler(), slog.LevelInfo),
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	if server.Shutdown(stopping) != nil {
		clients.closeAll()
	}
	<-served
	return nil
}
