package consumer

import (
	"cmp"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/invariants"
)

// Kafka has a code for each of these. They keep their identity only within a process.
var (
	ErrFencedEpoch     = errcode.New(errcode.NotOwner, "the member is in another epoch: it must give up its partitions, and join again")
	ErrStaleEpoch      = errcode.New(errcode.NotOwner, "the member is in another epoch")
	ErrUnreleased      = errcode.New(errcode.MemberFenced, "the member with this static id has not left the group")
	ErrUnknownAssignor = errcode.New(errcode.Invalid, "the assignors are uniform and range")
	ErrBadPattern      = errcode.New(errcode.Invalid, "the subscription's regular expression is not valid")
	ErrOtherProtocol   = errcode.New(errcode.UnknownGroup, "the group's members use gRPC, or a classic protocol that the coordinator cannot assign for")
	ErrFull            = errcode.New(errcode.TooLarge, "a group has at most %d members, and %d bytes of subscriptions", maxMembers, maxProfileBytes)
	ErrCrowded         = errcode.New(errcode.TooLarge, "the group's coordinator has no room for another member: stop some")
)

// Merge returns a record with a change made to it. The record may be nil, and is not changed.
func Merge(record *statepb.ConsumerGroup, change *statepb.RecordConsumers) *statepb.ConsumerGroup {
	changed, header := change.GetChanged(), change.GetChanged()
	if changed.GetEpoch() == 0 {
		header = record
	}
	// Flush lists both in order.
	members := slices.DeleteFunc(slices.Clone(record.GetMembers()), func(m *statepb.ConsumerMember) bool {
		_, removed := slices.BinarySearch(change.GetRemoved(), m.GetId())
		return removed || Find(changed, m.GetId()) != nil
	})
	members = append(members, changed.GetMembers()...)
	slices.SortFunc(members, func(a, b *statepb.ConsumerMember) int { return cmp.Compare(a.GetId(), b.GetId()) })
	merged := &statepb.ConsumerGroup{
		Epoch: header.GetEpoch(), Assignor: header.GetAssignor(), Topics: header.GetTopics(), MetadataIndex: header.GetMetadataIndex(), Members: members,
	}
	if invariants.Enabled {
		checkInvariants(merged)
	}
	return merged
}

func checkInvariants(record *statepb.ConsumerGroup) {
	held := Partitions{}
	for _, m := range record.GetMembers() {
		for key := range Held(m) {
			if held.has(key) || m.GetEpoch() > record.GetEpoch() {
				invariants.Violated("%v has two holders, or one that is ahead of its group, in {%v}", key, record)
			}
			held[key] = 0
		}
	}
}

// Find returns a member of a record, or nil.
func Find(record *statepb.ConsumerGroup, id string) *statepb.ConsumerMember {
	i, found := slices.BinarySearchFunc(record.GetMembers(), id, func(m *statepb.ConsumerMember, id string) int { return cmp.Compare(m.GetId(), id) })
	if !found {
		return nil
	}
	return record.GetMembers()[i]
}

// Held returns the partitions that a member has been given and has not let go of.
func Held(m *statepb.ConsumerMember) Partitions {
	return partitionsOf(slices.Concat(m.GetAssigned(), m.GetRevoking()))
}

// IsClassic reports whether a member speaks the classic protocol.
func IsClassic(profile *statepb.ConsumerProfile) bool { return len(profile.GetProtocols()) > 0 }

// Settled reports whether every member has its target.
func Settled(record *statepb.ConsumerGroup) bool {
	return !slices.ContainsFunc(record.GetMembers(), func(m *statepb.ConsumerMember) bool {
		return m.GetEpoch() != record.GetEpoch() || len(m.GetRevoking()) > 0 || !partitionsOf(m.GetTarget()).within(partitionsOf(m.GetAssigned()))
	})
}

// MayCommit says whether a group, as recorded, takes a commit. The caller's generation is its member epoch.
//
// A commit can cross a heartbeat that raises the epoch. So an earlier epoch
// will do for the partitions that the member has held ever since (KIP-1251).
func MayCommit(record *statepb.ConsumerGroup, commit *statepb.CommitOffsets) error {
	caller := commit.GetCaller()
	epoch := caller.GetGeneration()
	// Older transactional producers do not say which member they commit for.
	anonymous := commit.GetTransaction() != nil && caller.GetMemberId() == "" && caller.GetStaticId() == ""
	if epoch < 0 && (anonymous || len(record.GetMembers()) == 0) {
		return nil
	}
	err := CheckEpoch(record, caller.GetMemberId(), epoch)
	m := Find(record, caller.GetMemberId())
	if err == nil || m == nil || epoch > m.GetEpoch() {
		return err
	}
	held := Held(m)
	for _, offset := range commit.GetOffsets() {
		if since, holds := held[metadata.IDOf(offset)]; !holds || epoch < since {
			return err
		}
	}
	return nil
}

// CheckEpoch refuses all but a member in its current epoch.
func CheckEpoch(record *statepb.ConsumerGroup, id string, epoch int32) error {
	switch m := Find(record, id); {
	case m == nil:
		return classic.ErrUnknownMember
	case m.GetEpoch() == epoch:
		return nil
	case IsClassic(m.GetProfile()):
		return classic.ErrStaleGeneration
	}
	return ErrStaleEpoch
}
