package kafka

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/security/access"
)

func listGroups(ctx context.Context, c *call, request *kmsg.ListGroupsRequest, response *kmsg.ListGroupsResponse) {
	groups, err := c.service.Groups.LocalGroups(ctx)
	if err != nil {
		// The one error after which clients ask the same broker again.
		response.ErrorCode = kerr.CoordinatorLoadInProgress.Code
		return
	}
	wanted := map[string]bool{}
	for _, state := range groupStates {
		wanted[state] = len(request.StatesFilter) == 0 ||
			slices.ContainsFunc(request.StatesFilter, func(s string) bool { return strings.EqualFold(strings.TrimSpace(s), state) })
	}
	for _, g := range groups {
		listed := kmsg.ListGroupsResponseGroup{Group: g.Name, ProtocolType: g.Classic.GetProtocolType(), GroupState: groupStates[g.Classic.GetPhase()]}
		if g.Members > 0 {
			listed.ProtocolType, listed.GroupState = classic.ConsumerType, groupStates[classic.Stable]
		}
		if wanted[listed.GroupState] && c.Caller.Allows(access.See, access.Group(g.Name)) {
			response.Groups = append(response.Groups, listed)
		}
	}
}
