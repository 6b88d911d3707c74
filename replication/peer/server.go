package peer

import (
	"bytes"
	"context"
	"io"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	prefaceTimeout = 10 * time.Second
	// silenceLimit ends the connection of a caller that has vanished, or does not read. One that has nothing to say pings.
	silenceLimit = 50 * time.Second
	pingInterval = 20 * time.Second
	// A deadline is moved only this often, and not for each message.
	deadlineStep = time.Second
)

// Service is what a node answers other brokers with.
type Service interface {
	Identify(ctx context.Context) *peerpb.IdentifyResponse
	// Exchange passes the stream to Network.Serve. The caller is told the gRPC status of its error.
	Exchange(ctx context.Context, stream Stream) error
}

// Server takes the connections of other brokers. It trusts every one that its listener gives it.
type Server struct {
	service Service
	grpc    *grpc.Server
	tasks   *wait.Tasks
}

// NewServer returns a server that has no listener yet.
func NewServer(service Service) *Server {
	return &Server{service: service, grpc: newGRPCServer(service), tasks: wait.NewTasks()}
}

// Serve returns nil after Stop, which closes the listener, or else the listener's error.
func (s *Server) Serve(listener net.Listener) error {
	life := s.tasks.Context()
	context.AfterFunc(life, func() { listener.Close() })
	toGRPC := grpcListener{listener, make(chan net.Conn), life.Done()}
	s.tasks.Go(func(context.Context) { _ = s.grpc.Serve(toGRPC) }) // It returns only at Stop.
	for {
		conn, err := listener.Accept()
		if err != nil && life.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		// Here, since the task does not run if the server is stopping.
		keepOpen := context.AfterFunc(life, func() { conn.Close() })
		s.tasks.Go(func(ctx context.Context) {
			defer keepOpen()
			if !s.receive(ctx, conn, toGRPC.conns) {
				conn.Close()
			}
		})
	}
}

// Stop closes the connections, and waits for the calls that are under way.
func (s *Server) Stop() {
	s.tasks.Go(func(ctx context.Context) {
		<-ctx.Done()
		s.grpc.Stop()
	})
	s.tasks.Close()
}

// receive serves a connection that speaks in frames, or reports that it has passed it on to gRPC.
func (s *Server) receive(ctx context.Context, conn net.Conn, toGRPC chan<- net.Conn) (passedOn bool) {
	_ = conn.SetDeadline(time.Now().Add(prefaceTimeout)) // It fails only once the connection has ended.
	first := make([]byte, len(framesPreface))
	if _, err := io.ReadFull(conn, first); err != nil {
		return false
	}
	if string(first) != framesPreface {
		select {
		case toGRPC <- rewoundConn{conn, io.MultiReader(bytes.NewReader(first), conn)}:
			return true
		case <-ctx.Done():
			return false
		}
	}
	if _, err := conn.Write(first); err == nil {
		stream := &serverFrames{conn: conn, in: newFrameReader(&watchedReader{conn: conn}), out: frameWriter{conn: conn}}
		stream.end(s.service.Exchange(ctx, stream))
	}
	return false
}

// serverFrames is a Stream. When one direction fails it closes the connection, to free whoever waits in the other.
type serverFrames struct {
	conn net.Conn
	in   frameReader
	out  frameWriter
	// writeDeadline belongs to the sender.
	writeDeadline deadline
}

func (s *serverFrames) Send(response *peerpb.ExchangeResponse) error {
	s.writeDeadline.extend(s.conn.SetWriteDeadline)
	return s.check(s.out.write(response))
}

func (s *serverFrames) Recv() (*peerpb.ExchangeRequest, error) {
	request := new(peerpb.ExchangeRequest)
	return request, s.check(s.in.read(request))
}

func (s *serverFrames) check(err error) error {
	if err != nil {
		s.conn.Close()
	}
	return err
}

// end says why, and lets the caller hang up first. To close with its calls unread would reset the connection, and could lose the reason.
func (s *serverFrames) end(cause error) {
	reason := status.Convert(cause)
	if s.Send(&peerpb.ExchangeResponse{Status: &peerpb.Status{Code: uint32(reason.Code()), Message: reason.Message()}}) == nil {
		_ = s.conn.SetReadDeadline(time.Now().Add(helloTimeout))
		_, _ = io.Copy(io.Discard, s.conn)
	}
}

// watchedReader fails once nothing has arrived for silenceLimit.
type watchedReader struct {
	conn     net.Conn
	deadline deadline
}

func (r *watchedReader) Read(p []byte) (int, error) {
	r.deadline.extend(r.conn.SetReadDeadline)
	return r.conn.Read(p)
}

// deadline keeps one of a connection's deadlines about silenceLimit ahead.
type deadline struct{ movedAt time.Time }

func (d *deadline) extend(set func(time.Time) error) {
	if time.Since(d.movedAt) >= deadlineStep {
		d.movedAt = time.Now()
		_ = set(d.movedAt.Add(silenceLimit)) // It fails only once the connection has ended.
	}
}
