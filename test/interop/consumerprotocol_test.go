//go:build interop

package interop

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

// The class behind kafka-groups.sh.
const allGroupsTool = "org.apache.kafka.tools.GroupsCommand"

// hastenConsumerGroups shortens the heartbeats of the consumer protocol, two of which each move of a partition takes.
func (f *fixture) hastenConsumerGroups() {
	_, err := f.client.AlterConfig(f.context(), client.ConfigChange{Config: testkit.Settings(
		"group.consumer.heartbeat.interval.ms=200", "group.consumer.min.heartbeat.interval.ms=200")})
	testkit.Must(f.t, err)
}

// A rollout feeds the group "transform" while its members come and go.
type rollout struct {
	*fixture
	written int
}

// startJava starts a member, and returns it with the function that stops it.
func (r *rollout) startJava(protocol client.GroupProtocol) (_ *child, stop func()) {
	input, feed, err := os.Pipe()
	testkit.Must(r.t, err)
	r.t.Cleanup(func() { _ = feed.Close() })
	cmd := java(r.t, "Capitals", r.bootstrap, "java-"+string(protocol), string(protocol))
	cmd.Stdin = input
	member := spawn(r.t, cmd)
	testkit.Must(r.t, input.Close())
	return member, func() {
		testkit.Must(r.t, feed.Close())
		member.finish(r.t)
	}
}

func (r *rollout) startPython(protocol client.GroupProtocol) *child {
	return spawn(r.t, python(r.t, "python/transform.py", r.bootstrap, "python-"+string(protocol), string(protocol)))
}

func (r *rollout) write(count int) {
	r.produceValues("input", numbered("value-%04d", r.written, r.written+count))
	r.written += count
}

// settle waits until the members have these protocols and share out every partition. It writes whenever
// the group has caught up, so that each rebalance meets records and transactions in flight.
func (r *rollout) settle(newest *child, want ...client.GroupProtocol) (group client.GroupDescription) {
	r.t.Helper()
	newest.await(r.t, fmt.Sprint("members with the protocols ", want), func() (err error) {
		if r.committed("transform", "input") >= int64(r.written-4) {
			r.write(4)
		}
		if group, err = r.client.DescribeGroup(r.context(), "transform"); err != nil {
			return err
		}
		var protocols []client.GroupProtocol
		for _, m := range group.Members {
			if slices.ContainsFunc(group.Partitions, func(p client.GroupPartition) bool { return p.Owner == m.ID }) {
				protocols = append(protocols, m.Protocol)
			}
		}
		slices.Sort(protocols)
		if len(group.Members) != len(want) || !slices.Equal(protocols, want) || slices.ContainsFunc(group.Partitions, func(p client.GroupPartition) bool { return p.Owner == "" }) {
			return fmt.Errorf("the group is %+v", group)
		}
		return nil
	})
	return group
}

// epoch waits for the group to be stable, and returns its epoch.
func (r *rollout) epoch(broker int) (epoch int32) {
	p := &probe{t: r.t, seed: dial(r.t, r.kafkaAddr(broker))}
	eventually(r.t, "the group to be stable", func() error {
		request := &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"transform"}}
		group := exchange[*kmsg.ConsumerGroupDescribeResponse](p.coordinator(ofGroup, "transform"), 1, request).Groups[0]
		epoch = group.Epoch
		if group.State != "Stable" {
			return fmt.Errorf("it is %+v", group)
		}
		return nil
	})
	return epoch
}

func TestJavaAndLibrdkafkaCopyExactlyOnceThroughAGroupsUpgradeItsCoordinatorsDeathAndItsRollback(t *testing.T) {
	const classic, consumer = client.ProtocolClassic, client.ProtocolConsumer
	r := &rollout{fixture: newFixture(t)}
	r.hastenConsumerGroups()
	r.createTopic("input", 6)
	r.createTopic("output", 2)

	oldPython := r.startPython(classic)
	oldJava, stopOldJava := r.startJava(classic)
	r.settle(oldJava, classic, classic)
	newJava, stopNewJava := r.startJava(consumer)
	r.settle(newJava, classic, classic, consumer)
	stopOldJava()
	newPython := r.startPython(consumer)
	r.settle(newPython, classic, consumer, consumer)
	oldPython.stop(t)
	coordinator := int(r.settle(newPython, consumer, consumer).Coordinator)

	wantMatches(t, run(t, r.tool(allGroupsTool, "--list")), `^transform\s+Consumer\s+consumer`)
	wantMatches(t, run(t, r.tool(groupsTool, "--describe", "--group", "transform", "--members", "--verbose")),
		`^transform\s.*consumer-transform-1\s+3\s+\d+\s+input:\d,\d,\d\s+\d+\s+input:\d,\d,\d`, `^transform\s.*rdkafka\s+3\s`)

	before := r.epoch(coordinator)
	r.write(20)
	r.Kill(coordinator)
	r.write(20)
	r.awaitCommitted(newJava, "transform", "input", r.written)
	if after := r.epoch(coordinator%3 + 1); after != before {
		t.Errorf("the coordinator's death took the group from epoch %d to %d", before, after)
	}

	oldPython = r.startPython(classic)
	r.settle(oldPython, classic, consumer, consumer)
	stopNewJava()
	newPython.stop(t)
	r.settle(oldPython, classic)
	r.write(12)
	r.awaitCommitted(oldPython, "transform", "input", r.written)
	oldPython.stop(t)
	wantLines(t, "read over gRPC", sorted(r.readValues("output")), numbered("VALUE-%04d", 0, r.written))
}
