//go:build interop

package interop

import (
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestConfigToolChangesAndDescribesTopicsBrokersAndGroups(t *testing.T) {
	f := newFixture(t)
	f.createTopic("old", 1)
	configs := func(args ...string) string { return run(t, f.tool(configsTool, args...)) }
	configs("--alter", "--entity-type", "brokers", "--entity-default", "--add-config", "log.retention.ms=60000,num.partitions=2")
	configs("--alter", "--broker", "2", "--add-config", "leader.replication.throttled.rate=1000")
	configs("--alter", "--topic", "old", "--add-config", "compression.type=zstd,cleanup.policy=[compact,delete],flush.ms=1000")
	configs("--alter", "--group", "billing", "--add-config", "consumer.session.timeout.ms=50000")

	created, err := f.client.CreateTopic(f.context(), client.TopicSpec{Name: "new"})
	testkit.Must(t, err)
	if len(created.Partitions) != 2 || created.RetentionMs != 60000 {
		t.Errorf("a new topic is %+v", created)
	}
	wantMatches(t, configs("--describe", "--all", "--entity-type", "topics"),
		`^All configs for topic old`, `^\s+cleanup\.policy=compact,delete `, `^\s+compression\.type=zstd `, `^\s+retention\.ms=-1 `,
		`^All configs for topic new`, `^\s+retention\.ms=60000 .*DYNAMIC_DEFAULT_BROKER_CONFIG:log\.retention\.ms=60000`)
	wantMatches(t, configs("--describe", "--all", "--broker", "2"),
		`^\s+advertised\.listeners=PLAINTEXT://`+f.kafkaAddr(2), `^\s+num\.partitions=2 `, `DYNAMIC_BROKER_CONFIG:leader\.replication\.throttled\.rate=1000`)
	wantMatches(t, configs("--describe", "--entity-type", "groups"), `group billing`, `^\s+consumer\.session\.timeout\.ms=50000 `)
	wantMatches(t, configs("--describe", "--broker-logger", "1"), `^\s+root=(DEBUG|INFO) `)
	wantLines(t, "the subscriptions to clients' metrics", lines(configs("--describe", "--entity-type", "client-metrics")), nil)
}
