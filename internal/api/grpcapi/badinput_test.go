package grpcapi_test

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestABadProduceIsRefusedAndStoresNothing(t *testing.T) {
	t.Parallel()
	n := embedded.StartPlain(t, broker.Config{})
	n.Create(t, "t", 1, "max.message.bytes=8KiB")
	n.Create(t, "roomy", 1)
	sequenced := func(epoch, first int32) *api.Sequence {
		return &api.Sequence{ProducerId: 7, Epoch: epoch, First: first}
	}
	atLimit, plain, x := strings.Repeat("x", 8<<10), batch.Options{Producer: batch.NoProducer}, embedded.Records("x")
	n.Produce(t, &api.ProduceRequest{Topic: "t", Records: embedded.Records(atLimit), Sequence: sequenced(1, 0)})

	good := encode(plain, "value")
	flipped := slices.Clone(good)
	flipped[len(flipped)-2] ^= 1
	bomb := encode(batch.Options{Codec: batch.Zstd, Producer: batch.NoProducer}, slices.Repeat([]string{strings.Repeat("x", 1<<20)}, 65)...)
	type request = api.ProduceRequest
	for _, tc := range []struct {
		request *request
		code    errcode.Code
		says    string
	}{
		{&request{Topic: "t", Batch: flipped}, errcode.CorruptBatch, "checksum"},
		{&request{Topic: "t", Batch: good[:len(good)-1]}, errcode.CorruptBatch, "header states"},
		{&request{Topic: "t", Batch: []byte("not a batch")}, errcode.CorruptBatch, "less than a header"},
		{&request{Topic: "t", Batch: encode(plain, atLimit, atLimit)}, errcode.TooLarge, "max.message.bytes=8192"},
		{&request{Topic: "t", Records: embedded.Records(atLimit, "x")}, errcode.TooLarge, "max.message.bytes=8192"},
		{&request{Topic: "roomy", Batch: bomb}, errcode.TooLarge, "decompress"},
		{&request{Topic: "t", Batch: batch.Marker(7, 1, true, 0)}, errcode.Invalid, "control"},
		{&request{Topic: "t"}, errcode.Invalid, "either a batch or"},
		{&request{Topic: "t", Batch: good, Records: x}, errcode.Invalid, "either a batch or"},
		{&request{Topic: "t", Records: x, Sequence: sequenced(1, 2)}, errcode.OutOfOrderSequence, "the next is 1"},
		{&request{Topic: "t", Records: x, Sequence: sequenced(0, 1)}, errcode.ProducerFenced, "has epoch 1"},
		{&request{Topic: "t", Records: x, Sequence: sequenced(1, -1)}, errcode.Invalid, "negative"},
		{&request{Topic: "t", Records: x, Sequence: sequenced(1<<16+1, 1)}, errcode.Invalid, "0 to 32767"},
		{&request{Topic: "t", Records: x, Sequence: &api.Sequence{ProducerId: 8, First: 1}}, errcode.UnknownProducer, "producer 8"},
		{&request{Topic: "t", Records: x, Sequence: sequenced(1, 1), Acks: api.Acks_ACKS_LEADER}, errcode.Invalid, "only acks=all"},
		{&request{Topic: "t", Records: x, Acks: 9}, errcode.Invalid, "unknown acks"},
		{&request{Topic: "t", Records: x, Partition: 1}, errcode.UnknownPartition, "0 to 0"},
		{&request{Topic: "t", Records: x, Partition: -1}, errcode.UnknownPartition, "0 to 0"},
		{&request{Topic: "t", Records: x, TopicId: "former"}, errcode.UnknownTopic, "deleted"},
		{&request{Topic: "missing", Records: x}, errcode.UnknownTopic, `"missing"`},
	} {
		_, err := n.API.Produce(testkit.Context(t), tc.request)
		embedded.WantRefusal(t, err, tc.code, tc.says)
	}
	n.Produce(t, &api.ProduceRequest{Topic: "t", Records: embedded.Records("next"), Sequence: sequenced(1, 1)})
	n.WantLog(t, "t", 0, atLimit, "next")
	n.WantLog(t, "roomy", 0)
}

