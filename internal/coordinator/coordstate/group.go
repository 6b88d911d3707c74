package coordstate

import (
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/internal/wait"
)

// ownership is who has a partition and who should. A partition goes to its target
// only when it has no owner, so it never has two.
type ownership struct {
	owner     string
	grant     uint64
	target    string
	revokedMs int64
}

type group struct {
	name string
	offsetStore
	// staged holds the offsets of open transactions, by producer id.
	staged map[int64]staged
	// members are never changed once stored.
	members map[string]*statepb.GroupMember
	// classic is never changed once stored. Nor is consumers. A group has at most one of members, classic and consumers.
	classic   *statepb.ClassicGroup
	consumers *statepb.ConsumerGroup
	// partitions has every partition of the topics that the members read.
	partitions map[metadata.PartitionID]*ownership
	// The targets were chosen for assignmentEpoch, which is never past groupEpoch. See rebalance.go.
	groupEpoch, assignmentEpoch uint64

	version     uint64
	activeMs    int64
	retentionMs int64
	changed     wait.Signal
	// loneCommitMs is when a reader that is no member last moved the group on. It is only
	// reported, and matters for seconds, so checkpoints leave it out.
	loneCommitMs int64
	// countedMembers is what the coordinator's usage has of this group.
	countedMembers int
}

func loadGroup(state *statepb.GroupState, h *offsetHistory, u *usage) *group {
	g := &group{
		name: state.GetName(), version: state.GetVersion(), activeMs: state.GetActiveMs(), retentionMs: state.GetRetentionMs(),
		groupEpoch: state.GetGroupEpoch(), assignmentEpoch: state.GetAssignmentEpoch(),
		offsetStore: newOffsetStore(), staged: map[int64]staged{}, classic: state.GetClassic(), consumers: state.GetConsumers(),
		members: map[string]*statepb.GroupMember{}, partitions: map[metadata.PartitionID]*ownership{},
	}
	g.usage = u
	g.set(state.GetOffsets()...)
	g.history, g.owner = h, g.name
	g.loadRates(state.GetPaces())
	for _, rewind := range state.GetRewinds() {
		g.setRewind(metadata.IDOf(rewind.GetPartition()), rewind.GetIndex())
	}
	for _, s := range state.GetStaged() {
		g.staged[s.GetProducerId()] = loadStaged(s)
	}
	for _, member := range state.GetMembers() {
		g.members[member.GetId()] = member
	}
	for _, o := range state.GetOwnerships() {
		g.partitions[metadata.IDOf(o.GetPartition())] = &ownership{o.GetOwner(), o.GetGrant(), o.GetTarget(), o.GetRevokedMs()}
	}
	return g
}

func (g *group) toProto() *statepb.GroupState {
	state := &statepb.GroupState{
		Name: g.name, Version: g.version, ActiveMs: g.activeMs, RetentionMs: g.retentionMs,
		GroupEpoch: g.groupEpoch, AssignmentEpoch: g.assignmentEpoch,
		Offsets: g.list(), Paces: g.listRates(), Rewinds: g.listRewinds(), Members: sortedValues(g.members), Classic: g.classic, Consumers: g.consumers,
	}
	for _, id := range slices.Sorted(maps.Keys(g.staged)) {
		state.Staged = append(state.Staged, g.staged[id].toProto(id))
	}
	for _, key := range slices.SortedFunc(maps.Keys(g.partitions), metadata.PartitionID.Compare) {
		o := g.partitions[key]
		state.Ownerships = append(state.Ownerships,
			&statepb.Ownership{Partition: key.Ref(), Owner: o.owner, Grant: o.grant, Target: o.target, RevokedMs: o.revokedMs})
	}
	return state
}

func (g *group) memberCount() int { return len(g.members) + g.kafkaMemberCount() }

func (g *group) kafkaMemberCount() int {
	return len(g.classic.GetMembers()) + len(g.consumers.GetMembers())
}

func (g *group) inUse() bool { return g.memberCount() > 0 || len(g.staged) > 0 }

func (g *group) staticMember(staticID string) *statepb.GroupMember {
	for _, member := range g.members {
		if staticID != "" && member.GetStaticId() == staticID {
			return member
		}
	}
	return nil
}

// grow adds a topic's partitions, up to count.
func (g *group) grow(topicID string, count int32) {
	for partition := range count {
		if key := (metadata.PartitionID{TopicID: topicID, Partition: partition}); g.partitions[key] == nil {
			g.partitions[key] = &ownership{}
		}
	}
}

// remove drops a member. Its successor, if it has one, inherits its targets.
func (g *group) remove(id, successor string) {
	delete(g.members, id)
	for _, o := range g.partitions {
		if o.owner == id {
			*o = ownership{target: o.target}
		}
		if o.target == id {
			o.target = successor
		}
	}
}

// settle asks for the partitions that should move, and hands out those that are
// free. One whose offset an open transaction may still change is not free: its
// new owner would not know where to begin.
func (g *group) settle(at step) (changed bool) {
	for key, o := range g.partitions {
		switch {
		case o.owner == "" && o.target == "":
			if !g.assignmentDue() {
				delete(g.partitions, key) // no member reads its topic
			}
		case o.owner == "" && !g.isStaged(key):
			o.owner, o.grant, changed = o.target, at.index, true
		case o.owner != "" && o.owner != o.target && o.revokedMs == 0:
			o.revokedMs, changed = at.timeMs, true
		}
	}
	if invariants.Enabled {
		g.checkInvariants()
	}
	return changed
}

// checkInvariants holds once the group has settled. A partition cannot have two owners, since it has one ownership.
func (g *group) checkInvariants() {
	if g.assignmentEpoch > g.groupEpoch || (len(g.members) > 0 && (g.classic != nil || g.consumers != nil)) {
		invariants.Violated("group %q is {%v}", g.name, g.toProto())
	}
	for key, o := range g.partitions {
		switch {
		case (o.owner == "") != (o.grant == 0) || (o.owner != "" && g.members[o.owner] == nil):
			invariants.Violated("in group %q, %v is not granted to one member: %+v", g.name, key, *o)
		case o.target != "" && !g.reads(o.target, key.TopicID):
			invariants.Violated("in group %q, %v is meant for a member that does not read it: %+v", g.name, key, *o)
		}
	}
}

// touch tells the members that there is news.
func (g *group) touch(at step) {
	g.version, g.activeMs = at.index, at.timeMs
	g.changed.Broadcast()
}
