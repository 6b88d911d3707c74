package broker

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/millpond-log/millpond/internal/api/console"
	"github.com/millpond-log/millpond/internal/api/grpcapi"
	"github.com/millpond-log/millpond/internal/api/grpcapi/budget"
	"github.com/millpond-log/millpond/internal/api/httpapi"
	"github.com/millpond-log/millpond/internal/api/kafka"
	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/internal/api/metrics"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/rpccodec"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// serve starts the gRPC server of the clients.
func (n *Node) serve() {
	n.budget = budget.New(api.BrokerService_ServiceDesc.ServiceName, n.logger)
	n.server = grpc.NewServer(append(n.budget.ServerOptions(listen.Credentials()),
		grpc.ConnectionTimeout(10*time.Second),
		experimental.BufferPool(rpccodec.FramePool{}),
		grpc.WaitForHandlers(true),
		// Streams of a client that has vanished end within a minute.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	)...)
	n.tasks.Go(func() { n.budget.Run(n.ctx) })
	grpcapi.Register(n.server, servicesOf(n, func(m *member) *grpcapi.Services { return m.grpc }), n.chain)
	n.health.SetServingStatus("", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	grpc_health_v1.RegisterHealthServer(n.server, n.health)
	reflection.Register(n.server)
	n.tasks.Go(func() {
		if err := n.server.Serve(n.listener); err != nil {
			n.cancel(fmt.Errorf("accept connections: %w", err))
		}
	})
}

func (n *Node) serveKafka() {
	if n.kafkaListener == nil {
		return
	}
	server := kafka.NewServer(kafka.Config{Service: servicesOf(n, func(m *member) *kafka.Services { return m.kafka }), Chain: n.chain, Logger: n.logger})
	n.logger.Info("serving Kafka clients", "address", n.options.KafkaAdvertise)
	n.tasks.Go(func() { server.Serve(n.ctx, n.kafkaListener) })
}

// KafkaAddr returns the address of the Kafka listener, or "" if there is none.
func (n *Node) KafkaAddr() string {
	if n.kafkaListener == nil {
		return ""
	}
	return n.kafkaListener.Addr().String()
}

func (n *Node) serveHTTP() {
	if n.httpListener == nil {
		return
	}
	config := httpapi.Config{
		Chain: n.chain, Ready: n.readiness, Metrics: n.metricsHandler(), Console: console.New(servicesOf(n, func(m *member) *console.Services { return m.console })),
		ListenerLimit: n.httpListener.Limits().Clients, Logger: n.logger,
	}
	scheme := "https"
	if !n.options.secured() {
		scheme = "http"
		if host, _, _ := net.SplitHostPort(n.options.HTTPListen); !n.options.Insecure {
			config.LocalName = cmp.Or(host, "localhost")
		}
	}
	n.logger.Info("serving the console", "url", fmt.Sprintf("%s://%s/", scheme, n.HTTPAddr()))
	n.tasks.Go(func() { config.Console.Run(n.ctx) })
	n.tasks.Go(func() {
		// Records do not depend on it, so the node goes on.
		if err := httpapi.Serve(n.ctx, n.httpListener, config); err != nil {
			n.logger.Error("the HTTP listener has stopped", "error", err)
		}
	})
}

// readiness sends no message, since anyone may ask. It does not need a
// metadata leader, or one election would take every broker out of service.
func (n *Node) readiness() error {
	m := n.member.Load()
	if m == nil || !wait.Closed(m.ready) {
		if n.options.secured() { // the reason can name other brokers
			return errors.New("the broker is not in a cluster yet: its log says why")
		}
		return fmt.Errorf("the broker is not in a cluster yet: %s", *n.waiting.Load())
	}
	if health, _ := n.health.Check(n.ctx, &grpc_health_v1.HealthCheckRequest{}); health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		return errors.New("the broker is stopping")
	}
	// Without it the broker hears of no new topic, and of no user that was deleted.
	if g := m.host.Group(metadata.GroupID); g != nil && g.Err() != nil {
		return errors.New("the broker's replica of the metadata has stopped: its log says why")
	}
	return m.status.CutOff()
}

// HTTPAddr returns the address of the HTTP listener, or "" if there is none.
func (n *Node) HTTPAddr() string {
	if n.httpListener == nil {
		return ""
	}
	return n.httpListener.Addr().String()
}

// consoleAddress is where the other brokers' consoles link to. A listener on loopback is out of
// reach for someone who looks at another machine's console, so only a cluster on one machine offers it.
func (n *Node) consoleAddress() string {
	if n.httpListener == nil {
		return ""
	}
	bound := n.httpListener.Addr().(*net.TCPAddr)
	host, _, _ := net.SplitHostPort(n.options.Advertise)
	if bound.IP.IsLoopback() && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return ""
	}
	return dialAddress(bound, n.options.Advertise)
}

func (n *Node) metricsHandler() http.Handler {
	return metrics.Handler(n.ctx, metrics.Config{
		Service: servicesOf(n, func(m *member) *metrics.Services { return m.metrics }), Guard: n.chain.Guard, Certs: n.certs, Budget: n.budget, Logger: n.logger,
		Dir: n.dir, ReserveBytes: n.options.ReserveBytes, FreeBytes: func() (int64, error) { return n.options.FS.FreeBytes(n.dir.Path()) },
	})
}
