package kafka

import (
	"bytes"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/access"
)

func joinGroup(ctx context.Context, c *call, request *kmsg.JoinGroupRequest, response *kmsg.JoinGroupResponse) {
	if err := c.checkJoin(request); err != nil {
		response.ErrorCode, response.Generation, response.MemberID = groupCode(err), -1, request.MemberID
		return
	}
	member := &statepb.ClassicMember{
		Id: request.MemberID, StaticId: orEmpty(request.InstanceID), ClientId: c.ClientID, ClientHost: c.Host(),
		SessionTimeoutMs: request.SessionTimeoutMillis, RebalanceTimeoutMs: request.RebalanceTimeoutMillis,
	}
	if request.Version == 0 || request.RebalanceTimeoutMillis <= 0 {
		member.RebalanceTimeoutMs = request.SessionTimeoutMillis
	}
	for _, protocol := range request.Protocols {
		// A copy, so that the group does not keep the whole frame.
		member.Protocols = append(member.Protocols, &statepb.ClassicProtocol{Name: protocol.Name, Metadata: bytes.Clone(protocol.Metadata)})
	}
	var topics []string
	if request.ProtocolType == classic.ConsumerType && len(request.Protocols) > 0 {
		walkSubscription(&walker{rest: request.Protocols[0].Metadata}, func(topic string) { topics = append(topics, topic) })
	}
	// From version 4 a new member is first given its id (KIP-394), and from 9 a static leader need not assign again (KIP-814).
	answer := c.service.Groups.JoinClassic(ctx, request.Group, topics, classic.Join{
		Member: member, ProtocolType: request.ProtocolType, TakesID: request.Version >= 4, CanSkip: request.Version >= 9,
	})
	if answer.Err == nil {
		answer.Err = c.checkGroup(access.Read, request.Group) // a rebalance can take minutes
	}
	if answer.Err == nil && !c.joinsAsInKafka(request.Group) && c.hidesSubscription(answer) {
		// A leader cannot assign without every subscription. It leaves, so that the others need not wait for it.
		answer.Err = errHiddenTopic
		_, _ = c.service.Groups.LeaveClassic(ctx, request.Group, []*statepb.ClassicCaller{{MemberId: answer.MemberID, StaticId: member.GetStaticId()}}) // or its session ends
	}
	response.ErrorCode, response.MemberID = groupCode(answer.Err), answer.MemberID
	if answer.Err != nil {
		response.Generation = -1
		if response.MemberID == "" {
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

var errHiddenTopic = refuse(kerr.GroupAuthorizationFailed, "a member of the group reads a topic that this user may not see")

// hidesSubscription reports whether a leader's answer names a topic that the caller may not see.
func (c *call) hidesSubscription(answer classic.Answer) (hidden bool) {
	if answer.ProtocolType != classic.ConsumerType {
		return false
	}
	for _, m := range answer.Members {
		walkSubscription(&walker{rest: m.Metadata}, func(topic string) { hidden = hidden || c.HidesTopic(topic) })
	}
	return hidden
}

// joinsAsInKafka reports whether a join needs no permission on topics. A grant of read
// on a group is only for the topics that the user may read, and Kafka's ACL is for any.
func (c *call) joinsAsInKafka(group string) bool {
	return c.Caller.AllowsByBinding(access.Read, access.Group(group))
}

// checkJoin also covers the topics that a consumer subscribes to.
func (c *call) checkJoin(request *kmsg.JoinGroupRequest) error {
	err := c.checkGroup(access.Read, request.Group)
	if err != nil || request.ProtocolType != classic.ConsumerType || c.joinsAsInKafka(request.Group) {
		return err
	}
	elements := 0
	for _, protocol := range request.Protocols {
		w := walker{rest: protocol.Metadata, elements: elements}
		walkSubscription(&w, func(topic string) {
			if err == nil {
				err = c.checkTopic(access.Read, topic)
			}
		})
		if elements = w.elements; elements > maxElements {
			return refuse(kerr.InvalidRequest, "the subscriptions list more than %d topics", maxElements)
		}
	}
	return err
}

// walkSubscription visits the topics of a consumer's subscription. Decoding it could swell it.
func walkSubscription(w *walker, visit func(topic string)) {
	w.structure([]field{fixed(2), array(func(w *walker) {
		if name := w.take(w.length(2)); !w.bad {
			visit(string(name))
		}
	})})
}

func syncGroup(ctx context.Context, c *call, request *kmsg.SyncGroupRequest, response *kmsg.SyncGroupResponse) {
	if response.ErrorCode = groupCode(c.checkGroup(access.Read, request.Group)); response.ErrorCode != 0 {
		return
	}
	assignments := make(map[string][]byte, len(request.GroupAssignment))
	for _, a := range request.GroupAssignment {
		assignments[a.MemberID] = bytes.Clone(a.MemberAssignment)
	}
	answer := c.service.Groups.SyncClassic(ctx, request.Group, classic.Sync{
		Caller:       memberOf(request.MemberID, request.InstanceID, request.Generation),
		ProtocolType: request.ProtocolType, Protocol: request.Protocol, Assignments: assignments,
	})
	if answer.ProtocolType == classic.ConsumerType && c.hidesAssignment(answer.Assignment) {
		answer = classic.Answer{Err: errHiddenTopic}
	}
	response.ErrorCode, response.MemberAssignment = groupCode(answer.Err), answer.Assignment
	response.ProtocolType, response.Protocol = orNull(answer.ProtocolType), orNull(answer.Protocol)
}

// hidesAssignment reports whether an assignment names a topic that the caller may not see. Anyone who may read a group can ask for any member's.
func (c *call) hidesAssignment(assignment []byte) (hidden bool) {
	w := walker{rest: assignment}
	w.structure([]field{fixed(2), array(func(w *walker) {
		name := w.take(w.length(2))
		hidden = hidden || (!w.bad && c.HidesTopic(string(name)))
		w.take(4 * min(w.length(4), len(w.rest))) // the partitions
	})})
	return hidden
}

func heartbeat(ctx context.Context, c *call, request *kmsg.HeartbeatRequest, response *kmsg.HeartbeatResponse) {
	if response.ErrorCode = groupCode(c.checkGroup(access.Read, request.Group)); response.ErrorCode != 0 {
		return
	}
	response.ErrorCode = groupCode(c.service.Groups.HeartbeatClassic(ctx, request.Group, memberOf(request.MemberID, request.InstanceID, request.Generation)))
}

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
