package compat_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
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
	*embedded.Driver
	nodes []*embedded.Node
	raw   pb.BrokerServiceClient
}

// start runs a broker in each directory, on free ports. Stored addresses are out of date
// and may be another program's by now, so the brokers reach each other only by routes.
func start(t *testing.T, clock time.Time, dirs ...string) *cluster {
	c, certs, offset := new(cluster), certstest.New(t), time.Until(clock)
	environment := broker.Environment{Now: func() time.Time { return time.Now().Add(offset) }}
	routes := map[int]string{}
	for i := range dirs {
		routes[i+1] = testkit.ReserveAddr(t)
	}
	for i, dir := range dirs {
		config := broker.Config{ID: i + 1, Dir: dir, Listen: routes[i+1], Routes: routes}
		if i > 0 {
			config.Join = routes[1]
		}
		c.nodes = append(c.nodes, embedded.Launch(t, config, embedded.Kafka, embedded.TLS(certs), embedded.In(environment)))
	}
	c.Driver = c.nodes[0].Connect(t, client.Config{})
	for _, n := range c.nodes {
		testkit.Must(t, n.Ready(c.Ctx))
	}
	for _, n := range c.nodes {
		c.raw = n.Plain(t).API
		c.Eventually("a broker knows every new address", c.knowsAddresses)
	}
	c.AwaitHealth()
	return c
}

func (c *cluster) knowsAddresses() bool {
	metadata, err := c.raw.Metadata(c.Ctx, &pb.MetadataRequest{})
	brokers := metadata.GetBrokers()
	return err == nil && len(brokers) == len(c.nodes) &&
		!slices.ContainsFunc(brokers, func(b *pb.Broker) bool { return b.GetAddress() != c.nodes[b.GetId()-1].Addr() })
}

func (c *cluster) kafka(login sasl.Mechanism, options ...kgo.Opt) *kgo.Client {
	return embedded.Franz(c.T, []string{c.nodes[0].KafkaAddr()}, append(options, kgo.DialTLSConfig(c.nodes[0].Certs.Client()), kgo.SASL(login))...)
}

// call repeats a raw request, which has to be idempotent, while leaders are on the move.
func call[Req, Resp any](c *cluster, method func(context.Context, Req, ...grpc.CallOption) (Resp, error), request Req) Resp {
	c.T.Helper()
	for {
		response, err := method(c.Ctx, request)
		if status.Code(err) != codes.Unavailable || c.Ctx.Err() != nil {
			testkit.Must(c.T, err)
			return response
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (c *cluster) stop() {
	for _, n := range c.nodes {
		n.Stop()
	}
}
