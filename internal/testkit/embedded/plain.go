package embedded

import (
	"crypto/tls"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Dial returns a gRPC connection to the node, which is not encrypted if config is nil.
func (n *Node) Dial(t testing.TB, config *tls.Config, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	transport := insecure.NewCredentials()
	if config != nil {
		transport = credentials.NewTLS(config)
	}
	options = append(options, grpc.WithContextDialer(virtual.Dialer(t)))
	conn, err := grpc.NewClient(n.Addr(), append(options, grpc.WithTransportCredentials(transport), grpc.WithNoProxy())...)
	testkit.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// Plain is a node and a generated gRPC client of it, which is an admin, and neither retries nor looks for leaders.
// Its shorthands take the test, so that subtests can share it.
type Plain struct {
	*Node
	API  api.BrokerServiceClient
	Conn *grpc.ClientConn
}

// StartPlain is Start, with a plain client.
func StartPlain(t testing.TB, config broker.Config, options ...Option) *Plain {
	t.Helper()
	return Start(t, config, options...).Plain(t)
}

// Plain connects a plain client.
func (n *Node) Plain(t testing.TB) *Plain {
	t.Helper()
	var config *tls.Config
	if n.Certs != nil {
		config = n.Certs.Admin()
	}
	conn := n.Dial(t, config)
	return &Plain{n, api.NewBrokerServiceClient(conn), conn}
}

// Create makes a topic. Settings are key=value.
func (p *Plain) Create(t testing.TB, topic string, partitions int32, settings ...string) *api.Topic {
	t.Helper()
	response, err := p.API.CreateTopic(testkit.Context(t), &api.CreateTopicRequest{Name: topic, Partitions: partitions, Config: testkit.Settings(settings...)})
	testkit.Must(t, err)
	return response.GetTopic()
}

func (p *Plain) Produce(t testing.TB, request *api.ProduceRequest) *api.ProduceResponse {
	t.Helper()
	response, err := p.API.Produce(testkit.Context(t), request)
	testkit.Must(t, err)
	return response
}

// Write appends one batch to a topic's first partition.
func (p *Plain) Write(t testing.TB, topic string, values ...string) *api.ProduceResponse {
	t.Helper()
	return p.Produce(t, &api.ProduceRequest{Topic: topic, Records: Records(values...)})
}

func (p *Plain) Fetch(t testing.TB, request *api.FetchRequest) *api.FetchResponse {
	t.Helper()
	response, err := p.API.Fetch(testkit.Context(t), request)
	testkit.Must(t, err)
	return response
}

// WantLog checks all that a topic's first partition holds from an offset on.
func (p *Plain) WantLog(t testing.TB, topic string, offset int64, want ...string) {
	t.Helper()
	var got []string
	for more := true; more; {
		response := p.Fetch(t, &api.FetchRequest{Topic: topic, Offset: offset})
		got, offset = append(got, Values(response)...), response.GetNextOffset()
		more = offset < response.GetEndOffset()
	}
	testkit.WantEqual(t, "topic "+topic, got, want...)
}

// Offsets returns those of a topic's first partition.
func (p *Plain) Offsets(t testing.TB, topic string) *api.PartitionOffsets {
	t.Helper()
	response, err := p.API.ListOffsets(testkit.Context(t), &api.ListOffsetsRequest{Topic: topic})
	testkit.Must(t, err)
	testkit.Must(t, errcode.FromProto(response.GetPartitions()[0].GetError()))
	return response.GetPartitions()[0]
}

// Records makes a record of each value.
func Records(values ...string) (records []*api.Record) {
	for _, value := range values {
		records = append(records, &api.Record{Value: []byte(value)})
	}
	return records
}

// Values returns those of the records that were fetched.
func Values(response *api.FetchResponse) (values []string) {
	for _, record := range response.GetRecords() {
		values = append(values, string(record.GetValue()))
	}
	return values
}

// WantRefusal checks the code and a part of the text of a failed call, and returns its detail.
func WantRefusal(t testing.TB, err error, code errcode.Code, says string) *api.Error {
	t.Helper()
	var detail *api.Error
	if details := status.Convert(err).Details(); len(details) == 1 {
		detail, _ = details[0].(*api.Error)
	}
	if detail.GetCode() != code || !strings.Contains(status.Convert(err).Message(), says) {
		t.Errorf("got %v (%v), want %v saying %q", err, detail.GetCode(), code, says)
	}
	return detail
}
