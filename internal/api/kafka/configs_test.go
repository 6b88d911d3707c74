package kafka_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
)

const (
	ofTopic  = kmsg.ConfigResourceTypeTopic
	ofBroker = kmsg.ConfigResourceTypeBroker
	ofGroup  = kmsg.ConfigResourceTypeGroupConfig
)

func replaceRequest(kind kmsg.ConfigResourceType, name string, settings ...string) *kmsg.AlterConfigsRequest {
	resource := kmsg.AlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: key, Value: &value})
	}
	return &kmsg.AlterConfigsRequest{Version: 2, Resources: []kmsg.AlterConfigsRequestResource{resource}}
}

func (w wire) replaceConfigs(kind kmsg.ConfigResourceType, name string, settings ...string) int16 {
	return w.ask(replaceRequest(kind, name, settings...)).(*kmsg.AlterConfigsResponse).Resources[0].ErrorCode
}

// wantConfig compares a key's synonyms, the first of which is in force. Each is written as key=value@source.
func (w wire) wantConfig(t *testing.T, kind kmsg.ConfigResourceType, name, key string, want ...string) kmsg.DescribeConfigsResponseResourceConfig {
	t.Helper()
	configs := w.ask(&kmsg.DescribeConfigsRequest{
		Version: 4, IncludeSynonyms: true, IncludeDocumentation: true,
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: []string{key}}},
	}).(*kmsg.DescribeConfigsResponse).Resources[0].Configs
	if len(configs) != 1 {
		t.Fatalf("%s of %q is described as %+v", key, name, configs)
	}
	var got []string
	for _, s := range configs[0].ConfigSynonyms {
		got = append(got, fmt.Sprintf("%s=%s@%d", s.Name, *s.Value, s.Source))
	}
	if !slices.Equal(got, want) || !strings.HasSuffix(got[0], fmt.Sprintf("=%s@%d", *configs[0].Value, configs[0].Source)) || *configs[0].Documentation == "" {
		t.Errorf("%s of %q is %q with the synonyms %q, want %q", key, name, *configs[0].Value, got, want)
	}
	return configs[0]
}

func TestAlterConfigsReplacesKafkasKeysUnlessThatRemovesRecords(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1, "segment.ms=1h", "protect.groups=none", "cleanup.policy=compact", "retention.ms=1h")
	w := n.dial()
	expectCode(t, "a default policy that brings retention into force", w.replaceConfigs(ofTopic, "t", "retention.ms=1h"), kerr.PolicyViolation)
	w.wantConfig(t, ofTopic, "t", "segment.ms", "segment.ms=3600000@1", "log.roll.ms=86400000@5")
	expectCode(t, "the same policy, by name", w.replaceConfigs(ofTopic, "t", "retention.ms=1h", "cleanup.policy=delete"), nil)
	w.wantConfig(t, ofTopic, "t", "segment.ms", "log.roll.ms=86400000@5")
	w.wantConfig(t, ofTopic, "t", "protect.groups", "protect.groups=none@1")

	expectCode(t, "a default retention", w.replaceConfigs(ofBroker, "", "log.retention.ms=1000"), nil)
	expectCode(t, "leaving out a longer retention", w.replaceConfigs(ofTopic, "t", "segment.ms=5"), kerr.PolicyViolation)
	expectCode(t, "no defaults", w.replaceConfigs(ofBroker, ""), nil)
	expectCode(t, "leaving out a shorter retention", w.replaceConfigs(ofTopic, "t", "protect.groups="), nil)
	w.wantConfig(t, ofTopic, "t", "retention.ms", "log.retention.ms=-1@5")
}

func TestAPauseDoesNotLetAlterConfigsResetWhatKeepsRecords(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1, "cleanup.paused=true", "cleanup.policy=compact", "retention.ms=1h")
	w := n.dial()
	expectCode(t, "leaving out the policy", w.replaceConfigs(ofTopic, "t", "retention.ms=1h"), kerr.PolicyViolation)
	expectCode(t, "naming it", w.replaceConfigs(ofTopic, "t", "retention.ms=1h", "cleanup.policy=compact", "segment.ms=1h"), nil)
	w.wantConfig(t, ofTopic, "t", "cleanup.paused", "cleanup.paused=true@1")
}

func TestDeletingAKeyThatIsNotSetLeavesAKeptDefault(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	w := n.dial()
	expectCode(t, "a default retention", w.replaceConfigs(ofBroker, "", "log.retention.ms=1000"), nil)
	altered, err := n.admin().AlterTopicConfigs(testkit.Context(t), []kadm.AlterConfig{{Op: kadm.DeleteConfig, Name: "retention.ms"}}, "t")
	testkit.Must(t, err)
	testkit.Must(t, altered[0].Err)
	w.wantConfig(t, ofTopic, "t", "retention.ms", "log.retention.ms=-1@5")
}

