package kafka

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/access"
)

func listGroups(ctx context.Context, c *call, request *kmsg.ListGroupsRequest, response *kmsg.ListGroupsResponse) {
	groups, err := c.service.Groups.LocalGroups(ctx)
	if err != nil {
		// The one error after which clients ask the same broker again.
		response.ErrorCode = kerr.CoordinatorLoadInProgress.Code
		return
	}
	states, types := filterOf(request.StatesFilter), filterOf(request.TypesFilter)
	listsAll := c.Caller.Allows(access.Describe, access.Cluster) // as in Kafka, whatever is denied on a group
	for _, g := range groups {
		listed := kmsg.ListGroupsResponseGroup{Group: g.Name, ProtocolType: g.Classic.GetProtocolType(), GroupState: groupStates[g.Classic.GetPhase()], GroupType: "classic"}
		if g.Members > 0 {
			listed.ProtocolType, listed.GroupState = classic.ConsumerType, groupStates[classic.Stable]
		} else if g.Consumers != nil {
			listed.ProtocolType, listed.GroupState, listed.GroupType = classic.ConsumerType, consumerGroupState(g.Consumers), "consumer"
		}
		if states(listed.GroupState) && types(listed.GroupType) && (listsAll || c.Caller.Allows(access.Describe, access.Group(g.Name))) {
			response.Groups = append(response.Groups, listed)
		}
	}
}

// filterOf returns a test for the words, in any case. With none, everything passes.
func filterOf(words []string) func(string) bool {
	wanted := map[string]bool{}
	for _, word := range words {
		wanted[strings.ToLower(strings.TrimSpace(word))] = true
	}
	return func(word string) bool { return len(words) == 0 || wanted[strings.ToLower(word)] }
}

// groupStates has Kafka's name for each phase.
var groupStates = map[statepb.ClassicPhase]string{
	classic.Empty: "Empty", classic.Joining: "PreparingRebalance", classic.Syncing: "CompletingRebalance", classic.Stable: "Stable",
}

func describeGroups(ctx context.Context, c *call, request *kmsg.DescribeGroupsRequest, response *kmsg.DescribeGroupsResponse) {
	for _, name := range distinct(request.Groups, func(name string) string { return name }) {
		var record *statepb.ClassicGroup
		err := c.checkGroup(access.Describe, name)
		if err == nil {
			record, err = c.service.Groups.DescribeClassic(ctx, name)
		}
		group := kmsg.NewDescribeGroupsResponseGroup()
		if err == nil && record == nil {
			group.State = "Dead"
			if request.Version >= 6 { // KIP-1043
				err = errcode.New(errcode.UnknownGroup, "there is no classic group %q", name)
			}
		}
		group.Group, group.ErrorCode, group.ErrorMessage = name, groupCode(err), errorMessage(err)
		group.AuthorizedOperations = c.authorizedOperations(request.IncludeAuthorizedOperations && err == nil, access.Group(name))
		if record != nil {
			c.describeClassic(&group, record)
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

func deleteGroups(ctx context.Context, c *call, request *kmsg.DeleteGroupsRequest, response *kmsg.DeleteGroupsResponse) {
	for _, name := range request.Groups {
		err := c.checkGroup(access.Delete, name)
		if err == nil {
			err = c.service.Groups.DeleteLocalGroup(ctx, name)
		}
		if errcode.CodeOf(err) == errcode.GroupProtected { // only the log says by which topic, since that may be hidden
			c.server.config.Logger.Info("refused a Kafka client's deletion of a group", "client", c.Host(), "reason", err)
			err = errcode.New(errcode.GroupProtected, "a topic names group %q in protect.groups: take it out first", name)
		}
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: groupCode(err), ErrorMessage: errorMessage(err)})
	}
}
