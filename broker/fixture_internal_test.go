package broker

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/rawcall"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// These tests reach into a node, to hold it in states that a running cluster only passes through.

const (
	anyPort  = "127.0.0.1:0"
	patience = 30 * time.Second
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func launch(t *testing.T, config Config) *Node {
	t.Helper()
	config.Dir, config.Logger = t.TempDir(), slog.New(slog.NewTextHandler(t.Output(), nil))
	if config.Peers == nil {
		config.Listen = anyPort
	}
	n, err := Start(config)
	must(t, err)
	t.Cleanup(func() { must(t, n.Close()) })
	return n
}

func start(t *testing.T, config Config) *Node {
	t.Helper()
	n := launch(t, config)
	must(t, n.Ready(bounded(t)))
	return n
}

func connect(t *testing.T, config client.Config, n *Node) *client.Client {
	t.Helper()
	config.Brokers = []string{n.Addr()}
	c, err := client.New(config)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func produce(t *testing.T, n *Node, topic, value string) *api.ProduceResponse {
	t.Helper()
	response, err := rawcall.Do(bounded(t), connect(t, client.Config{}, n), "", api.BrokerServiceClient.Produce,
		&api.ProduceRequest{Topic: topic, Records: []*api.Record{{Value: []byte(value)}}})
	must(t, err)
	return response
}

// deliver hands a router a request as another broker would, and returns the encoded response.
func deliver(ctx context.Context, to *forward.Router, group string, request proto.Message) ([]byte, error) {
	encoded, err := proto.Marshal(request)
	if err != nil {
		return nil, err
	}
	reply, err := to.Handle(ctx, group, &peerpb.Forward{Method: string(proto.MessageName(request)), Request: encoded, TimeoutMs: patience.Milliseconds()})
	return reply.GetForwarded(), err
}
