package balance

import (
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
)

func TestRangeSharesOutEqualTopicsAlikeAndRanksStaticMembersFirst(t *testing.T) {
	both := []string{"x", "y"}
	members := []Member{{ID: "a", TopicIDs: both}, {ID: "b", StaticID: "2", TopicIDs: []string{"x", "y", "z"}}, {ID: "c", StaticID: "1", TopicIDs: both}}
	want := map[string][]string{"x": {"c", "c", "b", "b", "a"}, "y": {"c", "c", "b", "b", "a"}, "z": {"b", "b"}, "unread": {""}}
	var partitions []metadata.PartitionID
	for topic, owners := range want {
		for i := range owners {
			partitions = append(partitions, metadata.PartitionID{TopicID: topic, Partition: int32(i)})
		}
	}
	targets, got := Range(members, partitions, nil), map[string][]string{}
	for _, key := range partitions {
		got[key.TopicID] = append(got[key.TopicID], targets[key])
	}
	for topic := range want {
		if !slices.Equal(got[topic], want[topic]) {
			t.Errorf("%s goes to %q, want %q", topic, got[topic], want[topic])
		}
	}
}
