package coordinator

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/forward"
)

type memberKey struct{ group, id string }

type session struct {
	renewedAt time.Time
	// evicting refuses heartbeats from the moment that the eviction is decided.
	evicting bool
	// revokedMs is the revocation that the leader has been watching since revokedAt.
	revokedMs int64
	revokedAt time.Time
}

// sessions times the members of a coordinator's groups, except Kafka's clients.
type sessions struct {
	mu       sync.Mutex
	byMember map[memberKey]*session
}

// renew extends a member's session, unless it is too late.
func (all *sessions) renew(key memberKey) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byMember[key] == nil {
		all.byMember[key] = new(session)
	}
	if all.byMember[key].evicting {
		return errcode.New(errcode.UnknownMember, "member %q is being evicted from group %q", key.id, key.group)
	}
	all.byMember[key].renewedAt = time.Now()
	return nil
}

func (all *sessions) overdue(members []coordstate.Member, now time.Time) (keys []memberKey) {
	all.mu.Lock()
	defer all.mu.Unlock()
	present := make(map[memberKey]bool, len(members))
	for _, m := range members {
		key := memberKey{m.Group, m.ID}
		present[key] = true
		if all.byMember[key] == nil {
			all.byMember[key] = &session{renewedAt: now}
		}
		s := all.byMember[key]
		if s.revokedMs != m.RevokedMs {
			s.revokedMs, s.revokedAt = m.RevokedMs, now
		}
		if s.evicting || now.Sub(s.renewedAt) > m.SessionTimeout || (m.RevokedMs != 0 && now.Sub(s.revokedAt) > m.ReleaseTimeout) {
			s.evicting, keys = true, append(keys, key)
		}
	}
	// A session made afresh only ever lasts longer, so dropping one of a member that is just joining is safe.
	maps.DeleteFunc(all.byMember, func(key memberKey, _ *session) bool { return !present[key] })
	return keys
}

// heartbeat commits a command or takes the read barrier, because the member takes an answer as a lease on its partitions.
func (r *runtime) heartbeat(ctx context.Context, beat *statepb.Heartbeat) (*statepb.Assignments, error) {
	machine, member := r.leader.Applied(), beat.GetMember()
	if err := r.sessions.renew(memberKey{member.GetGroup(), member.GetMemberId()}); err != nil {
		return nil, err
	}
	var err error
	switch {
	case beat.GetJoin() != nil:
		if err = r.subscribeMember(ctx, beat.GetJoin()); err == nil {
			_, err = r.commit(ctx, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Join{Join: beat.GetJoin()}})
		}
	case len(beat.GetRelease()) > 0:
		_, err = r.commit(ctx, &statepb.CoordinatorCommand{
			Kind: &statepb.CoordinatorCommand_Release{Release: &statepb.Release{Member: member, Partitions: beat.GetRelease()}},
		})
	default:
		err = r.leader.ReadIndex(ctx)
	}
	if err != nil {
		return nil, err
	}
	assigned, err := machine.Assignment(member, beat.GetStaticId())
	if err == nil && assigned.Assignments.GetVersion() == beat.GetSeenVersion() {
		timer := time.NewTimer(min(time.Duration(beat.GetMaxWaitMs())*time.Millisecond, assigned.SessionTimeout/4, maxHeartbeatWait))
		defer timer.Stop()
		select {
		case <-assigned.Changed:
		case <-timer.C:
		case <-r.leader.Done():
		case <-ctx.Done():
		}
		assigned, err = machine.Assignment(member, beat.GetStaticId())
	}
	return assigned.Assignments, r.leader.AfterRead(err)
}

// evictSilent removes the members that have stopped heartbeating or will not release a partition.
func (r *runtime) evictSilent(ctx context.Context) {
	overdue := r.sessions.overdue(r.leader.Applied().Members(), time.Now())
	_ = forward.FanOut(len(overdue), func(i int) error {
		_, err := r.commit(ctx, leaveCommand(overdue[i].group, overdue[i].id))
		if err == nil {
			r.Logger.Info("evicted a member that was silent or stuck", "group", overdue[i].group, "member", overdue[i].id)
		}
		return err // the next round tries again
	})
}
