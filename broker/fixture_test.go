package broker_test

import (
	"cmp"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// TestMain checks that no node leaves a goroutine behind, whether it was closed or failed to start.
func TestMain(m *testing.M) {
	testkit.Overlap(2)
	goleak.VerifyTestMain(m)
}

// node is an embedded broker and a plain gRPC client of it.
type node struct {
	*broker.Node
	api.BrokerServiceClient
	conn *grpc.ClientConn
	dir  string
}

// launch starts a node on a free port, in a new directory unless config names one.
func launch(t *testing.T, config broker.Config) *node {
	t.Helper()
	if config.Listen, config.Logger = testkit.AnyPort, cmp.Or(config.Logger, testkit.Logger(t)); config.Dir == "" {
		config.Dir = t.TempDir()
	}
	started, err := broker.Start(config)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, started.Close()) })
	conn, err := grpc.NewClient(started.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	testkit.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &node{started, api.NewBrokerServiceClient(conn), conn, config.Dir}
}

func start(t *testing.T, config broker.Config) *node {
	t.Helper()
	n := launch(t, config)
	testkit.Must(t, n.Ready(testkit.Context(t)))
	return n
}

// create makes a topic of one partition. Settings are key=value.
func (n *node) create(t *testing.T, name string, settings ...string) *api.Topic {
	t.Helper()
	request := &api.CreateTopicRequest{Name: name, Config: map[string]string{}}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		request.Config[key] = value
	}
	response, err := n.CreateTopic(testkit.Context(t), request)
	testkit.Must(t, err)
	return response.GetTopic()
}

func records(values ...string) (all []*api.Record) {
	for _, value := range values {
		all = append(all, &api.Record{Value: []byte(value)})
	}
	return all
}

func valuesOf(response *api.FetchResponse) (values []string) {
	for _, record := range response.GetRecords() {
		values = append(values, string(record.GetValue()))
	}
	return values
}

func (n *node) produce(t *testing.T, request *api.ProduceRequest) *api.ProduceResponse {
	t.Helper()
	response, err := n.Produce(testkit.Context(t), request)
	testkit.Must(t, err)
	return response
}

func (n *node) write(t *testing.T, topic string, values ...string) *api.ProduceResponse {
	t.Helper()
	return n.produce(t, &api.ProduceRequest{Topic: topic, Records: records(values...)})
}

func (n *node) fetch(t *testing.T, request *api.FetchRequest) *api.FetchResponse {
	t.Helper()
	response, err := n.Fetch(testkit.Context(t), request)
	testkit.Must(t, err)
	return response
}

// expectLog checks all that a topic's first partition holds from an offset on.
func (n *node) expectLog(t *testing.T, topic string, offset int64, want ...string) {
	t.Helper()
	var got []string
	for more := true; more; {
		response := n.fetch(t, &api.FetchRequest{Topic: topic, Offset: offset})
		got, offset = append(got, valuesOf(response)...), response.GetNextOffset()
		more = offset < response.GetEndOffset()
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		t.Fatalf("%s holds %.20q, want %.20q", topic, got, want)
	}
}

func (n *node) offsets(t *testing.T, topic string) *api.PartitionOffsets {
	t.Helper()
	response, err := n.ListOffsets(testkit.Context(t), &api.ListOffsetsRequest{Topic: topic})
	testkit.Must(t, err)
	testkit.Must(t, errcode.FromProto(response.GetPartitions()[0].GetError()))
	return response.GetPartitions()[0]
}

// diskBytes returns the size of a topic's files.
func (n *node) diskBytes(topic *api.Topic) (total int64) {
	_ = filepath.WalkDir(n.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(path, topic.GetId()) {
			if info, err := entry.Info(); err == nil { // it may have just been removed
				total += info.Size()
			}
		}
		return nil
	})
	return total
}

// expectRefusal returns the detail of a failed call.
func expectRefusal(t *testing.T, err error, code errcode.Code, says string) *api.Error {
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
