package cluster_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/testkit"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

var loneBroker = cluster.Config{Brokers: 1}

func TestRebalanceMovesOnlyWhatItMustAndOnlyAfterARelease(t *testing.T) {
	t.Parallel()
	f := newFixture(t, loneBroker, nil)
	f.addTopic("wide", 5)
	first := f.joinOverWire(group, "first", reads(topic, "wide"))
	alone := first.grants()

	second := f.joinOverWire(group, "second", reads(topic, "wide"))
	testkit.Must(t, first.beat())
	testkit.Must(t, second.beat())
	if len(alone) != 6 || len(first.revoked()) != 3 || len(second.last.GetAssignments()) != 0 {
		t.Fatalf("before any release, the first has {%v} and the second {%v}", first.last, second.last)
	}
	first.await(3)
	second.await(3)
	kept := first.grants()

	_, err := f.client.AlterTopic(f.ctx, client.TopicChange{Name: "wide", Partitions: 7})
	testkit.Must(t, err)
	first.await(4)
	second.await(4)
	second.leave()
	first.await(8)
	for partition := range kept {
		if now := first.grants()[partition]; now != alone[partition] {
			t.Errorf("%s never moved, but its grant went from %d to %d", partition, alone[partition], now)
		}
	}
}

func TestMemberThatLostItsPartitionCannotCommitLate(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	silent := f.joinOverWire(group, "silent", &pb.Join{Topics: []string{topic}, SessionTimeoutMs: 500})
	heir := f.joinOverWire(group, "heir", reads(topic))
	heir.await(1)
	testkit.Must(t, heir.commit(10, nil))

	f.Kill(int(f.describeGroup(group).GetCoordinator())) // Its successor must know all this too.
	f.wantCode(errcode.NotOwner, silent.commit(50, nil))
	f.wantCode(errcode.NotOwner, silent.commit(50, f.initOverWire("late", 1, 0)))
	f.wantCode(errcode.UnknownMember, silent.beat())
	f.wantCommitted(10)
}

func TestAcknowledgedCommitMovesBackOnlyByASeek(t *testing.T) {
	t.Parallel()
	f := newFixture(t, loneBroker, nil)
	member := f.joinOverWire(group, "member", reads(topic))
	testkit.Must(t, member.commit(10, nil))
	f.restart(1)
	testkit.Must(t, member.commit(5, nil)) // A retry that was overtaken.
	seek := &pb.SeekGroupRequest{Group: group, Offsets: []*pb.GroupOffset{{Topic: topic, Offset: 2}}}
	_, err := ask(f, pb.BrokerServiceClient.SeekGroup, seek)
	f.wantCode(errcode.GroupInUse, err)
	f.wantCommitted(10)

	member.leave()
	mustAsk(f, pb.BrokerServiceClient.SeekGroup, seek)
	f.wantCode(errcode.NotOwner, member.commit(11, nil))
	f.joinOverWire(group, "next", reads(topic)).wantStart(2)
}

// The retention is a millisecond here. The coordinator's own tests let days pass.
func TestIdleGroupKeepsItsOffsetsUntilItIsEmpty(t *testing.T) {
	t.Parallel()
	f := newFixture(t, loneBroker, nil)
	brief := &pb.Join{Topics: []string{topic}, OffsetRetentionMs: 1}
	member, neighbour := f.joinOverWire(group, "member", brief), f.joinOverWire(neighbourGroup(), "member", brief)
	testkit.Must(t, member.commit(10, nil))
	testkit.Must(t, neighbour.commit(10, nil))
	neighbour.leave()
	f.awaitGroupGone(neighbour.group)
	f.wantCommitted(10)

	member.leave()
	f.awaitGroupGone(group)
	f.wantCommitted(-1)
}

func TestGroupSurvivesItsCoordinatorsDeathWithoutARebalance(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	f.addTopic("wide", 3)
	join := &pb.Join{Topics: []string{topic, "wide"}, SessionTimeoutMs: 4000}
	first, second := f.joinOverWire(group, "first", join), f.joinOverWire(group, "second", join)
	first.await(2)
	second.await(2)
	version := second.last.GetVersion()
	stopFirst, stopSecond := first.watch(), second.watch()

	coordinator := f.describeGroup(group).GetCoordinator()
	silent := f.joinOverWire(neighbourGroup(), "silent", join)
	f.Kill(int(coordinator))
	f.awaitGroupGone(silent.group) // So a whole session has passed under the successor.

	testkit.Must(t, errors.Join(stopFirst(), stopSecond(), first.commit(1, nil), second.commit(1, nil)))
	after := f.describeGroup(group)
	if after.GetCoordinator() == coordinator || len(after.GetMembers()) != 2 || second.last.GetVersion() != version {
		t.Errorf("the group went from version %d to %d, and is {%v}", version, second.last.GetVersion(), after)
	}
}

func TestMemberThatHeartbeatsButWillNotReleaseIsEvicted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, loneBroker, nil)
	f.addTopic("wide", 2)
	stubborn := f.joinOverWire(group, "stubborn", &pb.Join{Topics: []string{"wide"}, ReleaseTimeoutMs: 300})
	heir := f.joinOverWire(group, "heir", reads("wide"))
	eventually(t, "the eviction", func() error {
		if err := stubborn.beat(); errorCode(err) != errcode.UnknownMember {
			return errors.Join(err, fmt.Errorf("it has {%v}", stubborn.last))
		}
		return nil
	})
	heir.await(2)
	f.wantCode(errcode.NotOwner, stubborn.commit(1, nil))
}

func TestDescribeGroupShowsMembersAssignmentAndLag(t *testing.T) {
	t.Parallel()
	f := newFixture(t, loneBroker, nil)
	f.append(10)
	testkit.Must(t, f.joinOverWire(group, "member", &pb.Join{Topics: []string{topic}, ClientName: "host-1"}).commit(4, nil))
	d := f.describeGroup(group)
	if len(d.GetMembers()) != 1 || len(d.GetPartitions()) != 1 {
		t.Fatalf("the group is {%v}", d)
	}
	m, p := d.GetMembers()[0], d.GetPartitions()[0]
	if m.GetClientName() != "host-1" || p.GetOwner() != m.GetId() || p.GetCommitted() != 4 || p.GetLag() != 6 {
		t.Errorf("the group is {%v}", d)
	}
}
