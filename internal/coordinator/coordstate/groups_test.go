package coordstate

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/replication/statemachine"
)

var (
	orders  = sized("orders", 1)
	orders0 = metadata.PartitionID{TopicID: "orders", Partition: 0}
)

func TestAPartitionThatDoesNotMoveKeepsItsGrant(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t)
		topics := []*statepb.TopicSize{sized("a", rapid.Int32Range(1, 12).Draw(t, "a")), sized("b", rapid.Int32Range(1, 12).Draw(t, "b"))}
		before := r.settle()
		for _, n := range rapid.SliceOfN(rapid.IntRange(0, 6), 5, 20).Draw(t, "members that come or go") {
			id := fmt.Sprint("m", n)
			if _, err := r.machine.Assignment(memberRef(id), ""); err == nil {
				r.leave(id)
			} else {
				r.join(id, rapid.SampledFrom([][]*statepb.TopicSize{topics, topics[:1], topics[1:]}).Draw(t, "topics")...)
			}
			during, after := r.holdings(), r.settle()
			for key, was := range before {
				if after[key].owner == was.owner && (during[key] != was || after[key] != was) {
					t.Fatalf("%v stayed with %s, but went from %+v through %+v to %+v", key, was.owner, was, during[key], after[key])
				}
			}
			before = after
		}
	})
}

func TestAStaticMemberComesBackToTheSamePartitions(t *testing.T) {
	r, topic := newRig(t), sized("orders", 7)
	r.must(joining("old", "host-1", 0, topic))
	r.join("other", topic)
	r.join("third", topic)
	before := r.settle()

	r.must(joining("new", "host-1", 0, topic))
	after := r.holdings()
	for key, was := range before {
		if was.owner == "old" {
			r.want(errcode.NotOwner, r.commit(nil, offsetAt(key, 1, was.grant)))
			was = holding{owner: "new", grant: after[key].grant}
		}
		if after[key] != was {
			t.Errorf("%v is %+v, want %+v", key, after[key], was)
		}
	}
	_, err := r.machine.Assignment(memberRef("old"), "host-1")
	r.want(errcode.MemberFenced, err)
}

func TestMembersAreWokenByAChange(t *testing.T) {
	r, topic := newRig(t), sized("orders", 2)
	r.join("first", topic)
	assigned, err := r.machine.Assignment(memberRef("first"), "")
	r.want(ok, err)
	r.join("second", topic)
	select {
	case <-assigned.Changed:
	default:
		t.Error("the first member was not woken")
	}
	if now := r.assignments("first"); now.GetVersion() == assigned.Assignments.GetVersion() || len(now.GetRevoked()) != 1 {
		t.Errorf("after {%v} it is told {%v}", assigned.Assignments, now)
	}
}

func TestOnlyASeekMovesAnOffsetBack(t *testing.T) {
	r := newRig(t)
	r.join("member", orders)
	grant := r.holdings()[orders0].grant
	r.want(ok, r.commit(nil, offsetAt(orders0, 10, grant)))
	r.want(ok, r.commit(nil, offsetAt(orders0, 4, grant)))
	r.want(errcode.GroupInUse, r.seek(offsetAt(orders0, 2, 0)))
	r.wantOffset(orders0, 10)

	r.leave("member")
	r.want(errcode.NotOwner, r.commit(nil, offsetAt(orders0, 20, grant)))
	r.want(ok, r.seek(offsetAt(orders0, 2, 0)))
	r.wantOffset(orders0, 2)
}

func TestALiveGroupKeepsItsOffsetsThroughIdleDays(t *testing.T) {
	r := newRig(t)
	r.must(joining("member", "", day, orders))
	held := r.holdings()
	r.want(ok, r.commit(nil, offsetAt(orders0, 10, held[orders0].grant)))
	r.pass(30 * day)
	r.wantOffset(orders0, 10)
	if !maps.Equal(r.holdings(), held) {
		t.Errorf("the assignment went from %v to %v", held, r.holdings())
	}

	r.leave("member") // The day starts here.
	r.pass(day)
	r.wantOffset(orders0, 10)
	r.pass(time.Millisecond)
	if r.group() != nil {
		t.Errorf("the group outlived its retention: {%v}", r.group())
	}
}

func TestOffsetsWithoutARetentionStayForEver(t *testing.T) {
	r := newRig(t)
	r.join("member", orders)
	r.want(ok, r.commit(nil, offsetAt(orders0, 10, r.holdings()[orders0].grant)))
	r.leave("member")
	r.pass(10_000 * day)
	r.wantOffset(orders0, 10)
}

func TestRetentionCountsFromTheCommitOfATransaction(t *testing.T) {
	r := newRig(t)
	r.must(joining("member", "", time.Second, orders))
	x := r.init("x", 1).GetCurrent()
	r.want(ok, r.add(x, orders0))
	r.want(ok, r.commit(x, offsetAt(orders0, 10, r.holdings()[orders0].grant)))
	r.leave("member")
	r.pass(timeout / 2)
	r.finish(r.decide(x, true).GetLast())
	r.pass(time.Second)
	r.wantOffset(orders0, 10)
	r.pass(time.Millisecond)
	r.wantOffset(orders0, -1)
}

func TestAFullGroupRefusesAllButAReturningStaticMember(t *testing.T) {
	r := newRig(t)
	r.twin = nil
	for i := range maxMembers {
		r.must(joining(fmt.Sprint("m", i), fmt.Sprint("host-", i), 0, orders))
	}
	_, err := r.apply(joining("one more", "", 0, orders))
	r.want(errcode.Invalid, err)
	r.must(joining("restarted", "host-7", 0, orders))
}

func TestWhatALaterVersionWroteIsRefused(t *testing.T) {
	state, err := proto.Marshal(&statepb.CoordinatorState{Version: stateVersion + 1})
	testkit.Must(t, err)
	if err := NewMachine().Restore(state, nil); !errors.Is(err, statemachine.ErrUnreadable) {
		t.Errorf("restoring a later version gave %v", err)
	}
	unknownKind := []byte{0xfa, 0x07, 0} // field 127, empty
	if _, err := NewMachine().Apply(segment.Entry{Index: 1, Head: unknownKind}); !errors.Is(err, statemachine.ErrUnreadable) {
		t.Errorf("an unknown command gave %v", err)
	}
}
