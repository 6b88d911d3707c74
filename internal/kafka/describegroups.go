package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/classic"
	"github.com/millpond-log/millpond/internal/pb/statepb"
)

// groupStates has Kafka's name for each phase.
var groupStates = map[statepb.ClassicPhase]string{
	classic.Empty: "Empty", classic.Joining: "PreparingRebalance", classic.Syncing: "CompletingRebalance", classic.Stable: "Stable",
}

func describeGroups(ctx context.Context, c *call, request *kmsg.DescribeGroupsRequest, response *kmsg.DescribeGroupsResponse) {
	// A group is answered once, so that a small request cannot ask for a large answer many times over.
	seen := map[string]bool{}
	for _, name := range request.Groups {
		if seen[name] {
			continue
		}
		seen[name] = true
		record, err := c.service.DescribeClassic(ctx, name)
		group := kmsg.NewDescribeGroupsResponseGroup()
		group.Group, group.ErrorCode = name, groupCode(err)
		if record != nil {
			describeClassic(&group, record)
		} else if err == nil {
			group.State = "Dead"
		}
		response.Groups = append(response.Groups, group)
	}
}

// describeClassic leaves out what a rebalance has yet to settle.
func describeClassic(group *kmsg.DescribeGroupsResponseGroup, record *statepb.ClassicGroup) {
	stable := record.GetPhase() == classic.Stable
	if group.State, group.ProtocolType = groupStates[record.GetPhase()], record.GetProtocolType(); stable {
		group.Protocol = record.GetProtocol()
	}
	for _, m := range record.GetMembers() {
		member := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.GetId(), InstanceID: orNull(m.GetStaticId()), ClientID: m.GetClientId()}
		if m.GetClientHost() != "" {
			member.ClientHost = "/" + m.GetClientHost() // as Java prints an address
		}
		if stable {
			member.ProtocolMetadata, member.MemberAssignment = classic.Metadata(m, record.GetProtocol()), m.GetAssignment()
		}
		group.Members = append(group.Members, member)
	}
}
