package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func heartbeat(ctx context.Context, c *call, request *kmsg.HeartbeatRequest, response *kmsg.HeartbeatResponse) {
	response.ErrorCode = groupCode(c.service.HeartbeatClassic(ctx, request.Group, callerOf(request.MemberID, request.InstanceID, request.Generation)))
}
