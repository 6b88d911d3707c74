//go:build interop

package interop

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type describedConfig = kmsg.DescribeConfigsResponseResourceConfig

// configured is something that has configs, as reached through one broker.
type configured struct {
	*probe
	kind kmsg.ConfigResourceType
	name string
}

func (c configured) describe() (code int16, configs map[string]describedConfig) {
	described := exchange[*kmsg.DescribeConfigsResponse](c.seed, 4, &kmsg.DescribeConfigsRequest{
		IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: c.kind, ResourceName: c.name}},
	}).Resources[0]
	configs = map[string]describedConfig{}
	for _, config := range described.Configs {
		configs[config.Name] = config
	}
	return described.ErrorCode, configs
}

// shown leaves out the synonyms that are defaults, since some of Millpond's differ,
// and the cluster's min.insync.replicas, which Kafka sets by itself.
func shown(c describedConfig) string {
	text := "null"
	if c.Value != nil {
		text = fmt.Sprintf("%q", *c.Value)
	}
	text += fmt.Sprint(" ", c.ConfigType, " ", c.Source, " read-only=", c.ReadOnly)
	for _, synonym := range c.ConfigSynonyms {
		if synonym.Source != kmsg.ConfigSourceDefaultConfig && (synonym.Source == c.Source || c.Name != "min.insync.replicas") {
			text += fmt.Sprint(" ", synonym.Name, "@", synonym.Source)
		}
	}
	return text
}

// noteOnce notes a key once it has a value, since Kafka's broker hears of a change after its controller has answered.
func (c configured) noteOnce(key, value string) {
	c.t.Helper()
	eventually(c.t, key+"="+value, func() error {
		code, configs := c.describe()
		if got := configs[key]; got.Value == nil || *got.Value != value {
			return fmt.Errorf("it is %s (%s), after %v", shown(got), codeName(code), c.answers[max(len(c.answers)-3, 0):])
		}
		c.answers = append(c.answers, answer{fmt.Sprintf("%s of %v %q", key, c.kind, c.name), shown(configs[key])})
		return nil
	})
}

// keyAndValue reads "key=value", or "key" for a null value.
func keyAndValue(setting string) (string, *string) {
	if key, value, found := strings.Cut(setting, "="); found {
		return key, &value
	}
	return setting, nil
}

func (c configured) alter(op kmsg.IncrementalAlterConfigOp, settings ...string) {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: c.kind, ResourceName: c.name}
	for _, setting := range settings {
		key, value := keyAndValue(setting)
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: op, Value: value})
	}
	c.note(fmt.Sprintf("%v %q in %v %q", op, settings, c.kind, c.name), exchange[*kmsg.IncrementalAlterConfigsResponse](c.seed, 1,
		&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}).Resources[0].ErrorCode)
}

func (c configured) replace(settings ...string) {
	resource := kmsg.AlterConfigsRequestResource{ResourceType: c.kind, ResourceName: c.name}
	for _, setting := range settings {
		key, value := keyAndValue(setting)
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: key, Value: value})
	}
	c.note(fmt.Sprintf("replace the configs of %v %q with %q", c.kind, c.name, settings), exchange[*kmsg.AlterConfigsResponse](c.seed, 2,
		&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{resource}}).Resources[0].ErrorCode)
}

func (p *probe) configuredTopic(name string, configs ...kmsg.CreateTopicsRequestTopicConfig) configured {
	p.must(p.createTopic(kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 1, ReplicationFactor: 1, Configs: configs}))
	topic := configured{p, kmsg.ConfigResourceTypeTopic, name}
	eventually(p.t, "the topic to be known", func() error {
		code, _ := topic.describe()
		return kerr.ErrorForCode(code)
	})
	return topic
}

const (
	setOp      = kmsg.IncrementalAlterConfigOpSet
	deleteOp   = kmsg.IncrementalAlterConfigOpDelete
	appendOp   = kmsg.IncrementalAlterConfigOpAppend
	subtractOp = kmsg.IncrementalAlterConfigOpSubtract
)

