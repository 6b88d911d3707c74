package replication

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// FuzzTransport takes a peer's message as far as Raft would get it.
func FuzzTransport(f *testing.F) {
	members := quorum.Membership{Voters: []statemachine.Member{{Node: 1, Disk: "a"}, {Node: 2, Disk: "b"}}, Learners: []statemachine.Member{{Node: 3, Disk: "c"}}, Epoch: 4}
	head, _ := proto.Marshal(members.ToProto())
	state, _ := encodeSnapshot(members, []byte("machine"))
	entries, _ := entriesToWire([]segment.Entry{
		{Term: 1, Kind: statemachine.KindCommand, Head: []byte("head"), Body: []byte("body")}, {Term: 1, Kind: statemachine.KindNoop}, {Term: 2, Kind: statemachine.KindMembership, Head: head},
	})
	for _, call := range []*peerpb.Call{
		{Body: &peerpb.Call_Append{Append: &peerpb.Append{Term: 2, Entries: entries}}},
		{Body: &peerpb.Call_Install{Install: &peerpb.Install{Term: 2, Data: state, TotalBytes: uint64(len(state)), Checksum: checksum(state)}}},
	} {
		seed, _ := proto.Marshal(call)
		f.Add(seed, false)
		f.Add(seed, true)
	}
	f.Fuzz(func(t *testing.T, message []byte, fixChecksums bool) {
		var call peerpb.Call
		if proto.Unmarshal(message, &call) != nil {
			return
		}
		if piece := call.GetInstall(); piece != nil {
			if fixChecksums {
				piece.Checksum = checksum(piece.GetData())
			}
			state, complete, err := new(Group).collectBase(piece)
			if err == nil && complete && checksum(state) != piece.GetChecksum() {
				t.Fatal("a base that fails its checksum was accepted")
			}
		}
		wire := call.GetAppend().GetEntries()
		for _, entry := range wire {
			if fixChecksums {
				entry.Checksum = segment.Entry{Head: entry.GetHead(), Body: entry.GetBody()}.Sum()
			}
		}
		entries, err := entriesFromWire(1, wire)
		if err != nil {
			return
		}
		for _, entry := range entries {
			if (entry.Kind == statemachine.KindNoop) != (len(entry.Head) == 0) || (!statemachine.IsCommand(entry) && len(entry.Body) > 0) {
				t.Fatalf("%+v was accepted, and would not pass through Raft unchanged", entry)
			}
		}
	})
}
