package compat_test

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// The brokers' clocks start at these times, whatever the date is, so that nothing in a
// fixture ever expires. The gap is within every timeout and retention that a fixture has.
var (
	writtenAt = time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)
	openedAt  = writtenAt.Add(2 * time.Minute)
)

// cluster is secured brokers in this process, and their admin.
type cluster struct {
	*client.Client
	t     *testing.T
	ctx   context.Context
	certs *certstest.Set
	nodes []*broker.Node
	raw   pb.BrokerServiceClient
}

// start runs a broker in each directory, on free ports. Stored addresses are out of date
// and may be another program's by now, so the brokers reach each other only by routes.
func start(t *testing.T, clock time.Time, dirs ...string) *cluster {
	ctx := testkit.ContextFor(t, time.Minute)
	c := &cluster{t: t, ctx: ctx, certs: certstest.New(t)}
	offset := time.Until(clock)
	routes, entrances := map[int]string{}, make([]net.Listener, len(dirs))
	for i := range dirs {
		entrance, err := net.Listen("tcp", testkit.AnyPort)
		testkit.Must(t, err)
		entrances[i], routes[i+1] = entrance, entrance.Addr().String()
	}
	for i, dir := range dirs {
		config := broker.Config{
			ID: i + 1, Dir: dir, Listen: testkit.AnyPort, KafkaListen: testkit.AnyPort, Routes: routes,
			TLSCA: c.certs.CA, TLSCert: c.certs.BrokerCert, TLSKey: c.certs.BrokerKey,
			Logger: testkit.Logger(t),
		}
		if i > 0 {
			config.Join = routes[1]
		}
		started, err := broker.StartIn(broker.Environment{Now: func() time.Time { return time.Now().Add(offset) }}, config)
		testkit.Must(t, err)
		c.nodes = append(c.nodes, started)
		relay(t, entrances[i], started.Addr())
		t.Cleanup(func() { _ = started.Close() })
	}
	for _, n := range c.nodes {
		testkit.Must(t, n.Ready(ctx))
	}
	for _, n := range c.nodes {
		c.raw = c.dial(n)
		c.eventually("a broker knows every new address", c.knowsAddresses)
	}
	c.Client = c.connect(client.Config{TLS: c.certs.Admin()})
	c.awaitHealth()
	return c
}

// relay gives a broker an address that is known before the broker has a port. The
// connections end when the brokers do.
func relay(t *testing.T, entrance net.Listener, target string) {
	var tasks sync.WaitGroup
	t.Cleanup(func() {
		entrance.Close()
		tasks.Wait()
	})
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
		from.Close()
	}
	tasks.Go(func() {
		for {
			in, err := entrance.Accept()
			if err != nil {
				return
			}
			out, err := net.Dial("tcp", target)
			if err != nil {
				in.Close()
				return
			}
			tasks.Go(func() { pipe(in, out) })
			tasks.Go(func() { pipe(out, in) })
		}
	})
}

func (c *cluster) dial(n *broker.Node) pb.BrokerServiceClient {
	conn, err := grpc.NewClient("passthrough:///"+n.Addr(), grpc.WithTransportCredentials(credentials.NewTLS(c.certs.Admin())), grpc.WithNoProxy())
	testkit.Must(c.t, err)
	c.t.Cleanup(func() { conn.Close() })
	return pb.NewBrokerServiceClient(conn)
}

func (c *cluster) knowsAddresses() bool {
	metadata, err := c.raw.Metadata(c.ctx, &pb.MetadataRequest{})
	brokers := metadata.GetBrokers()
	return err == nil && len(brokers) == len(c.nodes) &&
		!slices.ContainsFunc(brokers, func(b *pb.Broker) bool { return b.GetAddress() != c.nodes[b.GetId()-1].Addr() })
}

func (c *cluster) connect(config client.Config) *client.Client {
	config.Brokers = []string{c.nodes[0].Addr()}
	connected, err := client.New(config)
	testkit.Must(c.t, err)
	c.t.Cleanup(func() { _ = connected.Close() })
	return connected
}

func (c *cluster) kafka(login sasl.Mechanism, options ...kgo.Opt) *kgo.Client {
	connected, err := kgo.NewClient(append(options, kgo.SeedBrokers(c.nodes[0].KafkaAddr()), kgo.DialTLSConfig(c.certs.Client()), kgo.SASL(login))...)
	testkit.Must(c.t, err)
	c.t.Cleanup(connected.Close)
	return connected
}

func (c *cluster) eventually(what string, done func() bool) {
	c.t.Helper()
	testkit.Until(c.ctx, c.t, what, done)
}

func (c *cluster) awaitHealth() {
	c.t.Helper()
	c.eventually("every replica is in sync", func() bool {
		state, err := c.ClusterStatus(c.ctx)
		return err == nil && state.Healthy
	})
}

// call repeats a raw request, which has to be idempotent, while leaders are on the move.
func call[Req, Resp any](c *cluster, method func(context.Context, Req, ...grpc.CallOption) (Resp, error), request Req) Resp {
	c.t.Helper()
	for {
		response, err := method(c.ctx, request)
		if status.Code(err) != codes.Unavailable || c.ctx.Err() != nil {
			testkit.Must(c.t, err)
			return response
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (c *cluster) stop() {
	for _, n := range c.nodes {
		testkit.Must(c.t, n.Close())
	}
}
