package coordinator

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/costly"
	"github.com/millpond-log/millpond/internal/testkit/fakelog"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
)

// cancellations counts the partitions whose removals are cancelled.
type cancellations int

func (c *cancellations) CancelRemovals(_ context.Context, _ *metadata.View, ids []metadata.PartitionID) error {
	*c += cancellations(len(ids))
	return nil
}

// withOffsets returns a service in which the group "few" has one offset and "many" has 4,000. Both have one of "orders".
func withOffsets(t *testing.T) (*Service, *cancellations) {
	node, cancelled := fakelog.NewNode(t), new(cancellations)
	node.CreateTopic("orders", "protect.groups=few")
	offsets := []*api.GroupOffset{{Topic: "orders"}}
	for i := range 4 {
		create := &statepb.CreateTopic{Name: fmt.Sprint("wide-", i), Id: uuid.NewString(), Partitions: 1000, ReplicationFactor: 1}
		command := &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_CreateTopic{CreateTopic: create}}
		_, err := replication.Commit[*statepb.MetadataResult](t.Context(), node.Leading(metadata.GroupID), command, nil)
		testkit.Must(t, err)
		for number := range create.GetPartitions() {
			offsets = append(offsets, &api.GroupOffset{Topic: create.GetName(), Partition: number})
		}
	}
	for _, id := range metadata.PartitionsOf(node.View().Coordinators()) {
		node.Lead(id.RaftGroup(), coordstate.NewMachine())
	}
	s := New(Config{Node: node.Node, Metadata: node, Partitions: Partitions{Retention: cancelled}})
	for group, count := range map[string]int{"few": 1, "many": len(offsets)} {
		_, err := s.Offsets.CommitOffsets(t.Context(), &api.CommitOffsetsRequest{Group: group, Offsets: offsets[:count]})
		testkit.Must(t, err)
	}
	return s, cancelled
}

func TestALongRequestIsNotSearchedForEachStoredOffset(t *testing.T) {
	const items = 20_000
	s, _ := withOffsets(t)
	offsets, topics := slices.Repeat([]*api.GroupOffset{{Topic: "orders"}}, items), slices.Repeat([]string{"orders"}, items)
	for i := range 4 {
		topics = append(topics, fmt.Sprint("wide-", i))
	}
	for name, call := range map[string]func(group string, skip int) error{
		"SeekGroup": func(group string, skip int) error {
			_, err := s.Offsets.SeekGroup(t.Context(), &api.SeekGroupRequest{Group: group, Offsets: offsets[skip:]})
			return err
		},
		"FetchOffsets": func(group string, skip int) error {
			_, err := s.Offsets.FetchOffsets(t.Context(), &api.FetchOffsetsRequest{Group: group, Topics: topics[skip:]})
			return err
		},
	} {
		// A collection can only add to a run, so the cheapest is the cost.
		cost := func(group string, skip int) time.Duration {
			once := func() time.Duration { return costly.CPU(func() { testkit.Must(t, call(group, skip)) }) }
			return min(once(), once(), once())
		}
		request, stored, both := cost("few", 0), cost("many", items-1), cost("many", 0)
		if both > 4*(request+stored) {
			t.Errorf("%s takes %v of CPU for a long request, %v for many stored offsets, and %v for both", name, request, stored, both)
		}
	}
}

func TestASeekCancelsRemovalsOnceForAPartitionThatItRepeats(t *testing.T) {
	s, cancelled := withOffsets(t)
	_, err := s.Offsets.SeekGroup(t.Context(), &api.SeekGroupRequest{Group: "few", Offsets: slices.Repeat([]*api.GroupOffset{{Topic: "orders"}}, 3)})
	if err != nil || *cancelled != 1 {
		t.Errorf("the seek cancelled removals %d times, and got %v", *cancelled, err)
	}
}
