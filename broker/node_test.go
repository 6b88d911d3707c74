package broker_test

import (
	"fmt"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc/health/grpc_health_v1"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// TestMain checks that no node leaves a goroutine behind, whether it was closed or failed to start.
func TestMain(m *testing.M) {
	testkit.Overlap(2)
	goleak.VerifyTestMain(m)
}

func TestANodeIsHealthyOnlyInACluster(t *testing.T) {
	t.Parallel()
	waiting := embedded.Launch(t, broker.Config{ID: 2, Join: testkit.SilentAddr(t)}).Plain(t)
	for n, want := range map[*embedded.Plain]string{embedded.StartPlain(t, broker.Config{}): "SERVING", waiting: "NOT_SERVING"} {
		got, err := grpc_health_v1.NewHealthClient(n.Conn).Check(testkit.Context(t), &grpc_health_v1.HealthCheckRequest{})
		if err != nil || got.GetStatus().String() != want {
			t.Errorf("got %v (%v), want %s", got, err, want)
		}
	}
	_, err := waiting.API.Metadata(testkit.Context(t), &api.MetadataRequest{})
	embedded.WantRefusal(t, err, errcode.Unavailable, "not in a cluster yet")
}

func TestReflectionDescribesTheAPI(t *testing.T) {
	t.Parallel()
	stream, err := reflection.NewServerReflectionClient(embedded.StartPlain(t, broker.Config{}).Conn).ServerReflectionInfo(testkit.Context(t))
	testkit.Must(t, err)
	testkit.Must(t, stream.Send(&reflection.ServerReflectionRequest{
		MessageRequest: &reflection.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "millpond.v1.BrokerService"},
	}))
	response, err := stream.Recv()
	testkit.Must(t, err)
	described := fmt.Sprintf("%s", response.GetFileDescriptorResponse().GetFileDescriptorProto())
	for _, name := range []string{"ProduceStream", "event_time_ms", "ERROR_CODE_NOT_LEADER"} {
		if !strings.Contains(described, name) {
			t.Errorf("the descriptors lack %s", name)
		}
	}
}

func TestARestartKeepsRecordsTrimsProducersAndGroupOffsets(t *testing.T) {
	t.Parallel()
	n, ctx := embedded.StartPlain(t, broker.Config{ID: 4}), testkit.Context(t)
	n.Create(t, "t", 1, "segment.bytes=4KiB")
	first := &api.ProduceRequest{Topic: "t", Records: embedded.Records("a", "b"), Sequence: &api.Sequence{ProducerId: 7}}
	n.Produce(t, first)
	var values []string
	for i := range 20 {
		values = append(values, fmt.Sprintf("%-1000d", i))
		n.Write(t, "t", values[i])
	}
	_, err := n.API.TrimPartition(ctx, &api.TrimPartitionRequest{Topic: "t", BeforeOffset: 12})
	testkit.Must(t, err)
	_, err = n.API.CommitOffsets(ctx, &api.CommitOffsetsRequest{Group: "g", Offsets: []*api.GroupOffset{{Topic: "t", Offset: 15}}})
	testkit.Must(t, err)
	testkit.Must(t, n.Close())
	<-n.Done()
	if n.Err() != nil {
		t.Errorf("a closed node reports %v", n.Err())
	}

	n = embedded.StartPlain(t, broker.Config{Dir: n.Config.Dir})
	if retry := n.Produce(t, first); !retry.GetDuplicate() || retry.GetOffset() != 0 {
		t.Errorf("the retry got %v", retry)
	}
	n.Write(t, "t", "after")
	n.WantLog(t, "t", 12, append(values[10:], "after")...)
	_, err = n.API.Fetch(ctx, &api.FetchRequest{Topic: "t", Offset: 2})
	if r := embedded.WantRefusal(t, err, errcode.OutOfRange, "10 records are gone").GetRange(); r.GetStartOffset() != 12 || r.GetEndOffset() != 23 {
		t.Errorf("the range is %v", r)
	}
	committed, err := n.API.FetchOffsets(ctx, &api.FetchOffsetsRequest{Group: "g"})
	testkit.Must(t, err)
	if len(committed.GetOffsets()) != 1 || committed.GetOffsets()[0].GetOffset() != 15 {
		t.Errorf("the group has %v", committed)
	}
}
