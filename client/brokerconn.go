package client

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A connection can die in silence while its broker stays leader: a firewall forgets it, or the broker's machine
// loses power and comes back. gRPC pings only after 10 s, which cannot be lowered, so a connection on which
// somebody waits is probed sooner here. Any byte that arrives shows that it is alive.
const (
	probeAfter = 3 * time.Second
	// probeTimeout outlasts the pauses in which a broker that is short of memory does not read.
	probeTimeout = 5 * time.Second
	// A probe also has the time to follow what was sent before it, over a link as slow as this.
	slowestBytesPerSecond = 64 << 10
	// probeMethod needs no login.
	probeMethod = "/grpc.health.v1.Health/Check"
)

// brokerConn is the connection to one broker, which gRPC opens again whenever its socket closes.
type brokerConn struct {
	pb.BrokerServiceClient
	grpc    *grpc.ClientConn
	socket  atomic.Pointer[socket]
	probing atomic.Bool
}

// watch closes the socket if it dies before stop is called.
func (c *brokerConn) watch() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	timer := time.AfterFunc(probeAfter, func() {
		for wait.Sleep(ctx, c.probeIfSilent()) {
		}
	})
	return func() {
		timer.Stop()
		cancel()
	}
}

// probeIfSilent returns when to look again. A probe outlives the call that it was for, so that the
// next call has a new socket. It ends when the connection is closed.
func (c *brokerConn) probeIfSilent() time.Duration {
	s := c.socket.Load()
	if s == nil || !c.probing.CompareAndSwap(false, true) {
		return probeAfter
	}
	defer c.probing.Store(false)
	heard := s.heard.Load()
	if left := probeAfter - (time.Since(s.opened) - time.Duration(heard)); left > 0 {
		return left
	}
	sending := time.Duration(s.sentSince.Load()/slowestBytesPerSecond) * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout+sending)
	defer cancel()
	_ = c.grpc.Invoke(ctx, probeMethod, new(emptypb.Empty), new(emptypb.Empty)) // a refusal is as good as an answer
	if ctx.Err() != nil && s.heard.Load() == heard {
		_ = s.Close() // its calls fail, and say why
	}
	return probeAfter
}

// socket notes when bytes last arrived.
type socket struct {
	net.Conn
	opened time.Time
	// heard is a time.Duration after opened, and sentSince the bytes written since then.
	heard, sentSince atomic.Int64
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if n > 0 {
		s.heard.Store(int64(time.Since(s.opened)))
		s.sentSince.Store(0)
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	s.sentSince.Add(int64(len(p)))
	return s.Conn.Write(p)
}

// watchedTransport gives a brokerConn its sockets. A dialer could too, but gRPC sets
// TCP_USER_TIMEOUT only if the dialer returns a bare TCP connection.
type watchedTransport struct {
	credentials.TransportCredentials
	conn *brokerConn
}

func (t watchedTransport) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	s := &socket{Conn: raw, opened: time.Now()}
	t.conn.socket.Store(s)
	return t.TransportCredentials.ClientHandshake(ctx, authority, s)
}

func (t watchedTransport) Clone() credentials.TransportCredentials {
	return watchedTransport{t.TransportCredentials.Clone(), t.conn}
}
