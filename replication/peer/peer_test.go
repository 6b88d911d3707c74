package peer

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func hello(node int32, cluster string, version uint32) *peerpb.Hello {
	return &peerpb.Hello{MinVersion: version, MaxVersion: version, ClusterId: cluster, Member: &statepb.Member{Node: node, Disk: "disk"}}
}

// echo is node 2. It answers with the term that it was sent, and never answers the group "hang".
type echo struct {
	peerpb.UnimplementedPeerServiceServer
	hanging chan struct{}
}

func (e *echo) Exchange(stream peerpb.PeerService_ExchangeServer) error {
	network := NewNetwork(hello(2, "ours", 1), nil)
	defer network.Close()
	return network.Serve(stream, func(ctx context.Context, _ *peerpb.Hello, call *peerpb.Call) (*peerpb.Reply, error) {
		if call.GetGroup() == "hang" {
			e.hanging <- struct{}{}
			<-ctx.Done()
		}
		return &peerpb.Reply{Term: call.GetVote().GetTerm()}, nil
	})
}

// connect returns a network that takes the echo for nodes 2 and 3.
func connect(t *testing.T, self *peerpb.Hello) (*Network, *echo) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	server, e := grpc.NewServer(grpc.WaitForHandlers(true)), &echo{hanging: make(chan struct{}, 1)}
	peerpb.RegisterPeerServiceServer(server, e)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	network := NewNetwork(self, nil)
	t.Cleanup(network.Close)
	network.SetAddress(2, listener.Addr().String())
	network.SetAddress(3, listener.Addr().String())
	return network, e
}

func expectEcho(t *testing.T, network *Network, lane Lane, term uint64) {
	reply, err := network.Call(t.Context(), 2, lane, &peerpb.Call{Disk: "disk", Body: &peerpb.Call_Vote{Vote: &peerpb.Vote{Term: term}}})
	if err != nil || reply.GetTerm() != term {
		t.Errorf("call %d got %v (%v)", term, reply, err)
	}
}

func TestEachOfManyConcurrentCallsGetsItsOwnReply(t *testing.T) {
	network, _ := connect(t, hello(1, "ours", 1))
	var callers sync.WaitGroup
	for i := range 8 * queueLength {
		callers.Go(func() { expectEcho(t, network, Lane(i%2), uint64(i+1)) })
	}
	callers.Wait()
}

func TestASlowCallDelaysNoOtherAndAResetLeavesItsOutcomeUnknown(t *testing.T) {
	network, e := connect(t, hello(1, "ours", 1))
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
}

func TestNothingIsSentToAStranger(t *testing.T) {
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
		network, _ := connect(t, tc.self)
		if _, err := network.Call(t.Context(), tc.to, Control, &peerpb.Call{}); !errors.Is(err, ErrNotSent) || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want ErrNotSent saying %q", err, says)
		}
	}
}

func TestACallForAnotherDiskIsRefused(t *testing.T) {
	network, _ := connect(t, hello(1, "ours", 1))
	reply, err := network.Call(t.Context(), 2, Control, &peerpb.Call{Disk: "replaced"})
	if err != nil || reply.GetError().GetCode() != errcode.Unavailable {
		t.Errorf("got %v (%v)", reply, err)
	}
}
