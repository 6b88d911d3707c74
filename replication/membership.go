package replication

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/statemachine"
)

func serverID(m statemachine.Member) raft.ServerID {
	return raft.ServerID(strconv.Itoa(int(m.Node)) + "/" + m.Disk)
}

func memberOf(id raft.ServerID) statemachine.Member {
	node, disk, _ := strings.Cut(string(id), "/")
	number, _ := strconv.ParseInt(node, 10, 32) // every id comes from serverID
	return statemachine.Member{Node: int32(number), Disk: disk}
}

// membership is a Raft configuration.
type membership struct {
	voters   []statemachine.Member
	learners []statemachine.Member
	epoch    uint64
}

func (m membership) quorum() int { return len(m.voters)/2 + 1 }

func (m membership) votes(member statemachine.Member) bool { return slices.Contains(m.voters, member) }

func (m membership) is(voters, learners []statemachine.Member) bool {
	return sameMembers(m.voters, voters) && sameMembers(m.learners, learners)
}

func (m membership) all() []statemachine.Member { return slices.Concat(m.voters, m.learners) }

func (m membership) toRaft() raft.Configuration {
	var c raft.Configuration
	for _, member := range m.all() {
		server := raft.Server{Suffrage: raft.Nonvoter, ID: serverID(member), Address: raft.ServerAddress(serverID(member))}
		if m.votes(member) {
			server.Suffrage = raft.Voter
		}
		c.Servers = append(c.Servers, server)
	}
	return c
}

func membershipFromRaft(c raft.Configuration) membership {
	var m membership
	for _, server := range c.Servers {
		if server.Suffrage == raft.Voter {
			m.voters = append(m.voters, memberOf(server.ID))
		} else {
			m.learners = append(m.learners, memberOf(server.ID))
		}
	}
	return m
}

func (m membership) toProto() *statepb.Membership {
	return &statepb.Membership{Voters: membersToProto(m.voters), Learners: membersToProto(m.learners), Epoch: m.epoch}
}

func membershipFromProto(m *statepb.Membership) membership {
	return membership{membersFromProto(m.GetVoters()), membersFromProto(m.GetLearners()), m.GetEpoch()}
}

func decodeMembership(head []byte) (membership, error) {
	var m statepb.Membership
	if err := proto.Unmarshal(head, &m); err != nil {
		return membership{}, fmt.Errorf("membership is %w: %w", statemachine.ErrUnreadable, err)
	}
	return membershipFromProto(&m), nil
}

func membersToProto(members []statemachine.Member) []*statepb.Member {
	out := make([]*statepb.Member, len(members))
	for i, m := range members {
		out[i] = &statepb.Member{Node: m.Node, Disk: m.Disk}
	}
	return out
}

func membersFromProto(members []*statepb.Member) []statemachine.Member {
	out := make([]statemachine.Member, len(members))
	for i, m := range members {
		out[i] = statemachine.MemberFrom(m)
	}
	return out
}

func sameMembers(a, b []statemachine.Member) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(m statemachine.Member) bool { return !slices.Contains(b, m) })
}

func union(a, b []statemachine.Member) []statemachine.Member {
	return slices.Concat(a, slices.DeleteFunc(slices.Clone(b), func(m statemachine.Member) bool { return slices.Contains(a, m) }))
}
