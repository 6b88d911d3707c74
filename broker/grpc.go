package broker

import (
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/millpond-log/millpond/internal/api/grpcapi"
	"github.com/millpond-log/millpond/internal/api/grpcapi/budget"
	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/internal/format/rpccodec"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// serve starts the gRPC server of the clients.
func (n *Node) serve() {
	n.budget = budget.New(api.BrokerService_ServiceDesc.ServiceName, n.logger)
	n.server = grpc.NewServer(append(n.budget.ServerOptions(listen.Credentials()),
		grpc.ConnectionTimeout(10*time.Second),
		grpc.ForceServerCodecV2(rpccodec.Codec{}),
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
