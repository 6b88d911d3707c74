package consumer

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Heartbeat is the one request of the protocol. It leaves empty, or nil, what has not changed since the last.
type Heartbeat struct {
	MemberID                 string
	Epoch                    int32
	StaticID, Rack, Assignor string
	ClientID, ClientHost     string
	RebalanceTimeoutMs       *int32
	Topics                   []string
	Pattern                  *string
	// Owned is what the member is working on.
	Owned Partitions
	// Sees reports whether the member's user may know of a topic.
	Sees func(topic string) bool
}

// Reply answers a Heartbeat.
type Reply struct {
	Epoch int32
	// Assigned is all that the member may work on. It is nil if the member knows that already.
	Assigned []*statepb.ConsumerShare
	// Topics names those that it subscribes to, unless the reply and the request both hold nothing new.
	Topics []string
}

// Heartbeat lets a member join, stay or leave, and takes it a step towards its target. A refusal changes nothing.
func (g *Group) Heartbeat(h Heartbeat, in Input) (Reply, error) {
	if h.Epoch < JoinEpoch {
		return Reply{Epoch: h.Epoch}, g.leave(h, in)
	}
	m, err := g.sender(h)
	if err != nil {
		return Reply{}, err
	}
	profile, err := g.profileAfter(m, h, in.View)
	if err == nil {
		m, err = g.enrol(m, h.MemberID, profile, in)
	}
	if err != nil {
		return Reply{}, err
	}
	m.matchedAt = in.View.Index()
	g.retarget(in.View)
	changed := g.reconcile(m, h.Owned, in.Now)

	reply := Reply{Epoch: m.epoch}
	// After an error a client says everything again, since it may have missed an answer.
	full := h.RebalanceTimeoutMs != nil && (h.Topics != nil || h.Pattern != nil) && h.Owned != nil
	if changed || full || h.Epoch == JoinEpoch {
		reply.Assigned = m.assigned.shares(false)
	}
	if reply.Assigned != nil || h.Topics != nil {
		reply.Topics = Topics(m.profile)
	}
	return reply, nil
}

// sender returns the member that a heartbeat comes from or replaces. That of a join may be nil.
func (g *Group) sender(h Heartbeat) (*member, error) {
	if h.Epoch == JoinEpoch {
		m := g.static(h.StaticID)
		// A static member of the classic protocol does not say that it is leaving.
		if m != nil && m.id != h.MemberID && m.epoch != AwayEpoch && !IsClassic(m.profile) {
			return nil, ErrUnreleased
		}
		return cmp.Or(m, g.members[h.MemberID]), nil
	}
	m, err := g.identify(h.MemberID, h.StaticID)
	if err != nil {
		return nil, err
	}
	// One that missed the answer with its new epoch may go on, if it works on nothing that it has lost.
	missedAnswer := h.Epoch < m.epoch && h.Epoch == m.previousEpoch && h.Owned != nil && h.Owned.within(m.assigned)
	if h.Epoch != m.epoch && !missedAnswer {
		return nil, ErrFencedEpoch
	}
	return m, nil
}

func (g *Group) identify(id, staticID string) (*member, error) {
	m := g.members[id]
	switch {
	case m != nil && (staticID == "" || staticID == m.profile.GetStaticId()):
		return m, nil
	case g.static(staticID) != nil:
		return nil, classic.ErrFenced
	}
	return nil, classic.ErrUnknownMember
}

func (g *Group) leave(h Heartbeat, in Input) error {
	m, err := g.identify(h.MemberID, h.StaticID)
	if err != nil {
		return err
	}
	if h.Epoch == LeaveEpoch {
		g.remove(m)
		g.retarget(in.View)
		return nil
	}
	// Its partitions wait for its successor until its session ends (KIP-345).
	g.release(m)
	g.setEpoch(m, AwayEpoch)
	return nil
}

// enrol gives a member its id and profile, and renews its session. For nil it makes a new one.
func (g *Group) enrol(m *member, id string, profile *statepb.ConsumerProfile, in Input) (*member, error) {
	if m == nil || m.id != id || !proto.Equal(m.profile, profile) {
		if err := g.checkRoom(m, id, profile, in); err != nil {
			return nil, err
		}
		if m == nil {
			m = &member{assigned: Partitions{}, revoking: Partitions{}, target: Partitions{}}
			g.stale = true
		} else {
			// A successor or a new profile calls for new targets only if it reads something else.
			stale := g.stale || m.profile.GetPattern() != profile.GetPattern() || !slices.Equal(Topics(m.profile), Topics(profile))
			g.remove(m)
			g.stale = stale
		}
		if m.id != id {
			m.epoch, m.previousEpoch = JoinEpoch, JoinEpoch
		}
		m.id, m.profile = id, profile
		g.add(m)
		g.stale = g.stale || g.electAssignor() != g.assignor
	}
	m.heardAt, m.owingSince = in.Now, time.Time{}
	return m, nil
}

func (g *Group) checkRoom(m *member, id string, profile *statepb.ConsumerProfile, in Input) error {
	bytes := g.profileBytes + proto.Size(profile)
	if m != nil {
		bytes -= proto.Size(m.profile)
	}
	switch {
	case g.members[id] != nil && g.members[id] != m:
		return classic.ErrFenced // it has one member's id, and another's static id
	case bytes > maxProfileBytes || (m == nil && len(g.members) >= maxMembers):
		return ErrFull
	case m == nil && in.Crowded:
		return ErrCrowded
	}
	return nil
}

// reconcile takes a member as far towards its target as it can go, and reports whether its assignment has changed.
// It stays in its epoch until it has let go of what it must. Owned is nil if the member has not said.
func (g *Group) reconcile(m *member, owned Partitions, now time.Time) (changed bool) {
	if m.epoch == g.epoch && len(m.revoking) == 0 && len(m.assigned) == len(m.target) {
		return false
	}
	stillHolds := func() bool { return len(m.revoking) > 0 && (owned == nil || m.revoking.overlaps(owned)) }
	if stillHolds() {
		return false
	}
	released := g.release(m)
	for key, epoch := range m.assigned {
		if !m.target.has(key) {
			delete(m.assigned, key)
			m.revoking[key], changed = epoch, true
		}
	}
	if stillHolds() {
		if released {
			// These come from a later target than those that it has let go of, so this is not past the group's epoch.
			g.setEpoch(m, m.epoch+1)
		}
		m.revokingSince, g.unrecorded[m.id] = now, true
		return true
	}
	g.release(m)
	g.setEpoch(m, g.epoch)
	for key := range m.target {
		if g.holders[key] == nil {
			m.assigned[key], g.holders[key], g.unrecorded[m.id], changed = m.epoch, m, true, true
		}
	}
	return changed
}

// release frees what a member was revoking, and reports whether there was any.
func (g *Group) release(m *member) bool {
	if len(m.revoking) == 0 {
		return false
	}
	for key := range m.revoking {
		delete(g.holders, key)
	}
	clear(m.revoking)
	g.unrecorded[m.id] = true
	return true
}

func (g *Group) setEpoch(m *member, epoch int32) {
	if m.epoch != epoch {
		m.previousEpoch, m.epoch, g.unrecorded[m.id] = m.epoch, epoch, true
	}
}
