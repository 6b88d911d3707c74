// Package consumer is the state machine of a group under Kafka's consumer protocol (KIP-848), in which the
// coordinator makes the assignments. The coordinator's leader runs a Group, which takes time and the metadata
// as inputs and returns what to replicate. Every replica keeps the record, and checks commits against it.
//
// A change of members, subscriptions or topics raises the group's epoch and gives each member a target. A member
// moves towards its target in its own heartbeats, so nobody waits for a partition that stays where it is.
//
// The invariants:
//
//  1. A partition has at most one holder. It is free only once that has said that it has let go, or has been removed.
//  2. A member's epoch rises whenever it lets go of a partition, so that a late commit cannot undo the next holder's.
//  3. A change is replicated before any member hears of it, so a new leader moves nothing.
//
// A freed partition may still have an offset in an open transaction. Its next holder
// waits for that by asking OffsetFetch for stable offsets (KIP-447).
package consumer

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// The epochs with a meaning of their own.
const (
	JoinEpoch  = 0
	LeaveEpoch = -1
	// AwayEpoch is that of a static member which has left and means to return.
	AwayEpoch = -2
)

const (
	maxMembers = 1000
	// maxProfileBytes bounds a group's subscriptions, since one log entry may have to hold them all.
	maxProfileBytes = 6 << 20
)

// Input is what the leader knows when a request comes.
type Input struct {
	Now  time.Time
	View *metadata.View
	// Crowded says that the coordinator has no room for another member.
	Crowded bool
}

type member struct {
	id string
	// profile is never changed once stored.
	profile              *statepb.ConsumerProfile
	epoch, previousEpoch int32
	// The member holds assigned and revoking.
	assigned, revoking, target Partitions

	// The rest is not replicated.
	heardAt time.Time
	// revokingSince counts only while it is revoking. owingSince is when a classic member was told to join or sync, or zero.
	revokingSince, owingSince time.Time
	// matchedAt is the index of the metadata in which its pattern was last matched.
	matchedAt uint64
}

// Group is one group, as its coordinator's leader has it. It is not safe for concurrent use.
type Group struct {
	epoch    int32
	assignor string
	topics   map[string]*statepb.ConsumerTopic
	members  map[string]*member
	holders  map[metadata.PartitionID]*member
	// offered has the ids handed to classic members that have yet to join with them (KIP-394), and when they lapse. It is not replicated.
	offered map[string]time.Time
	// metadataIndex is that of the latest metadata from which topics was taken. A new leader's may be older.
	metadataIndex uint64
	lastMatch     match
	// profileBytes is the size of all the members' profiles.
	profileBytes int
	// topicsAt is the index of the metadata with which topics was last compared.
	topicsAt uint64
	// stale says that the members or their subscriptions have changed since the targets were chosen.
	stale bool

	// unrecorded has the ids of the members that have come, changed or gone since the last Flush.
	unrecorded    map[string]bool
	recordedEpoch int32
}

// Restore returns a group as it was recorded, or an empty one for nil. Every timeout starts afresh.
func Restore(record *statepb.ConsumerGroup, now time.Time) *Group {
	g := &Group{
		// As in Kafka, epoch 1 is that of the group before its first member.
		epoch: max(record.GetEpoch(), 1), recordedEpoch: record.GetEpoch(), assignor: record.GetAssignor(), topics: map[string]*statepb.ConsumerTopic{},
		members: map[string]*member{}, holders: map[metadata.PartitionID]*member{}, unrecorded: map[string]bool{}, metadataIndex: record.GetMetadataIndex(),
		offered: map[string]time.Time{},
	}
	for _, topic := range record.GetTopics() {
		g.topics[topic.GetName()] = topic
	}
	for _, m := range record.GetMembers() {
		g.add(&member{
			id: m.GetId(), profile: m.GetProfile(), epoch: m.GetEpoch(), previousEpoch: m.GetPreviousEpoch(), heardAt: now, revokingSince: now,
			assigned: partitionsOf(m.GetAssigned()), revoking: partitionsOf(m.GetRevoking()), target: partitionsOf(m.GetTarget()),
		})
	}
	clear(g.unrecorded)
	return g
}

// Flush returns what has changed, without the group's name, or nil. It must be
// replicated before any answer is given, and before the group is used again.
func (g *Group) Flush() *statepb.RecordConsumers {
	if len(g.unrecorded) == 0 && (g.epoch == g.recordedEpoch || len(g.members) == 0) {
		return nil
	}
	change := &statepb.RecordConsumers{Changed: new(statepb.ConsumerGroup)}
	if g.epoch != g.recordedEpoch {
		change.Changed = &statepb.ConsumerGroup{Epoch: g.epoch, Assignor: g.assignor, Topics: sortedValues(g.topics), MetadataIndex: g.metadataIndex}
	}
	for _, id := range slices.Sorted(maps.Keys(g.unrecorded)) {
		m := g.members[id]
		if m == nil {
			change.Removed = append(change.Removed, id)
			continue
		}
		change.Changed.Members = append(change.Changed.Members, &statepb.ConsumerMember{
			Id: id, Profile: m.profile, Epoch: m.epoch, PreviousEpoch: m.previousEpoch,
			Assigned: m.assigned.shares(true), Revoking: m.revoking.shares(true), Target: m.target.shares(false),
		})
	}
	clear(g.unrecorded)
	g.recordedEpoch = g.epoch
	return change
}

// Idle reports whether the group has no members, and so needs no Tick.
func (g *Group) Idle() bool { return len(g.members) == 0 }

// Tick removes the members that are silent, or too slow to do their part of a rebalance.
// It returns their ids. A classic member has a session timeout of its own.
func (g *Group) Tick(in Input, session time.Duration) (removed []string) {
	maps.DeleteFunc(g.offered, func(_ string, lapses time.Time) bool { return in.Now.After(lapses) })
	for id, m := range g.members {
		silence, patience := session, millis(m.profile.GetRebalanceTimeoutMs())
		if IsClassic(m.profile) {
			silence = millis(m.profile.GetSessionTimeoutMs())
		}
		if in.Now.Sub(m.heardAt) > silence ||
			(len(m.revoking) > 0 && in.Now.Sub(m.revokingSince) > patience) ||
			(!m.owingSince.IsZero() && in.Now.Sub(m.owingSince) > patience) {
			g.remove(m)
			removed = append(removed, id)
		}
	}
	if g.stale {
		g.retarget(in.View)
	}
	return removed
}

func (g *Group) add(m *member) {
	g.members[m.id], g.unrecorded[m.id] = m, true
	g.profileBytes += proto.Size(m.profile)
	for key := range m.held {
		g.holders[key] = m
	}
}

func (g *Group) remove(m *member) {
	delete(g.members, m.id)
	g.profileBytes -= proto.Size(m.profile)
	g.unrecorded[m.id], g.stale = true, true
	for key := range m.held {
		delete(g.holders, key)
	}
}

// held yields the partitions that no other member may be given.
func (m *member) held(yield func(metadata.PartitionID) bool) {
	for _, set := range []Partitions{m.assigned, m.revoking} {
		for key := range set {
			if !yield(key) {
				return
			}
		}
	}
}

func (g *Group) static(staticID string) *member {
	if staticID == "" {
		return nil
	}
	for _, m := range g.members {
		if m.profile.GetStaticId() == staticID {
			return m
		}
	}
	return nil
}

func sortedValues[V any](m map[string]V) []V {
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }
