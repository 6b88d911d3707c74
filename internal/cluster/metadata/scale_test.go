package metadata

import (
	"fmt"
	"testing"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// BenchmarkStoredCounts measures the planning and creation of a topic among some count of things, and among ten times as many.
func BenchmarkStoredCounts(b *testing.B) {
	for _, kind := range []struct {
		name  string
		count int
		add   func(state *statepb.MetadataState, name string)
	}{
		{"topics", 1000, func(state *statepb.MetadataState, name string) {
			state.Topics = append(state.Topics, &statepb.Topic{
				Name: name, Id: name, Config: map[string]string{"retention.ms": "1000"}, Partitions: []*statepb.Placement{{Replicas: []int32{1, 2, 3}}},
			})
		}},
		{"deletions", crowdedDeletions / 10, func(state *statepb.MetadataState, name string) {
			state.Deletions = append(state.Deletions, &api.Deletion{TopicId: name})
		}},
		{"users and ACLs", maxUsers / 10, func(state *statepb.MetadataState, name string) {
			state.Users = append(state.Users, &api.User{Name: name, Acls: make([]*api.Acl, maxClusterACLs/maxUsers)})
		}},
		{"holds", maxHolds / 10, func(state *statepb.MetadataState, name string) {
			state.Holds = append(state.Holds, &api.Hold{Name: name, TopicId: name})
		}},
		{"brokers", 10, func(state *statepb.MetadataState, name string) {
			state.Brokers = append(state.Brokers, &statepb.Broker{Id: int32(len(state.Brokers) + 1), Disk: name})
		}},
	} {
		for _, count := range []int{kind.count, 10 * kind.count} {
			b.Run(fmt.Sprint(kind.name, "/", count), func(b *testing.B) {
				state := found(b, "a", "b", "c").View().stored()
				for i := range count {
					kind.add(state, fmt.Sprint(i*7919%count))
				}
				view := newView(state)
				testkit.MeasureCPU(b, func(int64) {
					planned := create("new", 1, 3)
					planned.Plan = view.Plan(planned)
					_, err := view.With(planned, 2)
					testkit.Must(b, err)
				})
			})
		}
	}
}
