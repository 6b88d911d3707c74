package peer

import (
	"context"
	"io"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/rpccodec"
)

// gRPC carries Identify, and the links to and from brokers of version 1.
const (
	// windowBytes is its flow-control window, sized for bulk data.
	windowBytes = 8 << 20
	// grpcBufferBytes is the size of its read and write buffers.
	grpcBufferBytes = 256 << 10
)

func (d Dialer) connectGRPC(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address,
		grpc.WithContextDialer(d.dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		experimental.WithBufferPool(rpccodec.FramePool{}),
		grpc.WithStaticStreamWindowSize(windowBytes),
		grpc.WithStaticConnWindowSize(windowBytes),
		grpc.WithWriteBufferSize(grpcBufferBytes),
		grpc.WithReadBufferSize(grpcBufferBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes), grpc.ForceCodecV2(rpccodec.Codec{})),
	)
}

// Identify asks whoever listens at address who it is.
func Identify(ctx context.Context, dial Dialer, address string) (*peerpb.IdentifyResponse, error) {
	conn, err := dial.connectGRPC(address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	return peerpb.NewPeerServiceClient(conn).Identify(ctx, &peerpb.IdentifyRequest{})
}

func newGRPCServer(service Service) *grpc.Server {
	server := grpc.NewServer(
		grpc.ForceServerCodecV2(rpccodec.Codec{}),
		experimental.BufferPool(rpccodec.FramePool{}),
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.StaticStreamWindowSize(windowBytes),
		grpc.StaticConnWindowSize(windowBytes),
		grpc.ReadBufferSize(grpcBufferBytes),
		grpc.WriteBufferSize(grpcBufferBytes),
		grpc.ConnectionTimeout(prefaceTimeout),
		grpc.MaxConcurrentStreams(16), // A link uses one.
		grpc.WaitForHandlers(true),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: silenceLimit - 30*time.Second}),
	)
	peerpb.RegisterPeerServiceServer(server, grpcService{service: service})
	return server
}

type grpcService struct {
	peerpb.UnimplementedPeerServiceServer
	service Service
}

func (s grpcService) Identify(ctx context.Context, _ *peerpb.IdentifyRequest) (*peerpb.IdentifyResponse, error) {
	return s.service.Identify(ctx), nil
}

func (s grpcService) Exchange(stream peerpb.PeerService_ExchangeServer) error {
	return s.service.Exchange(stream.Context(), stream)
}

// grpcListener accepts the connections that a Server passes on. It ends with that server's context.
type grpcListener struct {
	net.Listener
	conns   chan net.Conn
	stopped <-chan struct{}
}

func (l grpcListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.stopped:
		return nil, net.ErrClosed
	}
}

// rewoundConn is a connection whose first bytes have been looked at.
type rewoundConn struct {
	net.Conn
	whole io.Reader
}

func (c rewoundConn) Read(p []byte) (int, error) { return c.whole.Read(p) }
