package classic

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

func TestANewMemberIsGivenItsIDBeforeItCounts(t *testing.T) {
	r := newRig(t)
	r.stable("a")
	first := joinAs("", "range")
	first.SpareID, first.TakesID = "b", true
	if a := r.want(r.join(first), ErrMemberIDRequired); a.MemberID != "b" || r.record.GetPhase() != Stable {
		t.Fatalf("the answer is %+v, and the group is %v", a, r.record.GetPhase())
	}
	r.waits(r.join(joinAs("b", "range")))
	first.SpareID = "c"
	r.want(r.join(first), ErrMemberIDRequired)
	r.pass(session + time.Second)
	r.want(r.join(joinAs("c", "range")), ErrUnknownMember)
}

func TestAGenerationFormsWhenAllHaveJoinedAndPassesAssignmentsThrough(t *testing.T) {
	r := newRig(t)
	r.stable("a")
	b := r.waits(r.join(newMember("b", "", "range")))
	r.heartbeat("a", 1, ErrRebalancing)
	r.mayCommit("a", 1, nil)
	r.want(r.sync("a", 1), ErrRebalancing)
	leader := r.want(r.join(joinAs("a", "range")), nil)
	if follower := r.want(b, nil); follower.Generation != 2 || follower.Leader != "a" || follower.Members != nil ||
		len(leader.Members) != 2 || string(leader.Members[1].Metadata) != "for range" {
		t.Fatalf("the leader got %+v and the follower %+v", leader, follower)
	}
	r.mayCommit("a", 1, ErrStaleGeneration)
	r.mayCommit("a", 2, ErrRebalancing)
	r.heartbeat("b", 2, nil)
	b = r.waits(r.sync("b", 2))
	r.want(r.sync("a", 2), nil)
	if got := r.want(b, nil).Assignment; string(got) != "b in 2" {
		t.Errorf("the assignment is %q", got)
	}
	r.mayCommit("b", 2, nil)
	r.mayCommit("", -1, ErrUnknownMember)
	r.heartbeat("b", 1, ErrStaleGeneration)
}

func TestOnlyTheLeaderOrANewSubscriptionStartsARebalanceByJoiningAgain(t *testing.T) {
	for name, tc := range map[string]struct {
		join Join
		want statepb.ClassicPhase
	}{
		"a follower":         {joinAs("b", "range"), Stable},
		"a new subscription": {joinAs("b", "range", "sticky"), Joining},
		"the leader":         {joinAs("a", "range"), Joining},
	} {
		r := newRig(t)
		r.stable("a", "b")
		if _, answered := r.answers[r.join(tc.join)]; r.record.GetPhase() != tc.want || answered != (tc.want == Stable) {
			t.Errorf("%s: the group is %v, answered: %v", name, r.record.GetPhase(), answered)
		}
	}
}

func TestTheProtocolIsTheMostWantedOfThoseThatAllSpeak(t *testing.T) {
	r := newRig(t)
	r.want(r.join(newMember("a", "", "solo", "range", "sticky")), nil)
	r.join(newMember("b", "", "sticky", "range"))
	r.join(newMember("c", "", "other", "sticky", "range"))
	r.want(r.join(newMember("d", "", "solo", "other")), ErrInconsistentProtocol)
	connect := newMember("e", "", "range")
	connect.ProtocolType = "connect"
	r.want(r.join(connect), ErrInconsistentProtocol)
	if a := r.want(r.join(joinAs("a", "solo", "range", "sticky")), nil); a.Protocol != "sticky" {
		t.Errorf("the protocol is %q", a.Protocol)
	}
}

func TestASilentMemberIsRemovedAndOneThatWaitsIsNot(t *testing.T) {
	r := newRig(t)
	generation := r.stable("a", "b")
	a := r.waits(r.join(joinAs("a", "range")))
	r.pass(session)
	r.waits(a)
	r.pass(time.Millisecond)
	if got := r.want(a, nil); len(got.Members) != 1 {
		t.Errorf("the members are %+v", got.Members)
	}
	r.heartbeat("b", generation, ErrUnknownMember)
	r.pass(session + time.Millisecond)
	if r.record.GetPhase() != Empty || !r.Idle() {
		t.Errorf("the group is {%v}", r.record)
	}
	r.mayCommit("", -1, nil)
}

