//go:build interop

package interop

import (
	"errors"
	"os/exec"
	"regexp"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

// The classes behind kafka-topics.sh, kafka-configs.sh, kafka-consumer-groups.sh and kafka-console-consumer.sh.
const (
	topicsTool   = "org.apache.kafka.tools.TopicCommand"
	configsTool  = "org.apache.kafka.tools.ConfigCommand"
	groupsTool   = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
	consumerTool = "org.apache.kafka.tools.consumer.ConsoleConsumer"
)

func (f *fixture) tool(class string, args ...string) *exec.Cmd {
	return java(f.t, class, append([]string{"--bootstrap-server", f.bootstrap}, args...)...)
}

func wantMatches(t *testing.T, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(output) {
			t.Fatalf("nothing matches %s in:\n%s", pattern, output)
		}
	}
}

func TestTopicToolsCreateChangeAndDeleteATopic(t *testing.T) {
	f := newFixture(t)
	run(t, f.tool(topicsTool, "--create", "--topic", "orders", "--partitions", "2", "--config", "retention.ms=3600000"))
	run(t, f.tool(topicsTool, "--alter", "--topic", "orders", "--partitions", "3"))
	run(t, f.tool(configsTool, "--alter", "--topic", "orders", "--add-config", "max.message.bytes=2000000"))
	testkit.Must(t, f.WaitHealthy(f.context()))
	topic, err := f.client.DescribeTopic(f.context(), "orders")
	testkit.Must(t, err)
	if len(topic.Partitions) != 3 || topic.RetentionMs != 3600000 || topic.MaxMessageBytes != 2000000 {
		t.Fatalf("over gRPC the topic is %+v", topic)
	}

	// Without --topic, the tool lists the topics first.
	wantMatches(t, run(t, f.tool(topicsTool, "--describe")),
		`^Topic: orders\s.*PartitionCount: 3\s+ReplicationFactor: 3\s`, `retention\.ms=3600000`, `max\.message\.bytes=2000000`,
		`Partition: 2\s+Leader: [123]\s+Replicas: \d,\d,\d\s+Isr: \d,\d,\d\s`)

	run(t, f.tool(topicsTool, "--delete", "--topic", "orders"))
	if _, err := f.client.DescribeTopic(f.context(), "orders"); !errors.Is(err, client.ErrUnknownTopic) {
		t.Fatalf("describing the deleted topic gave %v", err)
	}
}

func TestGroupToolDescribesResetsAndDeletesAGroup(t *testing.T) {
	f := newFixture(t)
	f.createTopic("orders", 1)
	values := numbered("order-%d", 0, 10)
	f.produceValues("orders", values)

	consumer := spawn(t, f.tool(consumerTool, "--topic", "orders", "--group", "billing", "--from-beginning",
		"--command-property", "auto.commit.interval.ms=100"))
	f.awaitCommitted(consumer, "billing", "orders", len(values))
	wantMatches(t, run(t, f.tool(groupsTool, "--list", "--state")), `^billing\s+Stable`)
	wantMatches(t, run(t, f.tool(groupsTool, "--describe", "--group", "billing")),
		`^billing\s+orders\s+0\s+10\s+10\s+0\s+\S+\s+/?127\.0\.0\.1\s+console-consumer`)
	_ = consumer.Stop(f.context()) // A JVM that is told to stop exits with code 143.
	wantLines(t, "the console consumer's output", lines(consumer.stdout.String()), values)

	run(t, f.tool(groupsTool, "--reset-offsets", "--group", "billing", "--topic", "orders", "--shift-by", "-6", "--execute"))
	if got := f.committed("billing", "orders"); got != 4 {
		t.Fatalf("after the reset the offset is %d, want 4", got)
	}
	wantMatches(t, run(t, f.tool(groupsTool, "--delete", "--group", "billing")), `successful`)
	groups, err := f.client.ListGroups(f.context())
	testkit.Must(t, err)
	wantLines(t, "groups after the deletion", groups, nil)
}
