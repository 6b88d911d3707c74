package peer

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func hello(node int32, cluster string, version uint32) *peerpb.Hello {
	return &peerpb.Hello{MinVersion: version, MaxVersion: version, ClusterId: cluster, Member: &statepb.Member{Node: node, Disk: "disk"}}
}

// echo is node 2. It answers with the term or the bytes that it was sent, and never answers the group "hang".
type echo struct {
	hanging  chan struct{}
	starting atomic.Bool
	// deaf makes its streams stop reading.
	deaf atomic.Bool
	// These count the streams that are open, and those that gRPC has carried.
	open, overGRPC atomic.Int32
}

func (*echo) Identify(context.Context) *peerpb.IdentifyResponse {
	return &peerpb.IdentifyResponse{Hello: hello(2, "ours", 1)}
}

func (e *echo) Exchange(ctx context.Context, stream Stream) error {
	if e.starting.Load() {
		return ErrStarting
	}
	e.open.Add(1)
	defer e.open.Add(-1)
	if _, ok := stream.(grpc.ServerStream); ok {
		e.overGRPC.Add(1)
	}
	network := NewNetwork(hello(2, "ours", 1), nil)
	defer network.Close()
	return network.Serve(ctx, echoStream{stream, ctx, e}, func(ctx context.Context, _ *peerpb.Hello, call *peerpb.Call) (*peerpb.Reply, error) {
		if call.GetGroup() == "hang" {
			e.hanging <- struct{}{}
			<-ctx.Done()
		}
		return &peerpb.Reply{Term: call.GetVote().GetTerm(), Body: &peerpb.Reply_Forwarded{Forwarded: call.GetForward().GetRequest()}}, nil
	})
}

type echoStream struct {
	Stream
	ctx  context.Context
	echo *echo
}

func (s echoStream) Recv() (*peerpb.ExchangeRequest, error) {
	request, err := s.Stream.Recv()
	if s.echo.deaf.Load() {
		<-s.ctx.Done()
	}
	return request, err
}

type server interface {
	Serve(net.Listener) error
	Stop()
}

// eachVersion runs a test against a server of this build, and one that knows only gRPC, as those of version 1 do.
func eachVersion(t *testing.T, test func(*testing.T, func(Service) server)) {
	t.Run("frames", func(t *testing.T) { test(t, current) })
	t.Run("gRPC", func(t *testing.T) { test(t, func(s Service) server { return newGRPCServer(s) }) })
}

func current(s Service) server { return NewServer(s) }

// connect returns a network that takes the echo for nodes 2 and 3.
func connect(t *testing.T, newServer func(Service) server, self *peerpb.Hello) (*Network, *echo) {
	listener, err := virtual.Listen(t, testkit.ReserveAddr(t))
	testkit.Must(t, err)
	e := &echo{hanging: make(chan struct{}, 1)}
	server := newServer(e)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	network := NewNetwork(self, nil)
	network.Dial = virtual.Dialer(t)
	t.Cleanup(network.Close)
	network.SetAddress(2, listener.Addr().String())
	network.SetAddress(3, listener.Addr().String())
	return network, e
}

func carrying(data []byte) *peerpb.Call {
	return &peerpb.Call{Body: &peerpb.Call_Forward{Forward: &peerpb.Forward{Request: data}}}
}

func expectEcho(t *testing.T, network *Network, lane Lane, term uint64) {
	reply, err := network.Call(t.Context(), 2, lane, &peerpb.Call{Disk: "disk", Body: &peerpb.Call_Vote{Vote: &peerpb.Vote{Term: term}}})
	if err != nil || reply.GetTerm() != term {
		t.Errorf("call %d got %v (%v)", term, reply, err)
	}
}

func TestEachOfManyConcurrentCallsGetsItsOwnReply(t *testing.T) {
	eachVersion(t, func(t *testing.T, newServer func(Service) server) {
		network, _ := connect(t, newServer, hello(1, "ours", 1))
		var callers sync.WaitGroup
		for i := range 8 * queueLength {
			callers.Go(func() { expectEcho(t, network, Lane(i%2), uint64(i+1)) })
		}
		callers.Wait()
	})
}

