package broker_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc/health/grpc_health_v1"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestANodeIsHealthyOnlyInACluster(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", testkit.AnyPort)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	waiting := launch(t, broker.Config{ID: 2, Join: silent.Addr().String()})
	for n, want := range map[*node]string{start(t, broker.Config{}): "SERVING", waiting: "NOT_SERVING"} {
		got, err := grpc_health_v1.NewHealthClient(n.conn).Check(testkit.Context(t), &grpc_health_v1.HealthCheckRequest{})
		if err != nil || got.GetStatus().String() != want {
			t.Errorf("got %v (%v), want %s", got, err, want)
		}
	}
	_, err = waiting.Metadata(testkit.Context(t), &api.MetadataRequest{})
	expectRefusal(t, err, errcode.Unavailable, "not in a cluster yet")
}

func TestReflectionDescribesTheAPI(t *testing.T) {
	t.Parallel()
	stream, err := reflection.NewServerReflectionClient(start(t, broker.Config{}).conn).ServerReflectionInfo(testkit.Context(t))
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
	n, ctx := start(t, broker.Config{ID: 4}), testkit.Context(t)
	n.create(t, "t", "segment.bytes=4KiB")
	first := &api.ProduceRequest{Topic: "t", Records: records("a", "b"), Sequence: &api.Sequence{ProducerId: 7}}
	n.produce(t, first)
	var values []string
	for i := range 20 {
		values = append(values, fmt.Sprintf("%-1000d", i))
		n.write(t, "t", values[i])
	}
	_, err := n.TrimPartition(ctx, &api.TrimPartitionRequest{Topic: "t", BeforeOffset: 12})
	testkit.Must(t, err)
	_, err = n.CommitOffsets(ctx, &api.CommitOffsetsRequest{Group: "g", Offsets: []*api.GroupOffset{{Topic: "t", Offset: 15}}})
	testkit.Must(t, err)
	testkit.Must(t, n.Close())
	if <-n.Done(); n.Err() != nil {
		t.Errorf("a closed node reports %v", n.Err())
	}

	n = start(t, broker.Config{Dir: n.dir})
	if retry := n.produce(t, first); !retry.GetDuplicate() || retry.GetOffset() != 0 {
		t.Errorf("the retry got %v", retry)
	}
	n.write(t, "t", "after")
	n.expectLog(t, "t", 12, append(values[10:], "after")...)
	_, err = n.Fetch(ctx, &api.FetchRequest{Topic: "t", Offset: 2})
	if r := expectRefusal(t, err, errcode.OutOfRange, "10 records are gone").GetRange(); r.GetStartOffset() != 12 || r.GetEndOffset() != 23 {
		t.Errorf("the range is %v", r)
	}
	committed, err := n.FetchOffsets(ctx, &api.FetchOffsetsRequest{Group: "g"})
	testkit.Must(t, err)
	if len(committed.GetOffsets()) != 1 || committed.GetOffsets()[0].GetOffset() != 15 {
		t.Errorf("the group has %v", committed)
	}
}

const valueBytes = 10_000

// filled returns a node with 50 records in a topic, all still on disk.
func filled(t *testing.T, settings ...string) (n *node, topic *api.Topic, values []string) {
	t.Parallel()
	n = start(t, broker.Config{})
	topic = n.create(t, "t", settings...)
	for i := range 50 {
		values = append(values, fmt.Sprintf("%-*d", valueBytes, i))
		n.write(t, "t", values[i])
	}
	if size := n.diskBytes(topic); size < 50*valueBytes {
		t.Fatalf("the topic takes only %d bytes", size)
	}
	return n, topic, values
}

func (n *node) alter(t *testing.T, key, value string, dryRun bool) int64 {
	response, err := n.AlterTopic(testkit.Context(t), &api.AlterTopicRequest{Name: "t", Config: map[string]string{key: value}, DryRun: dryRun})
	testkit.Must(t, err)
	return response.GetRecordsExpiring()
}

func TestRetentionByBytesKeepsTheNewestAndFreesTheRest(t *testing.T) {
	n, topic, values := filled(t, "segment.bytes=32KiB")
	if expiring := n.alter(t, "retention.bytes", "1", true); expiring != 49 {
		t.Errorf("the dry run counts %d records", expiring)
	}
	n.alter(t, "retention.bytes", fmt.Sprint(10*valueBytes), false)
	testkit.Eventually(t, "the disk is freed", func() bool { return n.diskBytes(topic) < 16*valueBytes })
	if got := n.offsets(t, "t"); got.GetStartOffset() != 40 {
		t.Errorf("the offsets are %v", got)
	}
	n.expectLog(t, "t", 40, values[40:]...)
}

func TestRetentionByTimeFreesEvenTheActiveSegment(t *testing.T) {
	n, topic, _ := filled(t)
	if expiring := n.alter(t, "retention.ms", "1h", true); expiring != 0 {
		t.Errorf("an hour's retention would remove %d new records", expiring)
	}
	n.alter(t, "retention.ms", "100", false)
	testkit.Eventually(t, "the disk is freed", func() bool { return n.diskBytes(topic) < valueBytes })
	n.alter(t, "retention.ms", "", false)
	testkit.Must(t, n.Close())

	n = start(t, broker.Config{Dir: n.dir})
	if got := n.write(t, "t", "next"); got.GetOffset() != 50 {
		t.Errorf("the emptied partition went on at %d", got.GetOffset())
	}
	n.expectLog(t, "t", 50, "next")
}

func TestDeletingATopicFreesItsDiskAndItsName(t *testing.T) {
	n, topic, _ := filled(t)
	_, err := n.DeleteTopic(testkit.Context(t), &api.DeleteTopicRequest{Name: "t"})
	testkit.Must(t, err)
	n.create(t, "t")
	n.write(t, "t", "new")
	n.expectLog(t, "t", 0, "new")
	testkit.Eventually(t, "the disk is freed", func() bool { return n.diskBytes(topic) == 0 })
}
