package broker_test

import (
	"cmp"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestABadProduceIsRefusedAndStoresNothing(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	n.create(t, "t", "max.message.bytes=8KiB")
	n.create(t, "roomy")
	sequenced := func(epoch, first int32) *api.Sequence {
		return &api.Sequence{ProducerId: 7, Epoch: epoch, First: first}
	}
	atLimit, plain, x := strings.Repeat("x", 8<<10), batch.Options{Producer: batch.NoProducer}, records("x")
	n.produce(t, &api.ProduceRequest{Topic: "t", Records: records(atLimit), Sequence: sequenced(1, 0)})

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
		{&request{Topic: "t", Records: records(atLimit, "x")}, errcode.TooLarge, "max.message.bytes=8192"},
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
		_, err := n.Produce(testkit.Context(t), tc.request)
		expectRefusal(t, err, tc.code, tc.says)
	}
	n.produce(t, &api.ProduceRequest{Topic: "t", Records: records("next"), Sequence: sequenced(1, 1)})
	n.expectLog(t, "t", 0, atLimit, "next")
	n.expectLog(t, "roomy", 0)
}

func TestABadTopicRequestIsRefusedAndChangesNothing(t *testing.T) {
	t.Parallel()
	n, ctx := start(t, broker.Config{}), testkit.Context(t)
	n.create(t, "t")
	n.write(t, "t", "a")
	describe := func() *api.MetadataResponse {
		response, err := n.Metadata(ctx, &api.MetadataRequest{AllTopics: true})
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
		_, err := n.CreateTopic(ctx, &api.CreateTopicRequest{Name: "u", Partitions: tc.partitions, ReplicationFactor: tc.replicas, Config: tc.config})
		expectRefusal(t, err, tc.code, tc.says)
		_, err = n.AlterTopic(ctx, &api.AlterTopicRequest{Name: "t", Partitions: tc.partitions, ReplicationFactor: tc.replicas, Config: tc.config})
		expectRefusal(t, err, tc.code, tc.says)
	}
	for _, name := range []string{"", "..", "a/b", strings.Repeat("x", 250)} {
		_, err := n.CreateTopic(ctx, &api.CreateTopicRequest{Name: name})
		expectRefusal(t, err, errcode.Invalid, "1 to 249 of")
	}
	_, err := n.CreateTopic(ctx, &api.CreateTopicRequest{Name: "t"})
	expectRefusal(t, err, errcode.TopicExists, `"t"`)
	_, err = n.CreateTopic(ctx, &api.CreateTopicRequest{Name: "u", Id: "coordinator"})
	expectRefusal(t, err, errcode.Invalid, "not a UUID")
	_, err = n.DeleteTopic(ctx, &api.DeleteTopicRequest{Name: "t", Id: "former"})
	expectRefusal(t, err, errcode.UnknownTopic, "another topic")
	_, err = n.TrimPartition(ctx, &api.TrimPartitionRequest{Topic: "t", BeforeOffset: 2})
	expectRefusal(t, err, errcode.OutOfRange, "past the end")
	_, err = n.Fetch(ctx, &api.FetchRequest{Topic: "t", Offset: 2, MaxWaitMs: 30_000})
	expectRefusal(t, err, errcode.OutOfRange, "past the end")

	if after := describe(); !proto.Equal(before, after) {
		t.Errorf("the metadata went from %v to %v", before, after)
	}
	n.expectLog(t, "t", 0, "a")
}

func expectNoStart(t *testing.T, config broker.Config, says string) {
	t.Helper()
	config.Listen, config.Logger = cmp.Or(config.Listen, testkit.AnyPort), testkit.Logger(t)
	started, err := broker.Start(config)
	if err == nil {
		// A cluster that is slow to answer is recognised after the start.
		err = started.Ready(testkit.Context(t))
		testkit.Must(t, started.Close())
	}
	if err == nil || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want an error that says %q", err, says)
	}
}

// contents returns every file under dir.
func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	testkit.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

