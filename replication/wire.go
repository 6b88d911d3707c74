package replication

import (
	"fmt"
	"hash/crc32"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const snapshotVersion = 1

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

func entriesToWire(entries []segment.Entry) (wire []*peerpb.Entry, bytes int) {
	wire = make([]*peerpb.Entry, len(entries))
	for i, e := range entries {
		wire[i] = &peerpb.Entry{Term: e.Term, Kind: uint32(e.Kind), Head: e.Head, Body: e.Body, Checksum: e.Sum()}
		bytes += len(e.Head) + len(e.Body)
	}
	return wire, bytes
}

func entriesFromWire(first uint64, wire []*peerpb.Entry) ([]segment.Entry, error) {
	entries := make([]segment.Entry, len(wire))
	for i, e := range wire {
		index := first + uint64(i)
		entry := segment.Entry{Index: index, Term: e.GetTerm(), Kind: uint8(e.GetKind()), Head: e.GetHead(), Body: e.GetBody()}
		if entry.Checksum = entry.Sum(); entry.Checksum != e.GetChecksum() {
			return nil, errcode.New(errcode.Invalid, "entry %d was damaged in transit", index)
		}
		kind := e.GetKind()
		known := kind >= uint32(statemachine.KindCommand) && kind <= uint32(statemachine.KindMembership)
		if !known || (kind == uint32(statemachine.KindNoop)) != (len(e.GetHead()) == 0) || (kind != uint32(statemachine.KindCommand) && len(e.GetBody()) > 0) {
			return nil, errcode.New(errcode.Invalid, "entry %d, of kind %d, is malformed", index, kind)
		}
		entries[i] = entry
	}
	return entries, nil
}

func positionToProto(p segment.Position) *statepb.Position {
	return &statepb.Position{Term: p.Term, Index: p.Index}
}

func positionFromProto(p *statepb.Position) segment.Position {
	return segment.Position{Term: p.GetTerm(), Index: p.GetIndex()}
}

func lostTailToProto(t quorum.LostTail) *statepb.Floor {
	return &statepb.Floor{Position: positionToProto(t.Through), Synced: t.Synced}
}

func lostTailFromProto(t *statepb.Floor) quorum.LostTail {
	return quorum.LostTail{Through: positionFromProto(t.GetPosition()), Synced: t.GetSynced()}
}

func preVoteToProto(r quorum.PreVoteResponse) *peerpb.Reply {
	return &peerpb.Reply{Term: r.Term, Body: &peerpb.Reply_PreVote{PreVote: &peerpb.ReplicaState{
		Last: positionToProto(r.Last), LostTail: lostTailToProto(r.LostTail), Voters: quorum.MembersToProto(r.Voters),
		Learners: quorum.MembersToProto(r.Learners), ChangedAt: positionToProto(r.ChangedAt), PreviousVoters: quorum.MembersToProto(r.PreviousVoters),
		LedTerm: r.LedTerm, SeesLeader: r.SeesLeader, MayCampaign: r.MayCampaign, Impaired: quorum.MembersToProto(r.Impaired),
	}}}
}

func preVoteFromProto(reply *peerpb.Reply, ownVoters []statemachine.Member) quorum.PreVoteResponse {
	r := reply.GetPreVote()
	response := quorum.PreVoteResponse{
		Term: reply.GetTerm(), Last: positionFromProto(r.GetLast()), LostTail: lostTailFromProto(r.GetLostTail()), Voters: quorum.MembersFromProto(r.GetVoters()),
		Learners: quorum.MembersFromProto(r.GetLearners()), ChangedAt: positionFromProto(r.GetChangedAt()), PreviousVoters: quorum.MembersFromProto(r.GetPreviousVoters()),
		LedTerm: r.GetLedTerm(), SeesLeader: r.GetSeesLeader(), MayCampaign: r.GetMayCampaign(), Impaired: quorum.MembersFromProto(r.GetImpaired()),
	}
	// 0.1.0 does not say what its membership replaced, so that may be the asker's. It also
	// ignores the term of a vote that its lost tail refuses, so nobody can wait to fence it.
	if r.GetChangedAt() == nil {
		response.Term, response.ChangedAt, response.PreviousVoters = math.MaxUint64, response.Last, ownVoters
	}
	return response
}

func encodeSnapshot(members quorum.Membership, machine []byte) ([]byte, error) {
	return proto.Marshal(&statepb.ReplicaSnapshot{Version: snapshotVersion, Membership: members.ToProto(), Machine: machine})
}

// decodeSnapshot takes no bytes as the state of a replica that holds nothing.
func decodeSnapshot(data []byte) (quorum.Membership, []byte, error) {
	var s statepb.ReplicaSnapshot
	if err := proto.Unmarshal(data, &s); err != nil || s.GetVersion() > snapshotVersion {
		return quorum.Membership{}, nil, fmt.Errorf("the checkpoint is %w", statemachine.ErrUnreadable)
	}
	return quorum.MembershipFromProto(s.GetMembership()), s.GetMachine(), nil
}