func TestConcurrentAppendsToAListAreAllKept(t *testing.T) {
	n, ctx := start(t, broker.Config{}), testkit.Context(t)
	n.create("t", 1)
	var appends sync.WaitGroup
	for _, group := range []string{"a", "b", "c", "d", "e", "f"} {
		admin := n.admin()
		appends.Go(func() {
			altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Op: kadm.AppendConfig, Name: "protect.groups", Value: &group}}, "t")
			if err != nil || altered[0].Err != nil {
				t.Errorf("appending %s: %+v (%v)", group, altered, err)
			}
		})
	}
	appends.Wait()
	n.dial().wantConfig(t, ofTopic, "t", "protect.groups", "protect.groups=a,b,c,d,e,f@1")
}

func TestTheClustersSettingsAreInForceOnEveryBrokerAtOnce(t *testing.T) {
	nodes := startThree(t)
	nodes[1].create("old", 1)
	first, other := nodes[1].dial(), nodes[2].dial()
	expectCode(t, "the defaults", first.replaceConfigs(ofBroker, "",
		"auto.create.topics.enable=true", "num.partitions=2", "default.replication.factor=2", "log.retention.ms=1h", "message.max.bytes=100"), nil)
	request := metadataRequest("new")
	request.AllowAutoTopicCreation = true
	if made := other.ask(request).(*kmsg.MetadataResponse).Topics[0]; len(made.Partitions) != 2 || len(made.Partitions[0].Replicas) != 2 {
		t.Errorf("the topic that was created on demand is %+v", made)
	}
	other.wantConfig(t, ofTopic, "new", "retention.ms", "log.retention.ms=3600000@3", "log.retention.ms=-1@5")
	other.wantConfig(t, ofTopic, "old", "retention.ms", "log.retention.ms=-1@5")
	other.wantConfig(t, ofBroker, "", "num.partitions", "num.partitions=2@3")
	other.wantConfig(t, ofBroker, "2", "log.retention.hours", "log.retention.hours=1@5")
	leader := nodes[other.describe("old").Partitions[0].Leader].dial()
	expectCode(t, "a batch over the default size", produced(leader.ask(produceRequest("old", 0, plain(strings.Repeat("x", 100))))).ErrorCode, kerr.MessageTooLarge)

	const rate = "leader.replication.throttled.rate"
	expectCode(t, "a broker's rate", other.replaceConfigs(ofBroker, "2", rate+"=5"), nil)
	expectCode(t, "another broker's rate", first.replaceConfigs(ofBroker, "2", rate+"=6"), kerr.InvalidRequest)
	expectCode(t, "one broker's retention", other.replaceConfigs(ofBroker, "2", "log.retention.ms=5"), kerr.InvalidRequest)
	other.wantConfig(t, ofBroker, "2", rate, rate+"=5@2", rate+"=9223372036854775807@5")
	first.wantConfig(t, ofBroker, "1", rate, rate+"=9223372036854775807@5")
}

func TestABrokerDescribesItsFlags(t *testing.T) {
	w := start(t, broker.Config{KafkaAdvertise: "localhost:19", AutoCreateTopics: true}).dial()
	if got := w.wantConfig(t, ofBroker, "1", "advertised.listeners", "advertised.listeners=PLAINTEXT://localhost:19@4"); !got.ReadOnly || got.ConfigType != kmsg.ConfigTypeList {
		t.Errorf("got %+v", got)
	}
	const key = "auto.create.topics.enable"
	expectCode(t, "overriding the flag", w.replaceConfigs(ofBroker, "", key+"=false"), nil)
	if got := w.wantConfig(t, ofBroker, "1", key, key+"=false@3", key+"=true@4", key+"=false@5"); got.ReadOnly || got.ConfigType != kmsg.ConfigTypeBoolean {
		t.Errorf("got %+v", got)
	}
	request := metadataRequest("t")
	request.AllowAutoTopicCreation = true
	expectCode(t, "a topic on demand", w.ask(request).(*kmsg.MetadataResponse).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
}

func TestCoordinatorsKeepToTheClustersBounds(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	w := n.dial()
	join := joinRequest("g", "t")
	join.SessionTimeoutMillis = 1000
	commit := commitRequest("h", "t")
	commit.Topics[0].Partitions[0].Metadata = new("four")
	expectCode(t, "bounds that cross", w.replaceConfigs(ofBroker, "", "group.max.session.timeout.ms=1000"), kerr.InvalidRequest)
	expectCode(t, "bounds", w.replaceConfigs(ofBroker, "", "group.min.session.timeout.ms=1000", "offset.metadata.max.bytes=3", "transaction.max.timeout.ms=1m"), nil)
	w.succeed(join)
	expectCode(t, "long metadata", w.ask(commit).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode, kerr.OffsetMetadataTooLarge)
	expectCode(t, "a long transaction", w.ask(scene{name: "id"}.initRequest()).(*kmsg.InitProducerIDResponse).ErrorCode, kerr.InvalidTransactionTimeout)

	const session = "consumer.session.timeout.ms"
	expectCode(t, "a group's session out of bounds", w.replaceConfigs(ofGroup, "g", session+"=1000"), kerr.InvalidConfig)
	expectCode(t, "a group's session", w.replaceConfigs(ofGroup, "g", session+"=50000"), nil)
	w.wantConfig(t, ofGroup, "g", session, session+"=50000@8", "group."+session+"=45000@5")
}
