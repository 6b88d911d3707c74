package metadata

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

// placeBackwards stands for another version's placer: it breaks every tie the other way.
func placeBackwards(e *edit, c *command) {
	slices.Reverse(e.Brokers)
	placeLevel1(e, c)
	slices.Reverse(e.Brokers)
}

func encoded(t testkit.T, v *View) []byte {
	state, err := encode(v.stored())
	testkit.Must(t, err)
	return state
}

func TestAReplicaWithAnotherPlacerEndsInTheLeadersState(t *testing.T) {
	founded := found(t, "", "").View()
	leader, follower, unplanned := founded, founded, founded
	for _, c := range []*command{
		register(3, "c"), register(4, "d"), create("t", 7, 2), alter("t", 9, 3, nil), register(5, "e"), rebalance(), decommission(1),
	} {
		index := leader.Index() + 1
		var errs [3]error
		unplanned, errs[0] = unplanned.With(c, index)
		plan := leader.plan(c, placeBackwards)
		leader, errs[1] = leader.with(c, index, placeBackwards)
		c.Plan = plan
		follower, errs[2] = follower.With(c, index)
		testkit.Must(t, errs[:]...)
		if !bytes.Equal(encoded(t, leader), encoded(t, follower)) {
			t.Fatalf("after {%v} the follower has {%v}, and the leader {%v}", c, follower.stored(), leader.stored())
		}
	}
	if bytes.Equal(encoded(t, leader), encoded(t, unplanned)) {
		t.Fatal("the two placers agree, so the test shows nothing")
	}
}

func TestAPlanThatIsStaleOrUnsoundIsRefused(t *testing.T) {
	r := found(t, "", "", "", "")
	r.accept(create("other", 1, 1))
	r.accept(decommission(4))
	plan := r.View().Plan(create("t", 2, 2))
	on := func(replicas ...int32) func(*statepb.PlacementPlan) {
		return func(p *statepb.PlacementPlan) { p.Topics[0].Partitions[1].Replicas = replicas }
	}
	for name, spoil := range map[string]func(*statepb.PlacementPlan){
		"too few replicas": on(1), "a broker twice": on(1, 1), "an unknown broker": on(1, 9), "a draining broker": on(1, 4),
		"a partition left out": func(p *statepb.PlacementPlan) { p.Topics[0].Partitions = p.Topics[0].Partitions[:1] },
		"no such partition":    func(p *statepb.PlacementPlan) { p.Topics[0].Partitions[1].Partition = 2 },
		"another topic":        func(p *statepb.PlacementPlan) { p.Topics[0].TopicId = "other" },
	} {
		c := create("t", 2, 2)
		c.Plan = proto.CloneOf(plan)
		spoil(c.GetPlan())
		if err := r.apply(c); errcode.CodeOf(err) != errcode.Invalid {
			t.Errorf("a plan with %s gave %v", name, err)
		}
	}
	r.accept(remove("other"))
	c := create("t", 2, 2)
	c.Plan = plan
	testkit.WantError(t, r.apply(c), ErrStalePlan)
}

func TestEqualStatesHaveEqualCheckpoints(t *testing.T) {
	r, c := found(t, ""), create("t", 1, 1)
	c.GetCreateTopic().Config = map[string]string{}
	for i := range 20 {
		c.GetCreateTopic().Config[fmt.Sprint("key", i)] = "value"
	}
	r.accept(c)
	state, _, err := r.Checkpoint()
	restored := NewMachine()
	testkit.Must(t, err, restored.Restore(state, nil))
	if again, _, _ := restored.Checkpoint(); !bytes.Equal(state, again) {
		t.Fatal("a restored machine has another checkpoint")
	}
}
