package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/access"
)

// groupStates has Kafka's name for each phase.
var groupStates = map[statepb.ClassicPhase]string{
	classic.Empty: "Empty", classic.Joining: "PreparingRebalance", classic.Syncing: "CompletingRebalance", classic.Stable: "Stable",
}

func describeGroups(ctx context.Context, c *call, request *kmsg.DescribeGroupsRequest, response *kmsg.DescribeGroupsResponse) {
	for _, name := range distinct(request.Groups, func(name string) string { return name }) {
		var record *statepb.ClassicGroup
		err := c.checkGroup(access.See, name)
		if err == nil {
			record, err = c.service.Groups.DescribeClassic(ctx, name)
		}
		group := kmsg.NewDescribeGroupsResponseGroup()
		group.Group, group.ErrorCode = name, groupCode(err)
		if record != nil {
			c.describeClassic(&group, record)
		} else if err == nil {
			group.State = "Dead"
		}
		response.Groups = append(response.Groups, group)
	}
}

// describeClassic leaves out what a rebalance has yet to settle.
func (c *call) describeClassic(group *kmsg.DescribeGroupsResponseGroup, record *statepb.ClassicGroup) {
	stable := record.GetPhase() == classic.Stable
	group.State, group.ProtocolType = groupStates[record.GetPhase()], record.GetProtocolType()
	if stable {
		group.Protocol = record.GetProtocol()
	}
	for _, m := range record.GetMembers() {
		member := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.GetId(), InstanceID: orNull(m.GetStaticId()), ClientID: m.GetClientId()}
		if m.GetClientHost() != "" {
			member.ClientHost = "/" + m.GetClientHost() // as Java prints an address
		}
		if stable {
			member.ProtocolMetadata, member.MemberAssignment = c.describeWork(record, m)
		}
		group.Members = append(group.Members, member)
	}
}

// describeWork returns a member's subscription and assignment. If they name a topic that the
// caller may not see, they are made anew, without the assignor's own data, which may name it too.
func (c *call) describeWork(record *statepb.ClassicGroup, m *statepb.ClassicMember) (metadata, assignment []byte) {
	topics, _ := classic.Topics(record, m)
	owned := classic.Owned(record, m)
	if slices.ContainsFunc(slices.AppendSeq(topics, maps.Keys(owned)), c.HidesTopic) {
		return classic.AsConsumer(slices.DeleteFunc(topics, c.HidesTopic), owned)
	}
	return classic.Metadata(m, record.GetProtocol()), m.GetAssignment()
}
