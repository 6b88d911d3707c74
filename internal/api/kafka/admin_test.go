package kafka_test

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func expectError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestATopicIsCreatedGrownTrimmedAndDeleted(t *testing.T) {
	n, ctx := start(t, broker.Config{}), testkit.Context(t)
	admin, w := n.admin(), n.dial()
	checked, err := admin.ValidateCreateTopics(ctx, 2, -1, nil, "t")
	testkit.Must(t, errors.Join(err, checked.Error()))
	expectCode(t, "a topic that was only validated", w.describe("t").ErrorCode, kerr.UnknownTopicOrPartition)
	created, err := admin.CreateTopic(ctx, 2, -1, map[string]*string{"retention.ms": new("1h")}, "t")
	testkit.Must(t, err)
	if created.NumPartitions != 2 || created.ReplicationFactor != 1 || *created.Configs["retention.ms"].Value != "3600000" || created.ID != w.describe("t").TopicID {
		t.Errorf("created %+v", created)
	}

	grown, err := admin.ValidateUpdatePartitions(ctx, 5, "t")
	testkit.Must(t, errors.Join(err, grown.Error()))
	for _, want := range []error{nil, kerr.InvalidPartitions} {
		grown, err = admin.UpdatePartitions(ctx, 3, "t")
		expectError(t, "growing to 3 partitions", errors.Join(err, grown.Error()), want)
	}

	w.write("t", 2, sequenced(0, 0))
	for _, c := range []struct {
		before, start int64
		err           error
	}{{1, 1, nil}, {0, 1, nil}, {3, -1, kerr.OffsetOutOfRange}, {-1, 2, nil}} {
		trimmed, err := admin.DeleteRecords(ctx, kadm.Offsets{"t": {2: {Topic: "t", Partition: 2, At: c.before}}})
		testkit.Must(t, err)
		if got := trimmed["t"][2]; !errors.Is(got.Err, c.err) || got.LowWatermark != c.start {
			t.Errorf("deleting before %d: got %+v", c.before, got)
		}
	}

	byID := &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: created.ID}}}
	for _, want := range []*kerr.Error{nil, kerr.UnknownTopicID} {
		expectCode(t, "deleting by id", w.ask(byID).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode, want)
	}
	_, err = admin.DeleteTopic(ctx, "t")
	expectError(t, "deleting what is gone", err, kerr.UnknownTopicOrPartition)
}

func TestATopicThatCannotBeCreatedGetsKafkasCodeAndAReason(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("taken", 1)
	with := func(key, value string) []kmsg.CreateTopicsRequestTopicConfig {
		return []kmsg.CreateTopicsRequestTopicConfig{{Name: key, Value: &value}}
	}
	type topic = kmsg.CreateTopicsRequestTopic
	w := n.dial()
	for says, c := range map[string]struct {
		topic topic
		code  *kerr.Error
	}{
		"already exists":      {topic{Topic: "taken", NumPartitions: 1, ReplicationFactor: 1}, kerr.TopicAlreadyExists},
		"not valid":           {topic{Topic: "a b", NumPartitions: 1, ReplicationFactor: 1}, kerr.InvalidTopicException},
		"one partition":       {topic{Topic: "t", ReplicationFactor: 1}, kerr.InvalidPartitions},
		"10000":               {topic{Topic: "t", NumPartitions: 20_000, ReplicationFactor: 1}, kerr.InvalidPartitions},
		"needs 3 brokers":     {topic{Topic: "t", NumPartitions: 1, ReplicationFactor: 3}, kerr.InvalidReplicationFactor},
		"1 to 7 replicas":     {topic{Topic: "t", NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: make([]kmsg.CreateTopicsRequestTopicReplicaAssignment, 1)}, kerr.InvalidReplicaAssignment},
		"remote.storage":      {topic{Topic: "t", NumPartitions: 1, ReplicationFactor: 1, Configs: with("remote.storage.enable", "true")}, kerr.InvalidConfig},
		"min.insync.replicas": {topic{Topic: "t", NumPartitions: 1, ReplicationFactor: 1, Configs: with("min.insync.replicas", "0")}, kerr.InvalidConfig},
	} {
		for _, validateOnly := range []bool{true, false} {
			request := &kmsg.CreateTopicsRequest{Version: 7, Topics: []topic{c.topic}, ValidateOnly: validateOnly}
			answer := w.ask(request).(*kmsg.CreateTopicsResponse).Topics[0]
			expectCode(t, says, answer.ErrorCode, c.code)
			if answer.ErrorMessage == nil || !strings.Contains(*answer.ErrorMessage, says) {
				t.Errorf("%s: the reason is missing from %+v", says, answer)
			}
		}
	}
}