func TestASlowCallDelaysNoOtherAndAResetLeavesItsOutcomeUnknown(t *testing.T) {
	eachVersion(t, func(t *testing.T, newServer func(Service) server) {
		network, e := connect(t, newServer, hello(1, "ours", 1))
		failed := make(chan error)
		go func() {
			_, err := network.Call(t.Context(), 2, Control, &peerpb.Call{Group: "hang"})
			failed <- err
		}()
		<-e.hanging
		expectEcho(t, network, Control, 1)
		network.Reset(2)
		if err := <-failed; err == nil || errors.Is(err, ErrNotSent) {
			t.Errorf("a call that had arrived got %v", err)
		}
		expectEcho(t, network, Control, 2)
	})
}

func TestNothingIsSentToAStranger(t *testing.T) {
	eachVersion(t, func(t *testing.T, newServer func(Service) server) {
		for says, tc := range map[string]struct {
			self *peerpb.Hello
			to   int32
		}{
			`belongs to cluster "theirs"`:          {hello(1, "theirs", 1), 2},
			"belongs to no cluster":                {hello(1, "", 1), 2},
			"speaks peer protocol 2 to 2":          {hello(1, "ours", 2), 2},
			"broker 2 answers there, not broker 3": {hello(1, "ours", 1), 3},
			"no address is known for broker 4":     {hello(1, "ours", 1), 4},
		} {
			network, _ := connect(t, newServer, tc.self)
			if _, err := network.Call(t.Context(), tc.to, Control, &peerpb.Call{}); !errors.Is(err, ErrNotSent) || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want ErrNotSent saying %q", err, says)
			}
		}
	})
}

func TestACallForAnotherDiskIsRefused(t *testing.T) {
	network, _ := connect(t, current, hello(1, "ours", 1))
	reply, err := network.Call(t.Context(), 2, Control, &peerpb.Call{Disk: "replaced"})
	if err != nil || reply.GetError().GetCode() != errcode.Unavailable {
		t.Errorf("got %v (%v)", reply, err)
	}
}

func TestBytesOfEverySizeComeBackWhole(t *testing.T) {
	eachVersion(t, func(t *testing.T, newServer func(Service) server) {
		network, _ := connect(t, newServer, hello(1, "ours", 1))
		var callers sync.WaitGroup
		for _, size := range []int{1, inlineBytes, coalesceBytes, bufferedBytes - 20, bufferedBytes - 10, bufferedBytes, 5 << 20} {
			callers.Go(func() {
				data := make([]byte, size)
				rand.Read(data)
				if reply, err := network.Call(t.Context(), 2, Bulk, carrying(data)); !bytes.Equal(reply.GetForwarded(), data) {
					t.Errorf("%d bytes came back changed (%v)", size, err)
				}
			})
		}
		callers.Wait()
	})
}

