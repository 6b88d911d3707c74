package fakelog

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

// StateWith returns a machine's state as if a broker had always been a member. No command can lower the feature level.
func StateWith(t testing.TB, machine *metadata.Machine, broker *statepb.Broker) []byte {
	encoded, _, err := machine.Checkpoint()
	state := new(statepb.MetadataState)
	testkit.Must(t, err, proto.Unmarshal(encoded, state))
	state.Brokers = append(slices.DeleteFunc(state.Brokers, func(b *statepb.Broker) bool { return b.GetId() == broker.GetId() }), broker)
	encoded, err = proto.Marshal(state)
	testkit.Must(t, err)
	return encoded
}