func TestConfigsAreChangedOneByOne(t *testing.T) {
	n, ctx := start(t, broker.Config{}), testkit.Context(t)
	n.create("t", 1, "segment.bytes=1MiB")
	admin := n.admin()
	for _, c := range []struct {
		op               kadm.IncrementalOp
		key, value, want string
		err              error
	}{
		{kadm.SetConfig, "retention.ms", "5000", "5000", nil},
		{kadm.SetConfig, "retention.ms", "soon", "5000", kerr.InvalidConfig},
		{kadm.SetConfig, "retention.ms", "", "5000", kerr.InvalidConfig},
		{kadm.AppendConfig, "retention.ms", "1", "5000", kerr.InvalidConfig},
		{kadm.DeleteConfig, "retention.ms", "", "-1", nil},
		{kadm.AppendConfig, "cleanup.policy", "compact", "delete,compact", nil},
		{kadm.SubtractConfig, "cleanup.policy", "delete", "compact", nil},
		{kadm.SubtractConfig, "cleanup.policy", "compact", "", nil},
		{kadm.AppendConfig, "cleanup.policy", "compact", "compact", nil},
	} {
		altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Op: c.op, Name: c.key, Value: &c.value}}, "t")
		testkit.Must(t, err)
		described, err := admin.DescribeTopicConfigs(ctx, "t")
		testkit.Must(t, err)
		configs := map[string]kadm.Config{}
		for _, config := range described[0].Configs {
			configs[config.Key] = config
		}
		got, untouched := configs[c.key], configs["segment.bytes"]
		if !errors.Is(altered[0].Err, c.err) || got.MaybeValue() != c.want || untouched.MaybeValue() != "1048576" ||
			(got.Source == kmsg.ConfigSourceDefaultConfig) != (c.op == kadm.DeleteConfig) {
			t.Errorf("%+v: got %v, and then %q from %v", c, altered[0].Err, got.MaybeValue(), got.Source)
		}
	}
	trimmed, err := admin.DeleteRecords(ctx, kadm.Offsets{"t": {0: {Topic: "t", At: -1}}})
	expectError(t, "trimming a topic that is only compacted", errors.Join(err, trimmed.Error()), kerr.PolicyViolation)
}

func TestATopicIsCreatedOnDemandOnlyIfBrokerAndClientAllowIt(t *testing.T) {
	for _, brokerAllows := range []bool{false, true} {
		w := start(t, broker.Config{AutoCreateTopics: brokerAllows}).dial()
		for _, clientAllows := range []bool{false, true} {
			request := metadataRequest("t")
			request.AllowAutoTopicCreation, request.Topics = clientAllows, append(request.Topics, kmsg.MetadataRequestTopic{Topic: new("a b")})
			topics := w.ask(request).(*kmsg.MetadataResponse).Topics
			expectCode(t, "a bad name", topics[1].ErrorCode, kerr.InvalidTopicException)
			if !brokerAllows || !clientAllows {
				expectCode(t, "an unknown topic", topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
			} else if topics[0].ErrorCode != 0 || len(topics[0].Partitions) != 1 || topics[0].Partitions[0].Leader != 1 {
				t.Errorf("got %+v", topics[0])
			}
		}
	}
}

func TestTheAdvertisedAddressIsWhatBothProtocolsReport(t *testing.T) {
	n := start(t, broker.Config{KafkaAdvertise: "localhost:19", Rack: "r1"})
	listed := n.dial().ask(metadataRequest("t")).(*kmsg.MetadataResponse).Brokers[0]
	described, err := n.grpc.Metadata(testkit.Context(t), &api.MetadataRequest{})
	testkit.Must(t, err)
	if listed.Host != "localhost" || listed.Port != 19 || *listed.Rack != "r1" || described.GetBrokers()[0].GetKafkaAddress() != "localhost:19" {
		t.Errorf("Kafka lists %+v, and gRPC %v", listed, described.GetBrokers())
	}
}

func TestABrokerDoesNotStartWithKafkaSettingsThatCannotWork(t *testing.T) {
	taken, err := net.Listen("tcp", testkit.AnyPort)
	testkit.Must(t, err)
	defer taken.Close()
	for says, config := range map[string]broker.Config{
		"choose another with --kafka-listen": {KafkaListen: taken.Addr().String()},
		"wildcard":                           {KafkaListen: testkit.AnyPort, KafkaAdvertise: "0.0.0.0:9092"},
		"turn it on":                         {AutoCreateTopics: true},
	} {
		config.Dir, config.Listen = t.TempDir(), testkit.AnyPort
		if started, err := broker.Start(config); err == nil {
			t.Errorf("%s: it started, and closed with %v", says, started.Close())
		} else if !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want it to say %q", err, says)
		}
	}
}
