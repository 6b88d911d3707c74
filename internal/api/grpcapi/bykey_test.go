package grpcapi_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const keyedPartitions = 4

func startKeyed(t *testing.T, config map[string]string) *embedded.Plain {
	t.Parallel()
	n := embedded.StartPlain(t, broker.Config{})
	_, err := n.API.CreateTopic(testkit.Context(t), &api.CreateTopicRequest{Name: "t", Partitions: keyedPartitions, Config: config})
	testkit.Must(t, err)
	return n
}

// keyed returns records whose values are their indexes, with each key used several times.
func keyed(count int) (all []*api.Record) {
	for i := range count {
		all = append(all, &api.Record{Key: fmt.Append(nil, "key ", i%20), Value: fmt.Append(nil, i)})
	}
	return all
}

func valuesByPartition(t *testing.T, n *embedded.Plain) (values [keyedPartitions][]string) {
	for i := range values {
		values[i] = embedded.Values(n.Fetch(t, &api.FetchRequest{Topic: "t", Partition: int32(i)}))
	}
	return values
}

func TestAPlainClientsKeysChooseThePartitionsAsTheLibrarysDo(t *testing.T) {
	n := startKeyed(t, nil)
	sent := append(keyed(100), &api.Record{Key: []byte{}, Value: []byte("empty key")}, &api.Record{Value: []byte("no key")})
	positions := n.Produce(t, &api.ProduceRequest{Topic: "t", ByKey: true, Records: sent}).GetPositions()
	if len(positions) != len(sent) {
		t.Fatalf("%d records got %d positions", len(sent), len(positions))
	}
	var want [keyedPartitions][]string
	for i, record := range sent {
		partition := positions[i].GetPartition()
		if record.Key != nil && partition != client.PartitionForKey(record.Key, keyedPartitions) {
			t.Errorf("key %q went to partition %d", record.Key, partition)
		}
		if positions[i].Offset == nil || positions[i].GetOffset() != int64(len(want[partition])) {
			t.Errorf("record %d is at {%v}, want offset %d", i, positions[i], len(want[partition]))
		}
		want[partition] = append(want[partition], string(record.Value))
	}
	// Without by_key, a partition that is not on the wire is partition 0.
	n.Produce(t, &api.ProduceRequest{Topic: "t", Records: keyed(3)})
	want[0] = append(want[0], "0", "1", "2")
	if got := valuesByPartition(t, n); !slices.EqualFunc(got[:], want[:], slices.Equal) {
		t.Errorf("the partitions hold %q, want %q", got, want)
	}
}

func TestABadProduceByKeyWritesToNoPartition(t *testing.T) {
	n := startKeyed(t, map[string]string{"cleanup.policy": "compact", "max.message.bytes": "8192"})
	for _, tc := range []struct {
		request *api.ProduceRequest
		code    errcode.Code
		says    string
	}{
		{&api.ProduceRequest{Records: append(keyed(20), &api.Record{})}, errcode.Invalid, "needs a key"},
		{&api.ProduceRequest{Records: append(keyed(20), &api.Record{Key: []byte(strings.Repeat("k", 9000))})}, errcode.TooLarge, "max.message.bytes"},
		{&api.ProduceRequest{Records: keyed(20), Acks: 9}, errcode.Invalid, "unknown acks"},
		{&api.ProduceRequest{Records: keyed(20), Partition: 1}, errcode.Invalid, "not both"},
		{&api.ProduceRequest{Records: keyed(20), Sequence: &api.Sequence{ProducerId: 7}}, errcode.Invalid, "idempotent"},
		{&api.ProduceRequest{Records: keyed(20), TransactionalId: "x"}, errcode.Invalid, "transaction"},
		{&api.ProduceRequest{Batch: []byte("a batch")}, errcode.Invalid, "plain records"},
		{&api.ProduceRequest{}, errcode.Invalid, "plain records"},
	} {
		tc.request.Topic, tc.request.ByKey = "t", true
		_, err := n.API.Produce(testkit.Context(t), tc.request)
		embedded.WantRefusal(t, err, tc.code, tc.says)
	}
	stream, err := n.API.ProduceStream(testkit.Context(t))
	testkit.Must(t, err)
	testkit.Must(t, stream.Send(&api.ProduceStreamRequest{Produce: &api.ProduceRequest{Topic: "t", ByKey: true, Records: keyed(20)}}))
	if response, err := stream.Recv(); response.GetError().GetCode() != errcode.Invalid {
		t.Errorf("a stream answered {%v} and %v", response, err)
	}
	if got := valuesByPartition(t, n); len(slices.Concat(got[:]...)) > 0 {
		t.Errorf("the partitions hold %q", got)
	}
}

func TestAProduceByKeyThatPartlyFailsSaysWhichRecordsAreMissing(t *testing.T) {
	n := startKeyed(t, map[string]string{"protect.groups": "slow", "protect.max.lag": "1"})
	n.Write(t, "t", "fills partition 0")
	sent := keyed(20)
	var refused []int32
	for i, record := range sent {
		if client.PartitionForKey(record.Key, keyedPartitions) == 0 {
			refused = append(refused, int32(i))
		}
	}
	request := &api.ProduceRequest{Topic: "t", ByKey: true, Records: sent}
	_, err := n.API.Produce(testkit.Context(t), request)
	failed := embedded.WantRefusal(t, err, errcode.OutcomeUnknown, fmt.Sprintf("%d were written, %d were not", len(sent)-len(refused), len(refused))).GetRecords()
	if !slices.Equal(failed.GetRefused(), refused) || len(failed.GetUnknown()) > 0 {
		t.Errorf("the error lists {%v}, want %v refused", failed, refused)
	}
	// With every partition full, nothing is written, and the error has its own code.
	_, err = n.API.Produce(testkit.Context(t), request)
	embedded.WantRefusal(t, err, errcode.GroupBehind, `"slow"`)
	if got := valuesByPartition(t, n); len(slices.Concat(got[:]...)) != 1+len(sent)-len(refused) {
		t.Errorf("the partitions hold %q", got)
	}
}