func TestABadStartIsRefusedAndTheDataIsKept(t *testing.T) {
	t.Parallel()
	n, stranger := start(t, broker.Config{}), start(t, broker.Config{ID: 2})
	n.create(t, "t")
	n.write(t, "t", "a")
	expectNoStart(t, broker.Config{Dir: n.dir}, "locked by another broker")
	expectNoStart(t, broker.Config{Dir: t.TempDir(), ID: 1, Join: n.Addr()}, "broker id 1 is taken")
	n.write(t, "t", "b")
	testkit.Must(t, n.Close())

	taken, err := net.Listen("tcp", testkit.AnyPort)
	testkit.Must(t, err)
	defer taken.Close()
	for says, config := range map[string]broker.Config{
		"cannot listen on " + taken.Addr().String(): {Listen: taken.Addr().String()},
		"belongs to another cluster":                {Join: stranger.Addr()},
		"belongs to broker 1, not broker 3":         {ID: 3},
		"does not list this broker":                 {Peers: map[int]string{2: stranger.Addr()}},
		"give only one of them":                     {Peers: map[int]string{2: stranger.Addr()}, Join: stranger.Addr()},
		"is a wildcard":                             {Advertise: strings.Replace(taken.Addr().String(), "127.0.0.1", "0.0.0.0", 1)},
	} {
		config.Dir = n.dir
		expectNoStart(t, config, says)
	}

	identity := filepath.Join(n.dir, "node.json")
	original := contents(t, n.dir)[identity]
	testkit.Must(t, os.WriteFile(identity, []byte(strings.Replace(original, `"format": 1`, `"format": 2`, 1)), 0o600))
	before := contents(t, n.dir)
	expectNoStart(t, broker.Config{Dir: n.dir}, "format 2, which is newer")
	if !maps.Equal(before, contents(t, n.dir)) {
		t.Error("a directory of a newer format was changed")
	}
	testkit.Must(t, os.WriteFile(identity, []byte(original), 0o600))

	start(t, broker.Config{Dir: n.dir}).expectLog(t, "t", 0, "a", "b")
	if theirs, err := stranger.Metadata(testkit.Context(t), &api.MetadataRequest{AllTopics: true}); len(theirs.GetBrokers()) != 1 || len(theirs.GetTopics()) != 0 {
		t.Errorf("the other cluster now has %v (%v)", theirs, err)
	}
}

// fromLaterRelease gives a message a field that this release does not have.
func fromLaterRelease[M proto.Message](m M) M {
	m.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	return m
}

func TestAFieldOfALaterReleaseIsKeptOutOfTheLogs(t *testing.T) {
	t.Parallel()
	n, ctx := start(t, broker.Config{}), testkit.Context(t)
	_, err := n.CreateUser(ctx, &api.CreateUserRequest{Name: "ada", Password: password})
	testkit.Must(t, err)
	acl := fromLaterRelease(&api.Acl{Permission: api.Permission_PERMISSION_READ, Kind: api.ResourceKind_RESOURCE_KIND_CLUSTER})
	_, err = n.GrantAcls(ctx, &api.GrantAclsRequest{User: "ada", Acls: []*api.Acl{acl}})
	expectRefusal(t, err, errcode.Invalid, "field 99 of millpond.v1.Acl")
	_, err = n.ReleaseHold(ctx, fromLaterRelease(&api.ReleaseHoldRequest{Name: "case"}))
	expectRefusal(t, err, errcode.Invalid, "field 99 of millpond.v1.ReleaseHoldRequest")
	_, err = n.BeginRestore(ctx, &api.BeginRestoreRequest{Restore: fromLaterRelease(&api.Restore{Id: 1})})
	expectRefusal(t, err, errcode.Invalid, "field 99 of millpond.v1.Restore")
	_, err = n.ImportPartition(ctx, &api.ImportPartitionRequest{Batches: []*api.StoredBatch{{Outcome: fromLaterRelease(&api.Outcome{})}}})
	expectRefusal(t, err, errcode.Invalid, "field 99 of millpond.v1.Outcome")
	_, err = n.FinishRestore(ctx, &api.FinishRestoreRequest{Restore: &api.Restore{Id: 1}, Holds: []*api.Hold{fromLaterRelease(&api.Hold{Name: "case"})}})
	expectRefusal(t, err, errcode.Invalid, "field 99 of millpond.v1.Hold")
}
