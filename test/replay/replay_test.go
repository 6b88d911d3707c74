// Package replay pins what the entries of a release do.
//
// testdata/0.1.0.json.gz holds random commands that were applied by the state machines of 0.1.0, each
// with a hash of the checkpoint that followed it there. It is never recorded again: a failure here
// means that a replica which replays an old log, or runs beside an older broker, would diverge.
package replay

import (
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"os"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// firstIndex is that of the entry after the genesis.
const firstIndex = 2

type recording struct {
	// Founders are statepb.Brokers, for the metadata's genesis.
	Founders [][]byte
	Entries  []struct {
		Head, Body []byte
		Refused    bool
		// Hash is the start of the SHA-256 of the state, with map entries in order, and of a partition's lookup.
		Hash string
	}
}

func recordings(t *testing.T, machine string) []recording {
	file, err := os.Open("testdata/0.1.0.json.gz")
	testkit.Must(t, err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	testkit.Must(t, err)
	var all map[string][]recording
	testkit.Must(t, json.NewDecoder(text).Decode(&all))
	if len(all[machine]) == 0 {
		t.Fatalf("nothing is recorded of the %s", machine)
	}
	return all[machine]
}

// replay applies each entry's head as rewrite returns it. Since the checkpoints are those
// of 0.1.0 to the byte, a follower of that version could also be sent any of them.
func (r recording) replay(t *testing.T, machine statemachine.Machine, rewrite func(head []byte) []byte) {
	t.Helper()
	machine.StartSegment(firstIndex)
	for i, e := range r.Entries {
		_, refusal := machine.Apply(segment.Entry{Index: uint64(firstIndex + i), Term: 1, Head: rewrite(e.Head), Body: e.Body})
		state, lookup, err := machine.Checkpoint()
		testkit.Must(t, err)
		// A coordinator's lookup is left out, because 0.1.0 wrote it in the order of a map.
		if _, ok := machine.(*partition.Partition); ok {
			state = append(state, lookup...)
		}
		sum := sha256.Sum256(state)
		if hash := hex.EncodeToString(sum[:4]); hash != e.Hash || (refusal != nil) != e.Refused {
			t.Fatalf("entry %d gave the state %s and the refusal %v; in 0.1.0 it gave %s, refused: %v", firstIndex+i, hash, refusal, e.Hash, e.Refused)
		}
	}
}

func unchanged(head []byte) []byte { return head }

func (r recording) found(t *testing.T) *metadata.Machine {
	founders := make([]*statepb.Broker, len(r.Founders))
	for i, encoded := range r.Founders {
		founders[i] = new(statepb.Broker)
		testkit.Must(t, proto.Unmarshal(encoded, founders[i]))
	}
	genesis, err := metadata.Genesis(founders)
	machine := metadata.NewMachine()
	testkit.Must(t, err, machine.Restore(genesis, nil))
	return machine
}

func TestTheMetadataReplaysAsItDid(t *testing.T) {
	for _, r := range recordings(t, "metadata") {
		r.replay(t, r.found(t), unchanged)
	}
}

// This holds while View.Plan uses the placer of level 1. It shows that a plan carries all that a placer decides.
func TestPlannedEntriesGiveTheSameMetadata(t *testing.T) {
	for _, r := range recordings(t, "metadata") {
		machine := r.found(t)
		r.replay(t, machine, func(head []byte) []byte {
			command := new(statepb.MetadataCommand)
			testkit.Must(t, proto.Unmarshal(head, command))
			command.Plan = machine.View().Plan(command)
			planned, err := proto.Marshal(command)
			testkit.Must(t, err)
			return planned
		})
	}
}

func TestACoordinatorReplaysAsItDid(t *testing.T) {
	for _, r := range recordings(t, "coordinator") {
		r.replay(t, coordstate.NewMachine(), unchanged)
	}
}

func TestAPartitionReplaysAsItDid(t *testing.T) {
	for _, r := range recordings(t, "partition") {
		r.replay(t, partition.New(partition.NewCache(0)), unchanged)
	}
}
