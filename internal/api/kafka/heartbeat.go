package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/security/access"
)

func heartbeat(ctx context.Context, c *call, request *kmsg.HeartbeatRequest, response *kmsg.HeartbeatResponse) {
	if response.ErrorCode = groupCode(c.checkGroup(access.Read, request.Group)); response.ErrorCode != 0 {
		return
	}
	response.ErrorCode = groupCode(c.service.Groups.HeartbeatClassic(ctx, request.Group, memberOf(request.MemberID, request.InstanceID, request.Generation)))
}
