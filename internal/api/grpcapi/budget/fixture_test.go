package budget

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

const mib = 1 << 20

type message = wrapperspb.BytesValue

// fixture is a real server under a budget. It checks in the end that everything has been repaid.
type fixture struct {
	*Budget
	t       *testing.T
	ctx     context.Context
	address string
}

// Echo returns each request, Hold keeps its first, HoldList answers a list, and Flood sends without end.
func newFixture(t *testing.T) *fixture {
	virtual.Parallel(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	listener, err := virtual.Listen(t, testkit.ReserveAddr(t))
	testkit.Must(t, err)
	f := &fixture{Budget: New("test", testkit.Quiet), t: t, ctx: ctx, address: listener.Addr().String()}
	server := grpc.NewServer(append(f.ServerOptions(insecure.NewCredentials()), grpc.WaitForHandlers(true))...)
	service := grpc.ServiceDesc{ServiceName: "test"}
	for name, handle := range map[string]func(grpc.ServerStream) error{"Echo": echo, "Hold": hold, "HoldList": holdList, "Flood": flood} {
		service.Streams = append(service.Streams, grpc.StreamDesc{
			StreamName: name, ClientStreams: true, ServerStreams: true,
			Handler: Meter(func(_ any, stream grpc.ServerStream) error {
				Admit(stream.Context())
				return handle(stream)
			}),
		})
	}
	server.RegisterService(&service, nil)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	var tasks sync.WaitGroup
	tasks.Go(func() { _ = server.Serve(listener) })
	tasks.Go(func() { f.Run(ctx) })
	t.Cleanup(func() {
		cancel()
		server.Stop()
		tasks.Wait()
		if items := f.items.Usage(); items != (admit.Usage{}) {
			t.Errorf("still lent: %v for items", items)
		}
		buffers := f.bulkReads.Load() + f.bulkWrites.Load()
		if f.requests.Usage() != (admit.Usage{}) || f.responses.Usage() != (admit.Usage{}) || f.freeSlots.Load() != sharedSlots || buffers != 0 {
			t.Errorf("still lent: %v for requests, %v for responses, %d slots, %d buffers",
				f.requests.Usage(), f.responses.Usage(), sharedSlots-f.freeSlots.Load(), buffers)
		}
	})
	return f
}

func echo(stream grpc.ServerStream) error {
	for {
		m := new(message)
		if err := stream.RecvMsg(m); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := respond(stream, m); err != nil {
			return err
		}
	}
}

func hold(stream grpc.ServerStream) error {
	if err := errors.Join(stream.RecvMsg(new(message)), stream.SendMsg(new(message))); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func flood(stream grpc.ServerStream) (err error) {
	for err == nil {
		err = respond(stream, filled(mib))
	}
	return err
}

func respond(stream grpc.ServerStream, m *message) error {
	m, err := Build(stream.Context(), len(m.GetValue()), func() (*message, error) { return m, nil })
	if err != nil {
		return err
	}
	return stream.SendMsg(m)
}

var zeros = make([]byte, maxRequestBytes)

func filled(bytes int) *message { return wrapperspb.Bytes(zeros[:bytes]) }

func (f *fixture) dial(windowBytes int32) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+f.address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(windowBytes), grpc.WithStaticConnWindowSize(windowBytes), grpc.WithContextDialer(virtual.Dialer(f.t)))
	testkit.Must(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	return conn
}

func (f *fixture) open(conn *grpc.ClientConn, method string) grpc.ClientStream {
	stream, err := conn.NewStream(f.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test/"+method)
	testkit.Must(f.t, err)
	return stream
}

// exchange sends a request of so many bytes, and waits for an answer.
func exchange(stream grpc.ClientStream, bytes int) error {
	_ = stream.SendMsg(filled(bytes)) // RecvMsg says why it failed
	return stream.RecvMsg(new(message))
}

func (f *fixture) until(what string, holds func(Usage) bool) {
	f.t.Helper()
	for ; !holds(f.Usage()); time.Sleep(time.Millisecond) {
		if f.ctx.Err() != nil {
			f.t.Fatalf("gave up waiting for %s: %+v", what, f.Usage())
		}
	}
}
