//go:build interop

package interop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/wait"
)

// The classes behind kafka-reassign-partitions.sh, kafka-leader-election.sh, kafka-log-dirs.sh, kafka-features.sh and kafka-metadata-quorum.sh.
const (
	reassignTool = "org.apache.kafka.tools.reassign.ReassignPartitionsCommand"
	electionTool = "org.apache.kafka.tools.LeaderElectionCommand"
	logDirsTool  = "org.apache.kafka.tools.LogDirsCommand"
	featuresTool = "org.apache.kafka.tools.FeatureCommand"
	quorumTool   = "org.apache.kafka.tools.MetadataQuorumCommand"
)

// keepWriting writes to a topic of one partition over Kafka's protocol until stop, which returns the values that were acknowledged.
func (f *fixture) keepWriting(topic string) (stop func() []string) {
	producer := embedded.Franz(f.t, strings.Split(f.bootstrap, ","), kgo.MetadataMinAge(100*time.Millisecond))
	var values []string
	writes := f.context()
	end := wait.Go(f.t.Context(), func(ctx context.Context) {
		for wait.Sleep(ctx, 20*time.Millisecond) {
			value := fmt.Sprint("order-", len(values))
			if err := producer.ProduceSync(writes, &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr(); err != nil {
				f.t.Errorf("writing %s: %v", value, err)
				return
			}
			values = append(values, value)
		}
	})
	f.t.Cleanup(end)
	return func() []string {
		end()
		return values
	}
}

func (f *fixture) awaitNoMoves() {
	f.t.Helper()
	eventually(f.t, "the moves to end", func() error {
		moves, err := f.client.ListMoves(f.context())
		if err == nil && moves.Total > 0 {
			err = fmt.Errorf("the moves are %+v", moves)
		}
		return err
	})
}

func TestReassignmentToolMovesAPartitionThatIsBeingWrittenTo(t *testing.T) {
	f, dir := newFixture(t), tempDir(t)
	file := func(name, content string) string {
		testkit.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	run(t, f.tool(topicsTool, "--create", "--topic", "orders", "--replica-assignment", "2:1"))
	stop := f.keepWriting("orders")

	generated := run(t, f.tool(reassignTool, "--generate", "--broker-list", "2,3",
		"--topics-to-move-json-file", file("topics.json", `{"version":1,"topics":[{"topic":"orders"}]}`)))
	wantMatches(t, generated, `"replicas":\[2,1\]`, `"replicas":\[(2,3|3,2)\]`)
	plan := file("generated.json", regexp.MustCompile(`(?s).*\n(\{.*)`).ReplaceAllString(generated, "$1"))

	// A file in the place of the new replica's directory holds the move up, with every broker alive.
	topic, err := f.client.DescribeTopic(f.context(), "orders")
	testkit.Must(t, err)
	obstacle := filepath.Join(f.Dir(3), "logs", topic.ID+"-0")
	testkit.Must(t, os.WriteFile(obstacle, nil, 0o600))
	wantMatches(t, run(t, f.tool(reassignTool, "--execute", "--reassignment-json-file", plan, "--throttle", "1000000")), `Successfully started`)
	wantMatches(t, run(t, f.tool(reassignTool, "--list")), `^orders-0: replicas: (2,3|3,2),1\. adding: 3\. removing: 1\.`)
	wantMatches(t, run(t, f.tool(topicsTool, "--describe", "--topic", "orders")),
		`ReplicationFactor: 2\s`, `Leader: 2\s+Replicas: (2,3|3,2),1\s+Isr: 1,2\s+Adding Replicas: 3\s+Removing Replicas: 1`)
	wantMatches(t, run(t, f.tool(reassignTool, "--cancel", "--reassignment-json-file", plan)), `Successfully cancelled`, `Clearing topic-level throttles`)
	f.awaitNoMoves()
	testkit.Must(t, os.RemoveAll(obstacle))
	topic, err = f.client.DescribeTopic(f.context(), "orders")
	testkit.Must(t, err)
	testkit.WantEqual(t, "the replicas after the cancellation", topic.Partitions[0].Replicas, 2, 1)

	plan = file("alone.json", `{"version":1,"partitions":[{"topic":"orders","partition":0,"replicas":[3]}]}`)
	wantMatches(t, run(t, f.tool(reassignTool, "--execute", "--reassignment-json-file", plan)), `Successfully started`)
	f.awaitNoMoves()
	wantMatches(t, run(t, f.tool(reassignTool, "--verify", "--reassignment-json-file", plan)), `orders-0 is completed`)
	wantMatches(t, run(t, f.tool(logDirsTool, "--describe", "--topic-list", "orders")),
		`"broker":1,"logDirs":\[\{"partitions":\[\]`, `"broker":3,"logDirs":\[\{"partitions":\[\{"partition":"orders-0","size":\d{4,},`)
	written := stop()
	if len(written) < 10 {
		t.Fatalf("only %d records were written", len(written))
	}
	testkit.WantEqual(t, "the records", f.readValues("orders"), written...)
}

func TestClusterToolsShowWhatADeadBrokerLeavesBehind(t *testing.T) {
	f := newFixture(t)
	for name, replicas := range map[string][]int32{"short": {3, 1, 2}, "gone": {3}, "whole": {1, 2}} {
		_, err := f.client.CreateTopic(f.context(), client.TopicSpec{Name: name, Assignments: [][]int32{replicas}})
		testkit.Must(t, err)
	}
	wantMatches(t, run(t, f.tool(featuresTool, "describe")), `^Feature: group\.version\s.*FinalizedVersionLevel: 1\s`, `^Feature: metadata\.version\s`)
	wantMatches(t, run(t, f.tool(electionTool, "--election-type", "preferred", "--topic", "short", "--partition", "0")), `(already elected|Successfully completed).* short-0`)
	wantMatches(t, run(t, f.tool(quorumTool, "describe", "--status")),
		`^LeaderId:\s+[123]$`, `^HighWatermark:\s+[1-9]`, `^CurrentVoters:.*"id": 1.*"id": 2.*"id": 3.*CONTROLLER://127\.0\.0\.1`, `^CurrentObservers:\s+\[\]`)

	f.Kill(3)
	f.bootstrap = f.kafkaAddr(1) + "," + f.kafkaAddr(2)
	f.produceValues("short", []string{"so it has a new leader"})
	f.createTopic("later", 1)
	wantMatches(t, run(t, f.tool(quorumTool, "describe", "--replication")), `^[12]\s+\S+\s+\d+\s+0\s+\d+\s+\d+\s+Leader`, `^3\s+\S+\s+-?\d+\s+[1-9]\d*\s.*Follower`)
	for filter, want := range map[string][]string{"--under-replicated-partitions": {"gone", "later", "short"}, "--unavailable-partitions": {"gone"}} {
		var named []string
		for _, match := range regexp.MustCompile(`Topic: (\w+)`).FindAllStringSubmatch(run(t, f.tool(topicsTool, "--describe", filter)), -1) {
			named = append(named, match[1])
		}
		slices.Sort(named)
		testkit.WantEqual(t, filter, named, want...)
	}
}