func TestACallerLearnsThatANodeIsStarting(t *testing.T) {
	eachVersion(t, func(t *testing.T, newServer func(Service) server) {
		network, e := connect(t, newServer, hello(1, "ours", 1))
		e.starting.Store(true)
		if _, err := network.Call(t.Context(), 2, Control, &peerpb.Call{}); !errors.Is(err, ErrStarting) || !errors.Is(err, ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAServerAnswersInFramesAndOverGRPC(t *testing.T) {
	network, e := connect(t, current, hello(1, "ours", 1))
	expectEcho(t, network, Control, 1)
	if e.overGRPC.Load() != 0 {
		t.Error("two nodes of this build talk over gRPC")
	}
	address := network.Addresses()[2]
	if answer, err := Identify(t.Context(), nil, address); answer.GetHello().GetClusterId() != "ours" {
		t.Errorf("Identify got %v (%v)", answer, err)
	}
	conn, err := network.Dial.connectGRPC(address)
	testkit.Must(t, err)
	defer conn.Close()
	stream, err := peerpb.NewPeerServiceClient(conn).Exchange(t.Context())
	testkit.Must(t, err)
	testkit.Must(t, stream.Send(&peerpb.ExchangeRequest{Hello: hello(1, "ours", 1)}))
	if response, err := stream.Recv(); response.GetHello().GetMember().GetNode() != 2 {
		t.Errorf("a caller of version 1 got %v (%v)", response, err)
	}
}

func TestNoCallOutlastsItsContextWhenThePeerStopsReading(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		network, e := connect(t, current, hello(1, "ours", 1))
		expectEcho(t, network, Control, 1)
		e.deaf.Store(true)
		// Each is small enough to be written by its caller. Together they fill the connection and the queue.
		for sent := 0; ; sent++ {
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			began := time.Now()
			_, err := network.Call(ctx, 2, Control, carrying(make([]byte, inlineBytes/2)))
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) || time.Since(began) > time.Millisecond || sent > 4*queueLength {
				t.Fatalf("call %d got %v after %v", sent, err, time.Since(began))
			}
			if errors.Is(err, ErrNotSent) {
				return
			}
		}
	})
}

func TestAServerKeepsAnIdleCallerAndDropsASilentOrDeafOne(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		network, e := connect(t, current, hello(1, "ours", 1))
		expectEcho(t, network, Control, 1)
		greet := func() callStream {
			stream, hangUp, err := network.Dial.connect(t.Context(), network.Addresses()[2])
			testkit.Must(t, err)
			t.Cleanup(hangUp)
			testkit.Must(t, stream.Send(&peerpb.ExchangeRequest{Hello: hello(1, "ours", 1)}))
			return stream
		}
		greet()
		deaf := greet()
		for range 8 {
			_ = deaf.Send(&peerpb.ExchangeRequest{Calls: []*peerpb.Call{carrying(make([]byte, 1<<20))}}) // It may have been dropped.
			time.Sleep(silenceLimit / 4)
		}
		if e.open.Load() != 1 || network.Hello(2) == nil {
			t.Errorf("%d streams are open, and the idle link has the hello %v", e.open.Load(), network.Hello(2))
		}
	})
}

func TestMessagesThatWaitShareAWriteAndAreNotOvertaken(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		writes := make(chan []*peerpb.Call, 3)
		box := newOutbox(callBytes, func(calls []*peerpb.Call) error {
			writes <- calls
			return nil
		}, nil)
		calls := []*peerpb.Call{{Id: 1}, {Id: 2}, {Id: 3}, carrying(make([]byte, coalesceBytes)), {Id: 5}}
		for i, call := range calls {
			box.post(t.Context(), nil, call, i%2 == 0)
		}
		if len(writes) != 1 {
			t.Fatalf("the callers made %d writes", len(writes))
		}
		go box.run(t.Context(), nil)
		for i, want := range [][]*peerpb.Call{calls[:1], calls[1:4], calls[4:]} {
			if got := <-writes; !slices.Equal(got, want) {
				t.Fatalf("write %d has %d calls, or the wrong ones", i, len(got))
			}
		}
	})
}

func FuzzFrameReader(f *testing.F) {
	for _, size := range []int{0, 100, bufferedBytes} {
		var frame bytes.Buffer
		testkit.Must(f, (&frameWriter{conn: &frame}).write(&peerpb.ExchangeRequest{Calls: []*peerpb.Call{carrying(make([]byte, size))}}))
		f.Add(frame.Bytes())
		f.Add(frame.Bytes()[:frame.Len()-1])
	}
	f.Add(binary.BigEndian.AppendUint32(nil, math.MaxUint32))
	f.Fuzz(func(t *testing.T, data []byte) {
		reader, got, want := newFrameReader(bytes.NewReader(data)), new(peerpb.ExchangeRequest), new(peerpb.ExchangeRequest)
		err, whole := reader.read(got), false
		if len(data) >= lengthBytes {
			size, rest := int(binary.BigEndian.Uint32(data)), data[lengthBytes:]
			whole = size <= min(len(rest), maxHelloBytes) && proto.Unmarshal(rest[:size], want) == nil
		}
		if whole != (err == nil) || (whole && !proto.Equal(got, want)) {
			t.Fatalf("got %v (%v), want %v", got, err, want)
		}
	})
}