func topicConfigEdges(p *probe) {
	topic := p.configuredTopic("configured")
	for _, c := range [][2]string{
		{"cleanup.policy=", ""}, {"cleanup.policy=compact , delete", "compact,delete"}, {"cleanup.policy=delete,delete", "delete"}, {"cleanup.policy=compact", "compact"},
		{"preallocate=TRUE", "true"}, {"retention.bytes=-7", "-7"}, {"flush.ms= +5 ", "5"}, {"min.cleanable.dirty.ratio=1", "1.0"},
		{"segment.bytes=2147483647", "2147483647"}, {"max.message.bytes=104857600", "104857600"}, {"min.insync.replicas=9", "9"},
		{"compression.type=lz4", "lz4"}, {"internal.segment.bytes=5", "5"}, {"leader.replication.throttled.replicas=0:1, 1:2", "0:1,1:2"},
	} {
		key, _ := keyAndValue(c[0])
		topic.alter(setOp, c[0])
		topic.noteOnce(key, c[1])
	}
	for _, setting := range []string{
		"cleanup.policy=Compact", "cleanup.policy=compact,", "cleanup.policy=none", "compression.type=LZ4", "compression.type=none", "compression.type=", "retention.ms=",
		"message.timestamp.type=createtime", "preallocate=1", "min.cleanable.dirty.ratio=1.1", "remote.storage.enable=true", "colour=red", "retention.ms",
		"follower.replication.throttled.replicas=*", "follower.replication.throttled.replicas=*,0:1", "follower.replication.throttled.replicas=1",
	} {
		topic.alter(setOp, setting)
	}
	topic.alter(setOp, "min.compaction.lag.ms=2", "max.compaction.lag.ms=1")
	topic.alter(setOp, "flush.ms=1", "flush.ms=2")
	topic.alter(deleteOp, "colour")
	topic.alter(appendOp, "flush.ms=1")
	topic.alter(appendOp, "leader.replication.throttled.replicas=0:1,2:3")
	topic.noteOnce("leader.replication.throttled.replicas", "0:1,1:2,2:3")
	topic.alter(subtractOp, "cleanup.policy=delete,compact")
	topic.noteOnce("cleanup.policy", "")

	topic.replace("flush.ms")
	topic.replace("colour=red")
	topic.replace("flush.ms=6")
	topic.noteOnce("flush.ms", "6")
	topic.noteOnce("compression.type", "producer")
	topic.noteOnce("leader.replication.throttled.replicas", "")

	for _, topic.name = range []string{"unknown", "a b"} {
		code, _ := topic.describe()
		p.note("describe the configs of "+topic.name, code)
		topic.alter(setOp, "flush.ms=1")
		topic.replace("flush.ms=1")
	}
}

func brokerConfigEdges(p *probe) {
	const delay, rate = "log.segment.delete.delay.ms", "follower.replication.throttled.rate"
	topic := p.configuredTopic("inheriting")
	cluster, broker := configured{p, kmsg.ConfigResourceTypeBroker, ""}, configured{p, kmsg.ConfigResourceTypeBroker, "1"}
	cluster.alter(setOp, delay+"=5")
	cluster.noteOnce(delay, "5")
	broker.noteOnce(delay, "5")
	topic.noteOnce("file.delete.delay.ms", "5")
	topic.alter(setOp, "file.delete.delay.ms=6")
	topic.noteOnce("file.delete.delay.ms", "6")
	for _, setting := range []string{delay + "=-1", "log.cleanup.policy=shred", "node.id=2", "log.retention.hours=1", delay} {
		cluster.alter(setOp, setting)
	}
	cluster.alter(appendOp, delay+"=1")
	cluster.replace("min.insync.replicas=1") // which Kafka sets by itself, and will not do without
	broker.noteOnce(delay, "60000")
	broker.alter(setOp, rate+"=1000")
	broker.alter(deleteOp, rate, "leader.replication.throttled.rate", "replica.alter.log.dirs.io.max.bytes.per.second")

	group := configured{p, kmsg.ConfigResourceTypeGroupConfig, "configured"}
	group.noteOnce("consumer.session.timeout.ms", "45000")
	for _, setting := range []string{"consumer.session.timeout.ms=1000", "consumer.heartbeat.interval.ms=20000", "colour=red", "consumer.session.timeout.ms=50000"} {
		group.alter(setOp, setting)
	}
	group.noteOnce("consumer.session.timeout.ms", "50000")

	for _, c := range []configured{
		{p, kmsg.ConfigResourceTypeBroker, "9"}, {p, kmsg.ConfigResourceTypeBroker, "one"}, {p, kmsg.ConfigResourceTypeGroupConfig, ""},
		{p, kmsg.ConfigResourceTypeBrokerLogger, ""}, {p, kmsg.ConfigResourceTypeClientMetrics, ""},
	} {
		code, _ := c.describe()
		p.note(fmt.Sprintf("describe %v %q", c.kind, c.name), code)
		c.alter(deleteOp, delay)
	}
	for _, kinds := range [][]int8{{int8(kmsg.ConfigResourceTypeGroupConfig)}, {int8(kmsg.ConfigResourceTypeClientMetrics)}, {3}} {
		listed := exchange[*kmsg.ListConfigResourcesResponse](p.seed, 1, &kmsg.ListConfigResourcesRequest{ResourceTypes: kinds})
		named := slices.IndexFunc(listed.ConfigResources, func(r kmsg.ListConfigResourcesResponseConfigResource) bool { return r.Name == group.name })
		p.note(fmt.Sprint("list config resources of type ", kinds), listed.ErrorCode, int64(min(named, 0)))
	}
}

