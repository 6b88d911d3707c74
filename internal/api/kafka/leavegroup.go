package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/access"
)

func leaveGroup(ctx context.Context, c *call, request *kmsg.LeaveGroupRequest, response *kmsg.LeaveGroupResponse) {
	if response.ErrorCode = groupCode(c.checkGroup(access.Read, request.Group)); response.ErrorCode != 0 {
		return
	}
	members := request.Members
	if request.Version < 3 {
		members = []kmsg.LeaveGroupRequestMember{{MemberID: request.MemberID}}
	}
	leavers := make([]*statepb.ClassicCaller, len(members))
	for i, m := range members {
		leavers[i] = memberOf(m.MemberID, m.InstanceID, -1)
	}
	errs, err := c.service.Groups.LeaveClassic(ctx, request.Group, leavers)
	switch {
	case err != nil:
		response.ErrorCode = groupCode(err)
	case request.Version < 3:
		response.ErrorCode = groupCode(errs[0])
	default:
		for i, m := range members {
			response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: groupCode(errs[i])})
		}
	}
}
