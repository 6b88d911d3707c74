package broker

import (
	"context"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/rawcall"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// These tests reach into a node, to hold it in states that a running cluster only passes through.

func launch(t *testing.T, config Config) *Node {
	t.Helper()
	config.Dir, config.Logger = t.TempDir(), testkit.Logger(t)
	if config.Peers == nil {
		config.Listen = testkit.AnyPort
	}
	n, err := Start(config)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, n.Close()) })
	return n
}

func start(t *testing.T, config Config) *Node {
	t.Helper()
	n := launch(t, config)
	testkit.Must(t, n.Ready(testkit.Context(t)))
	return n
}

func connect(t *testing.T, config client.Config, n *Node) *client.Client {
	t.Helper()
	config.Brokers = []string{n.Addr()}
	c, err := client.New(config)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, c.Close()) })
	return c
}

func produce(t *testing.T, n *Node, topic, value string) *api.ProduceResponse {
	t.Helper()
	response, err := rawcall.Do(testkit.Context(t), connect(t, client.Config{}, n), "", api.BrokerServiceClient.Produce,
		&api.ProduceRequest{Topic: topic, Records: []*api.Record{{Value: []byte(value)}}})
	testkit.Must(t, err)
	return response
}

// deliver hands a router a request as another broker would, and returns the encoded response.
func deliver(ctx context.Context, to *forward.Router, group string, request proto.Message) ([]byte, error) {
	encoded, err := proto.Marshal(request)
	if err != nil {
		return nil, err
	}
	reply, err := to.Handle(ctx, group, &peerpb.Forward{Method: string(proto.MessageName(request)), Request: encoded, TimeoutMs: testkit.Patience.Milliseconds()})
	return reply.GetForwarded(), err
}
