package cluster_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

func TestReplicasAndLeadersAreSpreadEvenly(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{Brokers: 4}, nil)
	create := func(name string, partitions int32) {
		_, err := f.client.CreateTopic(f.ctx, client.TopicSpec{Name: name, Partitions: partitions, ReplicationFactor: 3})
		testkit.Must(t, err)
	}
	// With the fixture's own topic, there are four small ones: they must not all begin at one broker.
	for i := range 3 {
		create(fmt.Sprint("small-", i), 1)
	}
	create("wide", 8)
	testkit.Must(t, f.WaitHealthy(f.ctx))

	topics, err := f.client.ListTopics(f.ctx)
	testkit.Must(t, err)
	replicas, leaders := make(map[int32]int), make(map[int32]int)
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			if distinct := slices.Compact(slices.Sorted(slices.Values(p.Replicas))); len(distinct) != 3 {
				t.Errorf("partition %d of %q is on %v", p.Partition, topic.Name, p.Replicas)
			}
			leader, err := f.Leader(f.ctx, topic.Name, int(p.Partition))
			testkit.Must(t, err)
			leaders[int32(leader)]++
			for _, id := range p.Replicas {
				replicas[id]++
			}
		}
	}
	if !maps.Equal(replicas, map[int32]int{1: 9, 2: 9, 3: 9, 4: 9}) {
		t.Errorf("replicas by broker: %v, want 9 each", replicas)
	}
	if !maps.Equal(leaders, map[int32]int{1: 3, 2: 3, 3: 3, 4: 3}) {
		t.Errorf("leaders by broker: %v, want 3 each", leaders)
	}
}
