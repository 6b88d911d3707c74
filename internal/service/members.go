package service

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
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

// Heartbeat joins a group, keeps a member in it, and returns what the member owns.
func (s *Service) Heartbeat(ctx context.Context, request *api.HeartbeatRequest) (*api.HeartbeatResponse, error) {
	at, err := s.coordinatorFor(ctx, "group name", request.GetGroup())
	if err = cmp.Or(err, checkID("member id", request.GetMemberId())); err != nil {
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
	assignments, err := s.heartbeat(ctx, at.group, beat)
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

func (s *Service) joinCommand(ctx context.Context, request *api.HeartbeatRequest) (*statepb.JoinGroup, error) {
	join := request.GetJoin()
	member := &statepb.GroupMember{
		Id: request.GetMemberId(), StaticId: request.GetStaticId(), ClientName: join.GetClientName(),
		SessionTimeoutMs: cmp.Or(join.GetSessionTimeoutMs(), defaultSessionMs), ReleaseTimeoutMs: cmp.Or(join.GetReleaseTimeoutMs(), defaultReleaseMs),
	}
	switch {
	case len(member.GetStaticId()) > maxIDBytes || len(member.GetClientName()) > maxIDBytes:
		return nil, errcode.New(errcode.Invalid, "a static id and a client name have at most %d bytes", maxIDBytes)
	case member.GetSessionTimeoutMs() < minSessionMs || member.GetSessionTimeoutMs() > maxSessionMs:
		return nil, errcode.New(errcode.Invalid, "a session timeout is %d to %d ms, not %d", minSessionMs, maxSessionMs, member.GetSessionTimeoutMs())
	case member.GetReleaseTimeoutMs() < 0 || member.GetReleaseTimeoutMs() > maxReleaseMs:
		return nil, errcode.New(errcode.Invalid, "a release timeout is 1 to %d ms, not %d", maxReleaseMs, member.GetReleaseTimeoutMs())
	case len(join.GetTopics()) == 0 || len(join.GetTopics()) > maxGroupTopics:
		return nil, errcode.New(errcode.Invalid, "a member reads 1 to %d topics, not %d", maxGroupTopics, len(join.GetTopics()))
	}
	if _, err := s.recentView(ctx); err != nil {
		return nil, err
	}
	command := &statepb.JoinGroup{Group: request.GetGroup(), Member: member, RetentionMs: join.GetOffsetRetentionMs()}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(join.GetTopics()))) {
		topic, err := s.topic(ctx, name, "", 0)
		if err != nil {
			return nil, err
		}
		member.TopicIds = append(member.TopicIds, topic.GetId())
		command.Topics = append(command.Topics, &statepb.TopicSize{TopicId: topic.GetId(), Partitions: int32(len(topic.GetPartitions()))})
	}
	return command, nil
}

// LeaveGroup gives up a member's partitions.
func (s *Service) LeaveGroup(ctx context.Context, request *api.LeaveGroupRequest) (*api.LeaveGroupResponse, error) {
	if err := checkID("member id", request.GetMemberId()); err != nil {
		return nil, err
	}
	_, err := s.changeGroup(ctx, request.GetGroup(), leaveCommand(request.GetGroup(), request.GetMemberId()))
	return &api.LeaveGroupResponse{}, err
}

func leaveCommand(group, member string) *statepb.CoordinatorCommand {
	return &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Leave{Leave: &statepb.MemberRef{Group: group, MemberId: member}}}
}

type memberKey struct{ group, id string }

type session struct {
	heardAt time.Time
	// evicting refuses heartbeats from the moment that the eviction is decided.
	evicting bool
	// revokedMs is the revocation that the leader has been watching since revokedAt.
	revokedMs int64
	revokedAt time.Time
}

// hear renews a member's session, unless it is too late.
func (r *reign) hear(key memberKey) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sessions[key] == nil {
		r.sessions[key] = new(session)
	}
	if r.sessions[key].evicting {
		return errcode.New(errcode.UnknownMember, "member %q is being evicted from group %q", key.id, key.group)
	}
	r.sessions[key].heardAt = time.Now()
	return nil
}

// heartbeatHere confirms the leadership, because the member takes an answer as a lease on its partitions.
func (s *Service) heartbeatHere(ctx context.Context, leader *replication.Leader, beat *statepb.Heartbeat) (*statepb.Assignments, error) {
	machine, member := coordinatorOf(leader), beat.GetMember()
	if err := s.reignOf(leader).hear(memberKey{member.GetGroup(), member.GetMemberId()}); err != nil {
		return nil, err
	}
	var err error
	switch {
	case beat.GetJoin() != nil:
		if err = s.subscribeMember(ctx, leader, beat.GetJoin()); err == nil {
			_, err = commitCoordinator(ctx, leader, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Join{Join: beat.GetJoin()}})
		}
	case len(beat.GetRelease()) > 0:
		_, err = commitCoordinator(ctx, leader, &statepb.CoordinatorCommand{
			Kind: &statepb.CoordinatorCommand_Release{Release: &statepb.Release{Member: member, Partitions: beat.GetRelease()}},
		})
	default:
		err = leader.ReadIndex(ctx)
	}
	if err != nil {
		return nil, err
	}
	standing, err := machine.Standing(member, beat.GetStaticId())
	if err == nil && standing.Assignments.GetVersion() == beat.GetSeenVersion() {
		timer := time.NewTimer(min(time.Duration(beat.GetMaxWaitMs())*time.Millisecond, standing.SessionTimeout/4, maxHeartbeatWait))
		defer timer.Stop()
		select {
		case <-standing.Changed:
		case <-timer.C:
		case <-leader.Done():
		case <-ctx.Done():
		}
		standing, err = machine.Standing(member, beat.GetStaticId())
	}
	return standing.Assignments, afterRead(leader, err)
}

// evictSilent removes the members that have stopped heartbeating or will not release a partition.
func (s *Service) evictSilent(ctx context.Context, r *reign) {
	overdue := r.overdue(coordinatorOf(r.leader).Members(), time.Now())
	_ = inParallel(len(overdue), func(i int) error {
		_, err := commitCoordinator(ctx, r.leader, leaveCommand(overdue[i].group, overdue[i].id))
		if err == nil {
			s.Logger.Info("evicted a member that was silent or stuck", "group", overdue[i].group, "member", overdue[i].id)
		}
		return err // the next round tries again
	})
}

func (r *reign) overdue(members []coordstate.Member, now time.Time) (keys []memberKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	present := make(map[memberKey]bool, len(members))
	for _, m := range members {
		key := memberKey{m.Group, m.ID}
		if present[key] = true; r.sessions[key] == nil {
			r.sessions[key] = &session{heardAt: now}
		}
		s := r.sessions[key]
		if s.revokedMs != m.RevokedMs {
			s.revokedMs, s.revokedAt = m.RevokedMs, now
		}
		if s.evicting || now.Sub(s.heardAt) > m.SessionTimeout || (m.RevokedMs != 0 && now.Sub(s.revokedAt) > m.ReleaseTimeout) {
			s.evicting, keys = true, append(keys, key)
		}
	}
	// A session made afresh only ever lasts longer, so dropping one of a member that is just joining is safe.
	maps.DeleteFunc(r.sessions, func(key memberKey, _ *session) bool { return !present[key] })
	return keys
}
