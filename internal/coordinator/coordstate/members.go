package coordstate

import (
	"maps"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Assignment is what a member owns.
type Assignment struct {
	Assignments    *statepb.Assignments
	SessionTimeout time.Duration
	// Changed is closed when the group next changes.
	Changed <-chan struct{}
}

func errReplaced(g *group, staticID string) error {
	return errcode.New(errcode.MemberFenced, "another process has joined group %q with the static id %q", g.name, staticID)
}

// Assignment returns what a member owns, or why it is not one.
func (m *Machine) Assignment(ref *statepb.MemberRef, staticID string) (Assignment, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	g, id := m.groups.byName[ref.GetGroup()], ref.GetMemberId()
	if g == nil || g.members[id] == nil {
		if g != nil && g.staticMember(staticID) != nil {
			return Assignment{}, errReplaced(g, staticID)
		}
		return Assignment{}, errcode.New(errcode.UnknownMember, "group %q has no member %q: it left or was evicted", ref.GetGroup(), id)
	}
	assignments := &statepb.Assignments{Version: g.version}
	for key, o := range g.partitions {
		if o.owner != id {
			continue
		}
		owned := &statepb.Offset{TopicId: key.TopicID, Partition: key.Partition, Offset: -1, Grant: o.grant}
		if offset, ok := g.offsets[key]; ok {
			owned.Offset = offset
		}
		if o.revokedMs == 0 {
			assignments.Kept = append(assignments.Kept, owned)
		} else {
			assignments.Revoked = append(assignments.Revoked, owned)
		}
	}
	for _, list := range [][]*statepb.Offset{assignments.Kept, assignments.Revoked} {
		slices.SortFunc(list, func(a, b *statepb.Offset) int { return metadata.IDOf(a).Compare(metadata.IDOf(b)) })
	}
	return Assignment{assignments, time.Duration(g.members[id].GetSessionTimeoutMs()) * time.Millisecond, g.changed.Next()}, nil
}

// Member is what a leader needs to judge whether a member is still there.
type Member struct {
	Group, ID      string
	SessionTimeout time.Duration
	ReleaseTimeout time.Duration
	// RevokedMs is when it was asked for the partition that it has kept longest, or 0.
	RevokedMs int64
}

// Members returns the members of every group.
func (m *Machine) Members() (members []Member) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, g := range m.groups.joined {
		revokedMs := map[string]int64{}
		for _, o := range g.partitions {
			if o.revokedMs != 0 && (revokedMs[o.owner] == 0 || o.revokedMs < revokedMs[o.owner]) {
				revokedMs[o.owner] = o.revokedMs
			}
		}
		for id, member := range g.members {
			members = append(members, Member{
				Group: g.name, ID: id, RevokedMs: revokedMs[id],
				SessionTimeout: time.Duration(member.GetSessionTimeoutMs()) * time.Millisecond,
				ReleaseTimeout: time.Duration(member.GetReleaseTimeoutMs()) * time.Millisecond,
			})
		}
	}
	return members
}

// Topics returns the topics that groups subscribe to, have offsets in or are reading. For
// the last, Partitions is the fewest that any group is sharing out.
func (m *Machine) Topics() []*statepb.TopicSize {
	m.mu.RLock()
	defer m.mu.RUnlock()
	sizes := map[string]int32{}
	for _, g := range m.groups.byName {
		counts := map[string]int32{}
		for key := range g.offsets {
			sizes[key.TopicID] += 0
		}
		for key := range g.partitions {
			counts[key.TopicID]++
		}
		for id, count := range counts {
			if sizes[id] == 0 || count < sizes[id] {
				sizes[id] = count
			}
		}
	}
	for _, s := range m.groups.subscribers {
		for _, subscription := range s.topics {
			if id := subscription.GetTopicId(); id != "" {
				sizes[id] += 0
			}
		}
	}
	var topics []*statepb.TopicSize
	for _, id := range slices.Sorted(maps.Keys(sizes)) {
		topics = append(topics, &statepb.TopicSize{TopicId: id, Partitions: sizes[id]})
	}
	return topics
}
