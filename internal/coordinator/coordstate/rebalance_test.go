package coordstate

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

func TestReplicasKeepTheTargetsOfALeaderWithAnotherAssignor(t *testing.T) {
	r := newRig(t)
	r.deferring = true
	r.join("a", sized("orders", 6))
	r.join("b", sized("orders", 6))
	allToTheLast := func(members map[string]*statepb.GroupMember, partitions map[metadata.PartitionID]*ownership) {
		for _, o := range partitions {
			o.target = slices.Max(slices.Collect(maps.Keys(members)))
		}
	}
	r.want(ok, r.assign(r.machine.planAssign(testGroup, allToTheLast)))
	if kept := r.assignments("b").GetKept(); len(kept) != 6 || r.machine.PlanAssign(testGroup) != nil {
		t.Fatalf("the group is {%v}", r.group())
	}
}

func TestEveryAssignMakesProgressWhileAThousandMembersJoin(t *testing.T) {
	r, topic := newRig(t), sized("orders", 2000)
	r.twin, r.deferring = nil, true
	var plan *statepb.Assign
	for i := range maxMembers {
		r.join(fmt.Sprint("m", i), topic)
		if i%100 != 0 {
			continue
		}
		if plan != nil {
			r.want(ok, r.assign(plan))
			r.want(errcode.Unavailable, r.assign(plan))
			if _, assigned := r.machine.Epochs(testGroup); assigned != plan.GetGroupEpoch() || len(r.machine.AssignmentsDue()) != 1 {
				t.Fatalf("a plan for epoch %d that joins had overtaken left the assignment at epoch %d", plan.GetGroupEpoch(), assigned)
			}
		}
		plan = r.machine.PlanAssign(testGroup)
	}
	r.want(ok, r.assign(r.machine.PlanAssign(testGroup)))
	loads := map[string]int{}
	for _, o := range r.group().GetOwnerships() {
		loads[o.GetTarget()]++
	}
	if len(loads) != maxMembers || slices.Max(slices.Collect(maps.Values(loads))) != 2 || len(r.machine.AssignmentsDue()) != 0 {
		t.Fatalf("the loads are %v", loads)
	}
}

func TestAStaticMemberInheritsNoTopicThatItDoesNotRead(t *testing.T) {
	r := newRig(t)
	r.must(joining("old", "host", 0, orders))
	r.deferring = true
	r.must(joining("new", "host", 0, sized("other", 1)))
	r.release("new")
	if h, held := r.holdings()[orders0]; held {
		t.Fatalf("the partition went to %s", h.owner)
	}
}

func TestAStateWithGroupEpochsHasAVersionThatOlderBrokersRefuse(t *testing.T) {
	r := newRig(t)
	for _, version := range []uint32{1, 2} {
		r.deferring = version == 2
		r.join(fmt.Sprint("m", version), orders)
		var state statepb.CoordinatorState
		r.want(ok, proto.Unmarshal(r.checkpoint(r.machine), &state))
		if state.GetVersion() != version {
			t.Fatalf("{%v} should have version %d", &state, version)
		}
	}
}
