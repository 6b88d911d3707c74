package coordinator

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

const (
	defaultSessionMs = 10_000
	minSessionMs     = 500
	maxSessionMs     = 3_600_000
	defaultReleaseMs = 300_000
	maxReleaseMs     = 7 * 24 * 3_600_000
	maxGroupTopics   = 1000
	maxHeartbeatWait = 10 * time.Second
)

// Groups keeps the members of consumer groups, in Millpond's protocol and in Kafka's two.
type Groups struct {
	*env
	heartbeat forward.Method[*statepb.Heartbeat, *statepb.Assignments]
}

func newGroups(e *env) *Groups {
	return &Groups{e, forward.Serve(e.terms, forward.Repeatable, (*runtime).heartbeat)}
}

// Heartbeat joins a group, keeps a member in it, and returns what the member owns.
func (s *Groups) Heartbeat(ctx context.Context, request *api.HeartbeatRequest) (*api.HeartbeatResponse, error) {
	at, err := s.coordinatorFor(ctx, "group name", request.GetGroup())
	if err = cmp.Or(err, metadata.CheckID("member id", request.GetMemberId())); err != nil {
		return nil, err
	}
	beat := &statepb.Heartbeat{
		Member:   &statepb.MemberRef{Group: request.GetGroup(), MemberId: request.GetMemberId()},
		StaticId: request.GetStaticId(), SeenVersion: request.GetSeenVersion(), MaxWaitMs: int64(request.GetMaxWaitMs()),
	}
	if request.GetJoin() != nil {
		if beat.Join, err = s.joinCommand(ctx, request); err != nil {
			return nil, err
		}
	}
	for _, a := range request.GetRelease() {
		beat.Release = append(beat.Release, &statepb.Offset{TopicId: a.GetTopicId(), Partition: a.GetPartition(), Grant: a.GetGrant()})
	}
	assignments, err := s.heartbeat(ctx, at.RaftGroup(), beat)
	if err != nil {
		return nil, err
	}
	response := &api.HeartbeatResponse{Version: assignments.GetVersion()}
	for i, list := range [][]*statepb.Offset{assignments.GetKept(), assignments.GetRevoked()} {
		named, _, err := s.namedOffsets(ctx, list)
		if err != nil {
			return nil, err
		}
		for _, o := range named {
			response.Assignments = append(response.Assignments, &api.Assignment{
				Topic: o.GetTopic(), TopicId: o.GetTopicId(), Partition: o.GetPartition(), Grant: o.GetGrant(), Committed: o.GetOffset(), Revoked: i == 1,
			})
		}
	}
	return response, nil
}

func (s *Groups) joinCommand(ctx context.Context, request *api.HeartbeatRequest) (*statepb.JoinGroup, error) {
	join := request.GetJoin()
	member := &statepb.GroupMember{
		Id: request.GetMemberId(), StaticId: request.GetStaticId(), ClientName: join.GetClientName(),
		SessionTimeoutMs: cmp.Or(join.GetSessionTimeoutMs(), defaultSessionMs), ReleaseTimeoutMs: cmp.Or(join.GetReleaseTimeoutMs(), defaultReleaseMs),
	}
	switch {
	case len(member.GetStaticId()) > metadata.MaxIDBytes || len(member.GetClientName()) > metadata.MaxIDBytes:
		return nil, errcode.New(errcode.Invalid, "a static id and a client name have at most %d bytes", metadata.MaxIDBytes)
	case member.GetSessionTimeoutMs() < minSessionMs || member.GetSessionTimeoutMs() > maxSessionMs:
		return nil, errcode.New(errcode.Invalid, "a session timeout is %d to %d ms, not %d", minSessionMs, maxSessionMs, member.GetSessionTimeoutMs())
	case member.GetReleaseTimeoutMs() < 0 || member.GetReleaseTimeoutMs() > maxReleaseMs:
		return nil, errcode.New(errcode.Invalid, "a release timeout is 1 to %d ms, not %d", maxReleaseMs, member.GetReleaseTimeoutMs())
	case len(join.GetTopics()) == 0 || len(join.GetTopics()) > maxGroupTopics:
		return nil, errcode.New(errcode.Invalid, "a member reads 1 to %d topics, not %d", maxGroupTopics, len(join.GetTopics()))
	}
	if _, err := s.Metadata.RecentView(ctx); err != nil {
		return nil, err
	}
	command := &statepb.JoinGroup{Group: request.GetGroup(), Member: member, RetentionMs: join.GetOffsetRetentionMs()}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(join.GetTopics()))) {
		topic, err := s.Metadata.Topic(ctx, name, "", 0)
		if err != nil {
			return nil, err
		}
		member.TopicIds = append(member.TopicIds, topic.GetId())
		command.Topics = append(command.Topics, &statepb.TopicSize{TopicId: topic.GetId(), Partitions: int32(len(topic.GetPartitions()))})
	}
	return command, nil
}

// LeaveGroup gives up a member's partitions.
func (s *Groups) LeaveGroup(ctx context.Context, request *api.LeaveGroupRequest) (*api.LeaveGroupResponse, error) {
	if err := metadata.CheckID("member id", request.GetMemberId()); err != nil {
		return nil, err
	}
	_, err := s.changeGroup(ctx, request.GetGroup(), leaveCommand(request.GetGroup(), request.GetMemberId()))
	return &api.LeaveGroupResponse{}, err
}

func leaveCommand(group, member string) *statepb.CoordinatorCommand {
	return &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Leave{Leave: &statepb.MemberRef{Group: group, MemberId: member}}}
}

// DeleteGroup forgets a group's offsets, unless a topic protects it. The refusal names no topic that is hidden from the caller.
func (s *Groups) DeleteGroup(ctx context.Context, request *api.DeleteGroupRequest) (*api.DeleteGroupResponse, error) {
	command, err := s.deletion(ctx, request.GetGroup(), func(topic string) bool { return access.HidesTopic(ctx, topic) })
	if err != nil {
		return nil, err
	}
	command.RequestId = request.GetRequestId()
	if _, err = s.changeGroup(ctx, request.GetGroup(), command); err == nil {
		s.Logger.Info("deleted a group", "group", request.GetGroup())
	}
	return &api.DeleteGroupResponse{}, err
}

// DeleteLocalGroup is DeleteGroup on the coordinator's leader.
func (s *Groups) DeleteLocalGroup(ctx context.Context, group string) error {
	r, err := s.leadFor(ctx, "group name", group)
	if err != nil {
		return err
	}
	command, err := s.deletion(ctx, group, func(string) bool { return false }) // the text reaches only the log
	if err == nil {
		_, err = r.commit(ctx, command)
	}
	return err
}