func TestHeartbeatsDoNotExcuseAMemberFromJoiningOrSyncing(t *testing.T) {
	linger := func(r *rig, generation int32, want error) {
		for range rebalanceTimeout / session {
			r.pass(session)
			r.heartbeat("a", generation, want)
		}
		r.pass(time.Millisecond)
		r.heartbeat("a", generation, ErrUnknownMember)
	}
	r := newRig(t)
	r.stable("a")
	b := r.join(newMember("b", "", "range"))
	linger(r, 1, ErrRebalancing)
	if got := r.want(b, nil); got.Leader != "b" {
		t.Errorf("the leader is %q", got.Leader)
	}

	r = newRig(t)
	r.stable("a")
	r.join(newMember("b", "", "range"))
	r.join(joinAs("a", "range"))
	b = r.sync("b", 2)
	linger(r, 2, nil)
	r.want(b, ErrRebalancing)
}

func TestAStaticMemberRestartsWithoutARebalanceAndFencesItsPredecessor(t *testing.T) {
	for _, canSkip := range []bool{false, true} {
		r := newRig(t)
		r.join(newMember("old", "host-1", "range"))
		r.sync("old", 1)
		restart := newMember("new", "host-1", "range")
		restart.CanSkip = canSkip
		a := r.want(r.join(restart), nil)
		if a.Generation != 1 || a.SkipAssignment != canSkip || (a.Leader == "new") != canSkip || r.record.GetPhase() != Stable {
			t.Errorf("the answer is %+v, and the group is %v", a, r.record.GetPhase())
		}
		if got := r.want(r.sync("new", 1), nil).Assignment; string(got) != "old in 1" {
			t.Errorf("the assignment is %q", got)
		}
		old := &statepb.ClassicCaller{MemberId: "old", StaticId: "host-1", Generation: 1}
		r.is(r.Heartbeat(old, r.now), ErrFenced)
		r.is(MayCommit(r.record, old, true), ErrFenced)
		r.is(r.Leave([]*statepb.ClassicCaller{old}, r.now)[0], ErrFenced)
		r.is(r.Leave([]*statepb.ClassicCaller{{StaticId: "host-1"}}, r.now)[0], nil)
	}
}

func TestAStaticMemberThatMissesARebalanceKeepsItsPlace(t *testing.T) {
	r := newRig(t)
	static := newMember("a", "host-1", "range")
	static.Member.SessionTimeoutMs = maxSessionMs
	r.join(static)
	r.sync("a", 1)
	b := r.join(newMember("b", "", "range"))
	r.pass(rebalanceTimeout + time.Millisecond)
	if got := r.want(b, nil); got.Leader != "b" || len(got.Members) != 2 {
		t.Errorf("the answer is %+v", got)
	}
}

func TestARestoredGroupCarriesOnInItsGeneration(t *testing.T) {
	r := newRig(t)
	generation := r.stable("a", "b")
	r.now = r.now.Add(time.Hour)
	r.Group = Restore(r.record, r.now)
	for range 2 * rebalanceTimeout / session {
		r.pass(session)
		r.heartbeat("a", generation, nil)
		r.heartbeat("b", generation, nil)
	}
	if got := r.want(r.sync("b", generation), nil).Assignment; string(got) != fmt.Sprint("b in ", generation) {
		t.Errorf("the assignment is %q", got)
	}
}

func TestAGroupIsBounded(t *testing.T) {
	r := newRig(t)
	hasty := newMember("a", "", "range")
	hasty.Member.SessionTimeoutMs = minSessionMs - 1
	r.want(r.join(hasty), ErrSessionTimeout)
	large := newMember("a", "", "range")
	large.Member.Protocols[0].Metadata = make([]byte, maxSharedBytes)
	r.want(r.join(large), ErrFull)

	r.join(newMember("a", "", "range"))
	r.tickets++
	r.Sync(r.tickets, Sync{Caller: caller("a", 1), Assignments: map[string][]byte{"a": make([]byte, maxSharedBytes+1)}}, r.now)
	r.flush()
	r.want(r.tickets, ErrFull)

	var errs []error
	for i := range maxMembers {
		j := newMember(fmt.Sprint(i), "", "range")
		j.TakesID = true
		errs = append(errs, r.answers[r.join(j)].Err)
	}
	if first := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, ErrFull) }); first != maxMembers-1 {
		t.Errorf("join %d was the first to be refused", first)
	}
}