// compareEveryConfigKey takes the keys from Kafka itself, so that one which a later release adds is missed here first.
func compareEveryConfigKey(t *testing.T, apacheAddr, addr string) {
	apache, ours := &probe{t: t, seed: dial(t, apacheAddr)}, &probe{t: t, seed: dial(t, addr)}
	_, defaults := apache.configuredTopic("defaults").describe()
	var all []kmsg.CreateTopicsRequestTopicConfig
	for key, config := range defaults {
		all = append(all, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: config.Value})
	}
	_, want := apache.configuredTopic("every-key", all...).describe()
	_, got := ours.configuredTopic("every-key", all...).describe()
	if len(want) < 33 {
		t.Fatalf("Kafka describes only %d keys", len(want))
	}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if shown(got[key]) != shown(want[key]) {
			t.Errorf("%s: Millpond describes %s, and Kafka %s", key, shown(got[key]), shown(want[key]))
		}
		if kind := want[key].ConfigType; kind == kmsg.ConfigTypeInt || kind == kmsg.ConfigTypeLong {
			compareRange(t, apache, ours, key)
		}
	}

	_, want = configured{apache, kmsg.ConfigResourceTypeBroker, "1"}.describe()
	_, got = configured{ours, kmsg.ConfigResourceTypeBroker, "1"}.describe()
	for key, config := range got {
		// Kafka describes a rate only once it is set.
		if rate := strings.HasSuffix(key, ".rate") || strings.HasSuffix(key, ".per.second"); !rate && config.ConfigType != want[key].ConfigType {
			t.Errorf("a broker's %s has the type %v, and in Kafka %v", key, config.ConfigType, want[key].ConfigType)
		}
	}
}

// compareRange tries the numbers on both sides of each bound that Kafka has, but for segments under 1 MiB, which Millpond allows.
func compareRange(t *testing.T, apache, ours *probe, key string) {
	request := &kmsg.CreateTopicsRequest{ValidateOnly: true, TimeoutMillis: 60_000}
	for value := range strings.FieldsSeq(`-9223372036854775808 -131073 -131072 -3 -2 -1 0 1 3 4 9 10 17 18 22 23 1048576
		2147483639 2147483640 2147483647 2147483648 9223372036854775807 9223372036854775808 1.0`) {
		request.Topics = append(request.Topics, kmsg.CreateTopicsRequestTopic{
			Topic: "value" + value, NumPartitions: 1, ReplicationFactor: 1, Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: key, Value: &value}},
		})
	}
	want := map[string]int16{}
	for _, topic := range exchange[*kmsg.CreateTopicsResponse](apache.seed, 7, request).Topics {
		want[topic.Topic] = topic.ErrorCode
	}
	for _, topic := range exchange[*kmsg.CreateTopicsResponse](ours.seed, 7, request).Topics {
		if topic.ErrorCode != want[topic.Topic] {
			t.Errorf("%s with the %s: Millpond answers %s, and Kafka %s", key, topic.Topic, codeName(topic.ErrorCode), codeName(want[topic.Topic]))
		}
	}
}
