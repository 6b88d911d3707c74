package metadata

import (
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Salvaged returns the state of a new cluster that has this view's topics, all on one broker.
func (v *View) Salvaged(survivor *statepb.Broker, index uint64) ([]byte, error) {
	state := proto.CloneOf(v.state)
	state.Index, state.Brokers, state.Draining, state.Removed = index, []*statepb.Broker{survivor}, nil, nil
	state.Abandoned = nil
	for _, topic := range v.staged {
		(&edit{MetadataState: state}).abandonRestore(topic.GetRestoration().GetId())
	}
	for _, topic := range append([]*statepb.Topic{state.GetCoordinators()}, state.GetTopics()...) {
		for i, was := range topic.GetPartitions() {
			topic.Partitions[i] = &statepb.Placement{
				Replicas: []int32{survivor.GetId()}, Founders: []*statepb.Member{{Node: survivor.GetId(), Disk: survivor.GetDisk()}}, Epoch: index,
				CreatedMs: was.GetCreatedMs(),
			}
		}
	}
	return encode(state)
}
