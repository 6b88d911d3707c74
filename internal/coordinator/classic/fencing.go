package classic

import (
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Kafka has a code for each of these. They keep their identity only within a process.
var (
	ErrUnknownMember        = errcode.New(errcode.UnknownMember, "the group has no such member")
	ErrFenced               = errcode.New(errcode.MemberFenced, "another process has joined the group with this static id")
	ErrStaleGeneration      = errcode.New(errcode.NotOwner, "the group is in another generation")
	ErrRebalancing          = errcode.New(errcode.NotOwner, "the group is rebalancing")
	ErrMemberIDRequired     = errcode.New(errcode.UnknownMember, "join again with the id in this answer")
	ErrInconsistentProtocol = errcode.New(errcode.GroupInUse, "the group's members speak another protocol")
	ErrSessionTimeout       = errcode.New(errcode.Invalid, "a session timeout must be within group.min.session.timeout.ms and group.max.session.timeout.ms")
	ErrFull                 = errcode.New(errcode.TooLarge, "a group has at most %d members, and %d bytes each of subscriptions and assignments", maxMembers, maxSharedBytes)
)

type identified interface {
	GetId() string
	GetStaticId() string
}

func identify[M identified](members []M, id, staticID string) (none M, err error) {
	for _, m := range members {
		switch {
		case staticID != "" && m.GetStaticId() != staticID:
		case m.GetId() == id:
			return m, nil
		case staticID != "":
			return none, ErrFenced
		}
	}
	return none, ErrUnknownMember
}

// MayCommit says whether a group, as recorded, takes offsets from a caller. A
// generation is recorded before anyone hears of it, so in log order no commit of
// an earlier one can follow what a partition's new owner has read.
func MayCommit(record *statepb.ClassicGroup, caller *statepb.ClassicCaller, inTransaction bool) error {
	if caller.GetGeneration() < 0 {
		// Older transactional producers do not say which member they commit for.
		anonymous := inTransaction && caller.GetMemberId() == "" && caller.GetStaticId() == ""
		if anonymous || len(record.GetMembers()) == 0 {
			return nil
		}
	}
	if _, err := identify(record.GetMembers(), caller.GetMemberId(), caller.GetStaticId()); err != nil {
		return err
	}
	switch {
	case caller.GetGeneration() != record.GetGeneration():
		return ErrStaleGeneration
	case record.GetPhase() == Syncing && !inTransaction:
		return ErrRebalancing
	}
	return nil
}
