package kafka

import (
	"bytes"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/classic"
	"github.com/millpond-log/millpond/internal/pb/statepb"
)

func joinGroup(ctx context.Context, c *call, request *kmsg.JoinGroupRequest, response *kmsg.JoinGroupResponse) {
	member := &statepb.ClassicMember{
		Id: request.MemberID, StaticId: orEmpty(request.InstanceID), ClientId: c.clientID, ClientHost: c.clientHost,
		SessionTimeoutMs: request.SessionTimeoutMillis, RebalanceTimeoutMs: request.RebalanceTimeoutMillis,
	}
	if request.Version == 0 || request.RebalanceTimeoutMillis <= 0 {
		member.RebalanceTimeoutMs = request.SessionTimeoutMillis
	}
	for _, protocol := range request.Protocols {
		// A copy, so that the group does not keep the whole frame.
		member.Protocols = append(member.Protocols, &statepb.ClassicProtocol{Name: protocol.Name, Metadata: bytes.Clone(protocol.Metadata)})
	}
	answer := c.service.JoinClassic(ctx, request.Group, classic.Join{
		Member: member, ProtocolType: request.ProtocolType, TakesID: request.Version >= 4, CanSkip: request.Version >= 9,
	})
	if response.ErrorCode, response.MemberID = groupCode(answer.Err), answer.MemberID; answer.Err != nil {
		if response.Generation = -1; response.MemberID == "" {
			response.MemberID = request.MemberID
		}
		return
	}
	response.Generation, response.ProtocolType, response.Protocol = answer.Generation, &answer.ProtocolType, &answer.Protocol
	response.LeaderID, response.SkipAssignment = answer.Leader, answer.SkipAssignment
	for _, m := range answer.Members {
		response.Members = append(response.Members, kmsg.JoinGroupResponseMember{MemberID: m.MemberID, InstanceID: orNull(m.StaticID), ProtocolMetadata: m.Metadata})
	}
}