func TestABadTopicRequestIsRefusedAndChangesNothing(t *testing.T) {
	t.Parallel()
	n, ctx := embedded.StartPlain(t, broker.Config{}), testkit.Context(t)
	n.Create(t, "t", 1)
	n.Write(t, "t", "a")
	describe := func() *api.MetadataResponse {
		response, err := n.API.Metadata(ctx, &api.MetadataRequest{AllTopics: true})
		testkit.Must(t, err)
		return response
	}
	before := describe()
	for _, tc := range []struct {
		partitions, replicas int32
		config               map[string]string
		code                 errcode.Code
		says                 string
	}{
		{2, 2, nil, errcode.InvalidReplication, "needs 2 brokers, and the cluster has 1"},
		{10_001, 0, nil, errcode.Invalid, "1 to 10000"},
		{2, 0, map[string]string{"retension.ms": "1"}, errcode.InvalidConfig, `"retention.ms"`},
		{2, 0, map[string]string{"retention.bytes": "1", "retention.ms": "soon"}, errcode.InvalidConfig, `retention.ms="soon"`},
	} {
		_, err := n.API.CreateTopic(ctx, &api.CreateTopicRequest{Name: "u", Partitions: tc.partitions, ReplicationFactor: tc.replicas, Config: tc.config})
		embedded.WantRefusal(t, err, tc.code, tc.says)
		_, err = n.API.AlterTopic(ctx, &api.AlterTopicRequest{Name: "t", Partitions: tc.partitions, ReplicationFactor: tc.replicas, Config: tc.config})
		embedded.WantRefusal(t, err, tc.code, tc.says)
	}
	for _, name := range []string{"", "..", "a/b", strings.Repeat("x", 250)} {
		_, err := n.API.CreateTopic(ctx, &api.CreateTopicRequest{Name: name})
		embedded.WantRefusal(t, err, errcode.Invalid, "1 to 249 of")
	}
	_, err := n.API.CreateTopic(ctx, &api.CreateTopicRequest{Name: "t"})
	embedded.WantRefusal(t, err, errcode.TopicExists, `"t"`)
	_, err = n.API.CreateTopic(ctx, &api.CreateTopicRequest{Name: "u", Id: "coordinator"})
	embedded.WantRefusal(t, err, errcode.Invalid, "not a UUID")
	_, err = n.API.DeleteTopic(ctx, &api.DeleteTopicRequest{Name: "t", Id: "former"})
	embedded.WantRefusal(t, err, errcode.UnknownTopic, "another topic")
	_, err = n.API.TrimPartition(ctx, &api.TrimPartitionRequest{Topic: "t", BeforeOffset: 2})
	embedded.WantRefusal(t, err, errcode.OutOfRange, "past the end")
	_, err = n.API.Fetch(ctx, &api.FetchRequest{Topic: "t", Offset: 2, MaxWaitMs: 30_000})
	embedded.WantRefusal(t, err, errcode.OutOfRange, "past the end")

	if after := describe(); !proto.Equal(before, after) {
		t.Errorf("the metadata went from %v to %v", before, after)
	}
	n.WantLog(t, "t", 0, "a")
}

// fromLaterRelease gives a message a field that this release does not have.
func fromLaterRelease[M proto.Message](m M) M {
	m.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	return m
}

func TestAFieldOfALaterReleaseIsKeptOutOfTheLogs(t *testing.T) {
	t.Parallel()
	n, ctx := embedded.StartPlain(t, broker.Config{}), testkit.Context(t)
	_, err := n.API.CreateUser(ctx, &api.CreateUserRequest{Name: "ada", Password: password})
	testkit.Must(t, err)
	acl := fromLaterRelease(&api.Acl{Permission: api.Permission_PERMISSION_READ, Kind: api.ResourceKind_RESOURCE_KIND_CLUSTER})
	_, err = n.API.GrantAcls(ctx, &api.GrantAclsRequest{User: "ada", Acls: []*api.Acl{acl}})
	embedded.WantRefusal(t, err, errcode.Invalid, "field 99 of millpond.v1.Acl")
	_, err = n.API.ReleaseHold(ctx, fromLaterRelease(&api.ReleaseHoldRequest{Name: "case"}))
	embedded.WantRefusal(t, err, errcode.Invalid, "field 99 of millpond.v1.ReleaseHoldRequest")
	_, err = n.API.BeginRestore(ctx, &api.BeginRestoreRequest{Restore: fromLaterRelease(&api.Restore{Id: 1})})
	embedded.WantRefusal(t, err, errcode.Invalid, "field 99 of millpond.v1.Restore")
	_, err = n.API.ImportPartition(ctx, &api.ImportPartitionRequest{Batches: []*api.StoredBatch{{Outcome: fromLaterRelease(&api.Outcome{})}}})
	embedded.WantRefusal(t, err, errcode.Invalid, "field 99 of millpond.v1.Outcome")
	_, err = n.API.FinishRestore(ctx, &api.FinishRestoreRequest{Restore: &api.Restore{Id: 1}, Holds: []*api.Hold{fromLaterRelease(&api.Hold{Name: "case"})}})
	embedded.WantRefusal(t, err, errcode.Invalid, "field 99 of millpond.v1.Hold")
}
